"""OpenAI's Responses, for the models that take tools or any request only there."""

import re
from collections.abc import Mapping

from agentgate.canonical import Json
from agentgate.llm import schemas
from agentgate.llm.types import Completion, FinishReason, Prompt
from agentgate.llm.wires import base
from agentgate.llm.wires.base import Request, given
from agentgate.net.errors import ErrorKind

_CUT_SHORT = {"max_output_tokens": FinishReason.LENGTH, "content_filter": FinishReason.REFUSED}
_SPENT = re.compile(r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded")
# Groq gives its daily limits the same code as its limits by the minute.
_DAILY = re.compile(r"per day \([TR]PD\)")


def openai_fault(status: int, error: Mapping[str, Json]) -> ErrorKind | None:
    if _SPENT.search(f"{error.get('type')} {error.get('code')}"):
        return ErrorKind.QUOTA
    if status == 429 and _DAILY.search(str(error.get("message"))):
        return ErrorKind.QUOTA
    if error.get("code") in ("model_not_found", "model_decommissioned"):
        return ErrorKind.NO_SUCH_MODEL
    # OpenRouter's moderation refuses one input with a 403, which says nothing about the key.
    metadata = error.get("metadata")
    return ErrorKind.BAD_REQUEST if isinstance(metadata, dict) and "flagged_input" in metadata else None


class Responses(base.Wire):
    def request(self, model: str, prompt: Prompt) -> Request:
        sampling = prompt.sampling
        # Strict is the default here, and would make every optional argument required.
        tools = [{"type": "function", **base.declared(tool), "strict": False} for tool in prompt.tools]
        body = given(
            model=model,
            input=base.messages(prompt),
            store=False,
            tools=tools or None,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_output_tokens=sampling.max_tokens,
            reasoning=given(effort=sampling.reasoning_effort) or None,
        )
        if prompt.schema is not None:
            schema, strict = schemas.for_openai(prompt.schema)
            body["text"] = {
                "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": strict}
            }
        return Request("/responses", body)

    def completion(self, label: str, body: Json) -> Completion:
        items = body["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        reason = str((body.get("incomplete_details") or {}).get("reason"))
        finish = (
            FinishReason.STOP if body["status"] == "completed" else _CUT_SHORT.get(reason, FinishReason.OTHER)
        )
        usage = body.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        cache = details.get("cached_tokens"), details.get("cache_write_tokens")
        return base.answer(
            refusal or "".join(part["text"] for part in parts if part["type"] == "output_text"),
            (
                base.parse_tool_call(it["name"], it["arguments"])
                for it in items
                if it["type"] == "function_call"
            ),
            FinishReason.REFUSED if refusal else finish,
            base.build_tokens(label, [usage.get("input_tokens")], [usage.get("output_tokens")], *cache),
            body.get("model"),
        )

    def fault(self, status: int, error: Mapping[str, Json]) -> ErrorKind | None:
        return openai_fault(status, error)
