"""Reads tool calls and tokens from OpenTelemetry spans, in the GenAI and OpenInference conventions."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.llm.providers.registry import PROVIDERS
from agentgate.llm.wires.base import build_tokens, parse_tool_call
from agentgate.record import record
from agentgate.records.reply import TokenCounts, ToolCall

_MODEL_OPERATIONS = ("chat", "generate_content", "text_completion", "embeddings")
_PROVIDERS = {alias: name for name, provider in PROVIDERS.items() for alias in provider.telemetry_names}


@record
class Span:
    """One OpenTelemetry span. `began` is in seconds, and `error` is empty unless it failed."""

    id: str
    parent: str
    began: float
    attributes: dict[str, Json]
    error: str

    def first(self, *names: str) -> Json:
        """Return the first of these attributes that the span has, or None."""
        return next((self.attributes[name] for name in names if name in self.attributes), None)

    @property
    def tool(self) -> ToolCall | None:
        """The tool's run, if the span is one. Its `args` are None where the span leaves them out."""
        operation, kind = self.first("gen_ai.operation.name"), self.first("openinference.span.kind")
        name = self.first("gen_ai.tool.name", "tool.name")
        if not isinstance(name, str) or (operation != "execute_tool" and kind != "TOOL"):
            return None
        args = self.first("gen_ai.tool.call.arguments", "input.value")
        if args is not None:
            args = parse_tool_call(name, args).args
        result = self.first("gen_ai.tool.call.result", "output.value")
        with suppress(ValueError, TypeError):
            result = canonical.parse(result)
        error = self.error or str(self.first("error.type") or "")
        call_id = str(self.first("gen_ai.tool.call.id", "tool_call.id", "tool.id") or "")
        return ToolCall(name, args, result, error, "ran", id=call_id)

    @property
    def is_model(self) -> bool:
        operation, kind = self.first("gen_ai.operation.name"), self.first("openinference.span.kind")
        return operation in _MODEL_OPERATIONS or kind in ("LLM", "EMBEDDING")

    @property
    def version(self) -> str:
        return str(self.first("gen_ai.response.model", "llm.model_name") or "")

    @property
    def tokens(self) -> TokenCounts | None:
        provider = str(self.first("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"))
        model = self.first("gen_ai.request.model") or self.version
        usage, count = "gen_ai.usage.", "llm.token_count."
        return build_tokens(
            f"{_PROVIDERS.get(provider, provider)}:{model}",
            [self.first(f"{usage}input_tokens", f"{usage}prompt_tokens", f"{count}prompt")],
            [self.first(f"{usage}output_tokens", f"{usage}completion_tokens", f"{count}completion")],
            self.first(f"{usage}cache_read.input_tokens", f"{count}prompt_details.cache_read"),
            self.first(
                f"{usage}cache_creation.input_tokens",
                f"{usage}cache_write.input_tokens",
                f"{count}prompt_details.cache_write",
            ),
        )


def decode(data: bytes, content_type: str, encoding: str) -> list[Span]:
    """Return the spans of one OTLP request. Raises `ValueError`."""
    try:
        if encoding in ("gzip", "deflate"):
            unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32)
            data = unpacker.decompress(data, limits.MAX_PROXIED_BYTES)
            if not unpacker.eof:
                raise ValueError("they are cut short or too large")
        return list(_spans(json.loads(data) if "json" in content_type else _from_protobuf(data)))
    except (zlib.error, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(repr(error)) from None


def is_whole(spans: Sequence[Span]) -> bool:
    """Return whether every span has its parent. A span is sent after its children, so else more will come."""
    return {span.parent for span in spans} <= {"", *(span.id for span in spans)}


def list_model_spans(spans: Sequence[Span]) -> list[Span]:
    """Return one span for each model call. A framework's span gives way to the SDK's span inside it."""
    by_id = {span.id: span for span in spans}
    outer: set[str] = set()
    for span in by_id.values():
        parent = by_id.get(span.parent) if span.is_model else None
        while parent and parent.id not in outer:
            outer.add(parent.id)
            parent = by_id.get(parent.parent)
    return [span for span in by_id.values() if span.is_model and span.id not in outer and not span.error]


def list_tool_runs(spans: Sequence[Span]) -> list[tuple[float, ToolCall]]:
    """Return each run of a tool with its start. Two nested spans of one tool are one run, traced twice."""
    by_id = {span.id: span for span in spans}
    tools = {name: tool for name, span in by_id.items() if (tool := span.tool)}
    return [
        (by_id[name].began, tool)
        for name, tool in tools.items()
        if not ((outer := tools.get(by_id[name].parent)) and outer.name == tool.name)
    ]


def _from_protobuf(data: bytes) -> Json:
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        return MessageToDict(TracesData.FromString(data), use_integers_for_enums=True)
    except DecodeError as error:
        raise ValueError(str(error)) from None


def _spans(request: Json) -> Iterator[Span]:
    for resource in request.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                status = span.get("status") or {}
                yield Span(
                    str(span["spanId"]),
                    str(span.get("parentSpanId") or ""),
                    int(span["startTimeUnixNano"]) / 1e9,
                    canonical.clean(_pairs(span.get("attributes", ()))),
                    canonical.clean(str(status.get("message") or "error")) if status.get("code") == 2 else "",
                )


def _pairs(pairs: Json) -> dict[str, Json]:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs}


def _value(value: Json) -> Json:
    if "intValue" in value:
        return int(value["intValue"])
    if "arrayValue" in value:
        return [_value(item) for item in value["arrayValue"].get("values", ())]
    if "kvlistValue" in value:
        return _pairs(value["kvlistValue"].get("values", ()))
    return next(iter(value.values()), None)
