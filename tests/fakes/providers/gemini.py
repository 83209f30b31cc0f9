"""A fake of Gemini's generateContent, batchEmbedContents and Interactions APIs.

An interaction takes text as its input, and is streamed only if a test scripts the `Stream`.
"""

import re

from tests.fakes.providers import rules
from tests.fakes.providers.rules import require
from tests.fakes.providers.types import Raw, Refuse

_PATH = re.compile(
    r"/(v1|v1beta)/models/([^/:]+):(generateContent|streamGenerateContent\?alt=sse|batchEmbedContents)"
)
_UNKNOWN = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
_KEYS = "contents systemInstruction tools toolConfig generationConfig safetySettings cachedContent"
_CONFIG_KEYS = (
    "temperature topP topK maxOutputTokens seed stopSequences thinkingConfig responseMimeType"
    " responseJsonSchema responseSchema candidateCount"
)
_FINISHES = {
    "stop": "STOP",
    "length": "MAX_TOKENS",
    "refused": "SAFETY",
    "bad_tool_call": "MALFORMED_FUNCTION_CALL",
}
_EXHAUSTED = "You exceeded your current quota, please check your plan and billing details."
_ERRORS = {
    "rate_limited": (429, "RESOURCE_EXHAUSTED", _EXHAUSTED),
    "quota": (429, "RESOURCE_EXHAUSTED", _EXHAUSTED),
    "unavailable": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "auth": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "no_such_model": (404, "NOT_FOUND", "The model is not found for this API version."),
    "bad_request": (400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
}


class Gemini:
    def key(self, call):
        return call.headers.get("x-goog-api-key")

    def read(self, call):
        if call.path.endswith("/interactions"):
            call.model = call.body["model"]
            call.messages = [{"role": "user", "content": call.body["input"]}]
            return
        found = _PATH.fullmatch(call.path)
        if not found or (found[1] == "v1" and found[2].endswith("-latest")):
            raise Refuse("no_such_model")
        body, call.model = call.body, found[2]
        if found[3] == "batchEmbedContents":
            require(len(body["requests"]) <= 100, "at most 100 requests can be in one batch")
            require(all(it["model"] == f"models/{call.model}" for it in body["requests"]), "model mismatch")
            call.texts = [_text(it["content"]) for it in body["requests"]]
            return
        config = body.get("generationConfig", {})
        rules.require_known_keys(body, _KEYS, _UNKNOWN)
        rules.require_known_keys(config, _CONFIG_KEYS, _UNKNOWN)
        require(body["contents"], "contents is not specified")
        for content in body["contents"]:
            role = {"user": "user", "model": "assistant"}.get(content.get("role", "user"))
            require(role, "Please use a valid role: user, model.")
            call.messages.append({"role": role, "content": _text(content)})
        call.system = _text(body["systemInstruction"]) if "systemInstruction" in body else ""
        for function in (it for tool in body.get("tools", ()) for it in tool.get("functionDeclarations", ())):
            # The Python SDK sends this key in snake case, and Google reads both.
            key = "parameters_json_schema" if "parameters_json_schema" in function else "parametersJsonSchema"
            call.tools.append(rules.read_tool(function, key))
        call.schema = config.get("responseJsonSchema")
        if call.schema is not None:
            require(config.get("responseMimeType") == "application/json", "A schema needs a JSON mime type.")
            require("responseSchema" not in config, "Only one of the two schemas may be set.")

    def say(self, call, say):
        if call.path.endswith("/interactions"):
            return Raw(200, _interaction(call, say))
        parts = [{"text": say.thinking, "thought": True}] if say.thinking else []
        parts += say.items
        parts += [{"text": say.text}] if say.text else []
        parts += [{"functionCall": {"name": name, "args": args}} for name, args in say.calls]
        candidate = {"index": 0, "finishReason": _FINISHES[say.finish]}
        candidate["content"] = {"role": "model"} | ({"parts": parts} if parts else {})
        body = {"candidates": [candidate], "modelVersion": call.model, "responseId": "r1"}
        if counts := say.counts:
            usage = {
                "promptTokenCount": counts.input,
                "cachedContentTokenCount": counts.cached,
                "candidatesTokenCount": counts.output - counts.reasoning,
                "thoughtsTokenCount": counts.reasoning,
                "totalTokenCount": counts.input + counts.output,
            }
            body["usageMetadata"] = {name: count for name, count in usage.items() if count}
        return body

    def vectors(self, call, vectors, tokens):
        return {"embeddings": [{"values": vector} for vector in vectors]}

    def refuse(self, call, refusal):
        status, name, message = _ERRORS[refusal.kind]
        details = []
        if status == 429:
            quota = f"GenerateRequestsPer{'Day' if refusal.kind == 'quota' else 'Minute'}PerProjectPerModel"
            details.append(_detail("QuotaFailure", violations=[{"quotaId": quota}]))
        if refusal.retry_after is not None:
            details.append(_detail("RetryInfo", retryDelay=f"{refusal.retry_after:g}s"))
        if refusal.kind == "auth":
            details.append(_detail("ErrorInfo", reason="API_KEY_INVALID", domain="googleapis.com"))
        error = {"code": status, "message": refusal.message or message, "status": name, "details": details}
        return Raw(status, {"error": error})


def _interaction(call, say):
    steps = [*say.items, {"type": "model_output", "content": [{"type": "text", "text": say.text}]}]
    steps += [
        {"type": "function_call", "id": f"call_{n}", "name": name, "arguments": args}
        for n, (name, args) in enumerate(say.calls)
    ]
    body = {"id": "int_1", "model": call.model, "steps": steps}
    body["status"] = "requires_action" if say.calls else "completed"
    if counts := say.counts:
        body["usage"] = {"total_input_tokens": counts.input, "total_output_tokens": counts.output}
    return body


def _text(content):
    require(all(part.get("text") != "" for part in content["parts"]), "A text part must not be empty.")
    return rules.extract_text(content["parts"])


def _detail(kind, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}
