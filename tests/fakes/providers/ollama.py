"""A fake of Ollama's chat and embed APIs."""

import json

from tests.fakes.providers import rules
from tests.fakes.providers.types import Raw, Refuse

_BYTES_A_TOKEN = 4
_ERRORS = {
    "rate_limited": (429, "too many requests"),
    "unavailable": (503, "server busy, please try again. maximum pending requests exceeded"),
    "quota": (402, "payment required"),
    "auth": (401, "unauthorized"),
    "no_such_model": (404, "model '{}' not found"),
    "bad_request": (400, "invalid request"),
}


class Ollama:
    def key(self, call):
        return rules.read_bearer_token(call)

    def read(self, call):
        body = call.body
        call.model = body["model"]
        if call.path == "/api/embed":
            call.texts = rules.as_list(body["input"])
            return
        if call.path != "/api/chat":
            raise Refuse("no_such_model", "404 page not found")
        rules.read_messages(call, body["messages"])
        # Like the real one, it drops the start of what does not fit, and says nothing.
        room = body.get("options", {}).get("num_ctx", 4096) * _BYTES_A_TOKEN
        for message in call.messages:
            message["content"] = message["content"][-room:]
        call.tools = [rules.read_tool(it["function"]) for it in body.get("tools", ())]
        call.schema = body["format"] if isinstance(body.get("format"), dict) else None

    def say(self, call, say):
        if say.finish == "bad_tool_call":
            return Raw(500, {"error": f"error parsing tool call: raw='{say.text}'"})
        message = {"role": "assistant", "content": say.text}
        message |= {"thinking": say.thinking} if say.thinking else {}
        if say.calls:
            message["tool_calls"] = [{"function": {"name": n, "arguments": args}} for n, args in say.calls]
        head = {"model": call.model, "created_at": "2027-01-01T00:00:00Z", "message": message}
        # A refusal is only words here: Ollama has no signal for one.
        tail = {"done": True, "done_reason": "length" if say.finish == "length" else "stop"}
        if counts := say.counts:
            tail |= {"prompt_eval_count": counts.input, "eval_count": counts.output}
        if not call.body.get("stream", True):
            return head | tail
        lines = head | {"done": False}, head | {"message": {"role": "assistant", "content": ""}} | tail
        stream = "".join(f"{json.dumps(line)}\n" for line in lines)
        return Raw(200, stream, {"content-type": "application/x-ndjson"})

    def vectors(self, call, vectors, tokens):
        return {"model": call.model, "embeddings": vectors, "prompt_eval_count": tokens}

    def refuse(self, call, refusal):
        status, message = _ERRORS[refusal.kind]
        return Raw(
            status,
            {"error": refusal.message or message.format(call.model)},
            rules.build_retry_header(refusal),
        )
