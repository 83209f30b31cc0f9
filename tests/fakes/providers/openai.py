"""Fakes of OpenAI's Chat Completions, Responses and embeddings APIs, and of compatible servers."""

import base64
import json
import re
import struct

from tests.fakes.providers import rules
from tests.fakes.providers.rules import require
from tests.fakes.providers.types import Raw, Refuse

_REASONING = re.compile(r"o\d|gpt-[5-9]")
_TOOLS_ONLY_IN_RESPONSES = re.compile(r"gpt-(5\.6|6)")
_CHAT_KEYS = (
    "model messages tools tool_choice response_format temperature top_p seed max_tokens max_completion_tokens"
    " reasoning_effort stop n stream stream_options user store metadata service_tier parallel_tool_calls"
)
_RESPONSES_KEYS = (
    "model input instructions store tools tool_choice temperature top_p max_output_tokens reasoning text"
    " stream include previous_response_id conversation prompt parallel_tool_calls metadata truncation user"
    " prompt_cache_key stream_id"
)
_FINISHES = {"stop": "stop", "length": "length", "refused": "content_filter", "bad_tool_call": "tool_calls"}


class Compatible:
    """A plain server such as llama.cpp or vLLM, which ignores the parameters that it does not know."""

    root = "/v1"
    embeds = True

    def key(self, call):
        return rules.read_bearer_token(call)

    def read(self, call):
        body = call.body
        call.model = body["model"]
        if call.path == f"{self.root}/embeddings" and self.embeds:
            call.texts = rules.as_list(body["input"])
            require(call.texts and all(call.texts), "'$.input' is invalid.")
            return
        if call.path != f"{self.root}/chat/completions":
            raise Refuse("no_such_model", f"Invalid URL (POST {call.path})")
        require(body["messages"], "Invalid 'messages': empty array.")
        for message in body["messages"]:
            require(message["role"] in ("system", "developer", "user", "assistant", "tool"), "Invalid role.")
            require(message["role"] != "tool" or "tool_call_id" in message, "Missing 'tool_call_id'.")
        rules.read_messages(call, body["messages"])
        call.tools = [rules.read_tool(it["function"]) for it in body.get("tools", ())]
        call.schema = _schema(body.get("response_format", {}).get("json_schema"))

    def say(self, call, say):
        calls = [
            {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": arguments}}
            for n, (name, arguments) in enumerate(_calls(say), say.first_id)
        ]
        message = {"role": "assistant", "content": say.text or (None if calls else "")}
        finish = "tool_calls" if calls and say.finish == "stop" else _FINISHES[say.finish]
        message |= {"tool_calls": calls} if calls else {}
        body = {
            "id": f"chatcmpl-{say.first_id + 1}",
            "object": "chat.completion",
            "created": 1,
            "model": call.model,
        }
        body["choices"] = [{"index": 0, "message": message, "finish_reason": finish, "logprobs": None}]
        return body | _usage(say.counts, "prompt", "completion")

    def vectors(self, call, vectors, tokens):
        if call.body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(it)}f", *it)).decode() for it in vectors]
        data = [{"object": "embedding", "index": n, "embedding": it} for n, it in enumerate(vectors)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return {"object": "list", "model": call.model, "data": data, "usage": usage}

    def errors(self, call):
        invalid = "invalid_request_error"
        return {
            "rate_limited": (429, "requests", "rate_limit_exceeded", "Rate limit reached for requests."),
            "unavailable": (503, "server_error", None, "The server is overloaded or not ready yet."),
            "quota": (429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
            "auth": (401, invalid, "invalid_api_key", f"Incorrect API key provided: {self.key(call)}."),
            "no_such_model": (404, invalid, "model_not_found", f"The model `{call.model}` does not exist."),
            "bad_request": (400, invalid, None, "Invalid request."),
        }

    def refuse(self, call, refusal):
        status, kind, code, message = self.errors(call)[refusal.kind]
        error = {"message": refusal.message or message, "type": kind, "param": None, "code": code}
        return Raw(status, {"error": error}, rules.build_retry_header(refusal))


class OpenAI(Compatible):
    def read(self, call):
        body = call.body
        if call.path == "/v1/responses":
            return self._read_responses(call)
        super().read(call)
        if call.texts is not None:
            return None
        rules.require_known_keys(body, _CHAT_KEYS, "Unrecognized request argument supplied: {}")
        if _REASONING.match(call.model):
            require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'.")
            require(body.get("temperature", 1) == 1, "Unsupported value: 'temperature'.")
            require("top_p" not in body, "Unsupported parameter: 'top_p'.")
        if call.tools and _TOOLS_ONLY_IN_RESPONSES.match(call.model):
            require(
                body.get("reasoning_effort") == "none",
                f"Function tools with reasoning_effort are not supported for {call.model} in"
                " /v1/chat/completions. Please use /v1/responses instead.",
            )
        return None

    def _read_responses(self, call):
        body = call.body
        rules.require_known_keys(body, _RESPONSES_KEYS, "Unknown parameter: '{}'.")
        call.model = body["model"]
        given = body["input"]
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        items = [{"role": "tool", "content": it["output"]} if "output" in it else it for it in items]
        rules.read_messages(call, [it for it in items if "role" in it])
        call.system = body.get("instructions", call.system)
        call.tools = [rules.read_tool(it) for it in body.get("tools", ()) if "name" in it]
        call.schema = _schema(body.get("text", {}).get("format"))

    def say(self, call, say):
        if call.path == "/v1/responses":
            return self._response(call, say)
        body = super().say(call, say)
        if say.finish == "refused":
            message = {"role": "assistant", "content": None, "refusal": say.text or "I can't help with that."}
            body["choices"][0] |= {"message": message, "finish_reason": "stop"}
        return body

    def _response(self, call, say):
        part = {"type": "output_text", "text": say.text, "annotations": []}
        if say.finish == "refused":
            part = {"type": "refusal", "refusal": say.text or "I can't help with that."}
        output = [
            *say.items,
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]},
            *(
                {"type": "function_call", "call_id": f"call_{n}", "name": name, "arguments": arguments}
                for n, (name, arguments) in enumerate(_calls(say), say.first_id)
            ),
        ]
        body = {"id": "resp_1", "object": "response", "created_at": 1, "model": call.model, "output": output}
        body |= {"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        if say.finish == "length":
            body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return body | _usage(say.counts, "input", "output")


class Groq(Compatible):
    root = "/openai/v1"
    embeds = False

    def read(self, call):
        super().read(call)
        keys = f"{_CHAT_KEYS} reasoning_format include_reasoning"
        rules.require_known_keys(call.body, keys, "property '{}' is unsupported")
        if call.model.startswith("llama-3"):
            require(call.schema is None, "This model does not support response format `json_schema`.")
        if call.body.get("response_format", {}).get("type") == "json_object":
            require("json" in str(call.body["messages"]).lower(), "'messages' must contain the word 'json'.")

    def say(self, call, say):
        if say.finish == "bad_tool_call":
            error = {"message": "Failed to call a function.", "type": "invalid_request_error"}
            return Raw(400, {"error": error | {"code": "tool_use_failed", "failed_generation": say.text}})
        return super().say(call, say) | {"x_groq": {"id": "req_1"}}

    def errors(self, call):
        limit = f"Rate limit reached for model `{call.model}` on tokens per"
        return super().errors(call) | {
            "rate_limited": (429, "tokens", "rate_limit_exceeded", f"{limit} minute (TPM): Limit 6000."),
            "quota": (429, "tokens", "rate_limit_exceeded", f"{limit} day (TPD): Limit 100000."),
        }


class OpenRouter(Compatible):
    root = "/api/v1"

    def refuse(self, call, refusal):
        status, _, _, message = self.errors(call)[refusal.kind]
        status, message = (402, "Insufficient credits.") if refusal.kind == "quota" else (status, message)
        error = {"code": status, "message": refusal.message or message}
        return Raw(status, {"error": error}, rules.build_retry_header(refusal))


def _calls(say):
    if say.finish == "bad_tool_call":
        return [("tool", '{"cut": ')]
    return [(name, args if isinstance(args, str) else json.dumps(args)) for name, args in say.calls]


def _schema(declared):
    if not declared:
        return None
    schema, invalid = declared["schema"], f"Invalid schema for response_format '{declared['name']}':"
    if declared.get("strict"):
        require(schema.get("type") == "object", f"{invalid} the root must be an object.")
        for node in rules.walk_schema(schema):
            require(not node.keys() & {"oneOf", "allOf", "not", "uniqueItems"}, f"{invalid} not permitted.")
            if node.get("type") == "object":
                require(node.get("additionalProperties") is False, f"{invalid} 'additionalProperties'.")
                require(set(node.get("required", ())) == set(node["properties"]), f"{invalid} 'required'.")
    return schema


def _usage(counts, read, wrote):
    if counts is None:
        return {}
    cache = {"cached_tokens": counts.cached, "cache_write_tokens": counts.cache_written}
    return {
        "usage": {
            f"{read}_tokens": counts.input,
            f"{wrote}_tokens": counts.output,
            "total_tokens": counts.input + counts.output,
            f"{read}_tokens_details": cache,
            f"{wrote}_tokens_details": {"reasoning_tokens": counts.reasoning},
        }
    }
