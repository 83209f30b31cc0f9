"""Anthropic's Messages."""

import re
from collections.abc import Mapping

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import base
from agentgate.llm.wires.base import Request, given
from agentgate.net.errors import ErrorKind

_VERSION = "2026-10-21"
_VERSION_WITH_SAMPLING = "2023-06-01"
# A cap is required, and thinking counts against it.
_MAX_TOKENS = 8192
_FINISHES = {
    "end_turn": FinishReason.STOP,
    "tool_use": FinishReason.STOP,
    "stop_sequence": FinishReason.STOP,
    "max_tokens": FinishReason.LENGTH,
    "model_context_window_exceeded": FinishReason.LENGTH,
    "refusal": FinishReason.REFUSED,
    "schema_enforcement_failed": FinishReason.BAD_FORMAT,
}
_SPENT = re.compile(r"credit balance is too low|reached your specified .*usage limits")


class Anthropic(base.Wire):
    def request(self, model: str, prompt: Prompt) -> Request:
        sampling = prompt.sampling
        system, turns = base.system_and_turns(prompt)
        output = given(effort=sampling.reasoning_effort)
        if prompt.schema is not None:
            output["format"] = {"type": "json_schema", "schema": schemas.for_anthropic(prompt.schema)}
        body = given(
            model=model,
            max_tokens=sampling.max_tokens or _MAX_TOKENS,
            system=system or None,
            messages=turns,
            tools=[base.declared(tool, "input_schema") for tool in prompt.tools] or None,
            output_config=output or None,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
        )
        # The current version refuses these three for every model.
        samples = {*body, *sampling.extra} & {"temperature", "top_p", "top_k"}
        version = _VERSION_WITH_SAMPLING if samples else _VERSION
        return Request("/v1/messages", body, {"anthropic-version": version})

    def completion(self, label: str, body: Json) -> Completion:
        blocks = body["content"]
        usage = body.get("usage") or {}
        cache = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
        return base.answer(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            (base.parse_tool_call(it["name"], it["input"]) for it in blocks if it["type"] == "tool_use"),
            _FINISHES.get(body["stop_reason"], FinishReason.OTHER),
            base.build_tokens(
                label, [usage.get("input_tokens"), *cache], [usage.get("output_tokens")], *cache
            ),
            body.get("model"),
        )

    def fault(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        if "spend_limit_reached" in str(error.get("details")):
            return ErrorKind.QUOTA
        return ErrorKind.QUOTA if status == 400 and _SPENT.search(str(error.get("message"))) else None
