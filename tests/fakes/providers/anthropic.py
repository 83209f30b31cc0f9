"""A fake of Anthropic's Messages API."""

from tests.fakes.providers import rules
from tests.fakes.providers.rules import require
from tests.fakes.providers.types import Raw, Refuse

_KEYS = (
    "model max_tokens messages system tools tool_choice thinking output_config stop_sequences metadata stream"
    " mcp_servers context_management"
)
_KEYS_BY_VERSION = {"2026-10-21": _KEYS, "2023-06-01": f"{_KEYS} temperature top_p top_k"}
_REFUSED_IN_SCHEMAS = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf"}
_FINISHES = {
    "stop": "end_turn",
    "length": "max_tokens",
    "refused": "refusal",
    "bad_tool_call": "schema_enforcement_failed",
}
_ERRORS = {
    "rate_limited": (429, "rate_limit_error", "This request would exceed your organization's rate limit."),
    "unavailable": (529, "overloaded_error", "Overloaded"),
    "quota": (429, "rate_limit_error", "You have reached your spend limit."),
    "auth": (401, "authentication_error", "invalid x-api-key"),
    "no_such_model": (404, "not_found_error", "model not found"),
    "bad_request": (400, "invalid_request_error", "Invalid request."),
}


class Anthropic:
    def key(self, call):
        return call.headers.get("x-api-key") or rules.read_bearer_token(call)

    def read(self, call):
        if call.path.removesuffix("?beta=true") != "/v1/messages":
            raise Refuse("no_such_model", "Not found")
        body = call.body
        keys = _KEYS_BY_VERSION.get(call.headers.get("anthropic-version"))
        require(keys, "anthropic-version: header is required")
        rules.require_known_keys(body, keys, "{}: Extra inputs are not permitted")
        require("max_tokens" in body, "max_tokens: Field required")
        require(body["messages"], "messages: at least one message is required")
        for message in body["messages"]:
            require(message["role"] in ("user", "assistant"), f"messages: Unexpected role {message['role']}")
            require(message["content"], "messages: all messages must have non-empty content")
        call.model = body["model"]
        rules.read_messages(call, body["messages"])
        call.system = rules.extract_text(body.get("system"))
        for tool in body.get("tools", ()):
            if tool.get("type", "custom") != "custom":
                continue
            require(tool["input_schema"]["type"] == "object", "tools: input_schema.type must be 'object'")
            call.tools.append(rules.read_tool(tool, "input_schema"))
        call.schema = body.get("output_config", {}).get("format", {}).get("schema")
        for node in rules.walk_schema(call.schema):
            refused = sorted(node.keys() & _REFUSED_IN_SCHEMAS)
            require(not refused, f"output_config.format.schema: {refused} are not supported")
            closed = node.get("type") != "object" or node.get("additionalProperties") is False
            require(closed, "output_config.format.schema: 'additionalProperties' must be false")

    def say(self, call, say):
        content = (
            [{"type": "thinking", "thinking": say.thinking, "signature": "c2ln"}] if say.thinking else []
        )
        content += say.items
        content += [{"type": "text", "text": say.text}] if say.text else []
        content += [
            {"type": "tool_use", "id": f"toolu_{n}", "name": name, "input": args}
            for n, (name, args) in enumerate(say.calls, say.first_id)
        ]
        finish = "tool_use" if say.calls and say.finish == "stop" else _FINISHES[say.finish]
        body = {"id": "msg_1", "type": "message", "role": "assistant", "model": call.model}
        body |= {"content": content, "stop_reason": finish, "stop_sequence": None}
        if counts := say.counts:
            body["usage"] = {
                "input_tokens": counts.input - counts.cached - counts.cache_written,
                "cache_read_input_tokens": counts.cached,
                "cache_creation_input_tokens": counts.cache_written,
                "output_tokens": counts.output,
            }
        return body

    def refuse(self, call, refusal):
        status, kind, message = _ERRORS[refusal.kind]
        error = {"type": kind, "message": refusal.message or message}
        if refusal.kind == "quota":
            error["details"] = {"error_code": "enforced_spend_limit_reached"}
        return Raw(
            status,
            {"type": "error", "error": error, "request_id": "req_1"},
            rules.build_retry_header(refusal),
        )
