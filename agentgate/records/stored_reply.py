"""A long reply is kept out of memory: its trial holds a `StoredReply`, which is loaded only to be shown."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated

import msgspec
from pydantic import Field, TypeAdapter, ValidationError

from agentgate.canonical import Json
from agentgate.record import keyword_record
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.reply import Reply, ToolCall

_NOT_A_REPLY = "it is not a reply"


@keyword_record
class StoredReply:
    """A `Reply` whose JSON is in blobs. Whatever reads it raises `BlobUnavailable` if that is lost."""

    has_unbatched_call: bool = False
    """As in `Reply`. It is the only thing that the gate needs to know."""
    stored: Annotated[tuple[Blob, ...], Field(min_length=1, max_length=2)]
    """The parts of `encode_reply`."""

    def load(self) -> Reply:
        return _decode_reply(_join_parts(self.stored))

    @property
    def output(self) -> Json:
        return _decode_reply(_join_parts(self.stored[:1])).output

    @property
    def tool_calls(self) -> tuple[ToolCall, ...] | None:
        return self.load().tool_calls


# A file that is written for other programs has the keys of both, and then the reply itself is taken.
KeptReply = Annotated[Reply | StoredReply, Field(union_mode="left_to_right")]
"""A reply as a trial keeps it."""


def load_without_results(kept: KeptReply) -> Reply:
    """Return a reply for a reader that ignores tool results, which are most of a stored reply's size.

    Raises `BlobUnavailable`.
    """
    if isinstance(kept, Reply):
        return kept
    try:
        fields: dict[str, Json] = msgspec.json.decode(_join_parts(kept.stored), type=dict[str, msgspec.Raw])
        if "tool_calls" in fields:
            fields["tool_calls"] = msgspec.json.decode(
                fields["tool_calls"], type=list[dict[str, msgspec.Raw]]
            )
            for call in fields["tool_calls"]:
                call.pop("result", None)
    except (ValueError, RecursionError):
        raise BlobUnavailable(_NOT_A_REPLY) from None
    return _decode_reply(msgspec.json.encode(fields))


def _join_parts(parts: Sequence[Blob]) -> bytes:
    return b"{%b}" % b",".join(memoryview(blob.read())[1:-1] for blob in parts)


def _decode_reply(data: bytes) -> Reply:
    try:
        return _reply_adapter().validate_json(data)
    except ValidationError:
        raise BlobUnavailable(_NOT_A_REPLY) from None


def encode_reply(reply: Reply) -> list[bytes]:
    """Return JSON objects that share out the keys which pydantic would write, in a third of its time.

    The output is apart from the calls, because a case's trials often differ only in the answer's wording.
    """
    fields: dict[str, Json] = {}
    if reply.tool_calls is not None:
        fields["tool_calls"] = list(map(_list_call_fields, reply.tool_calls))
    if reply.not_run:
        fields["not_run"] = list(map(_list_call_fields, reply.not_run))
    if reply.partial_calls:
        fields["partial_calls"] = list(map(_list_call_fields, reply.partial_calls))
    if reply.gap:
        fields["gap"] = reply.gap
    return [msgspec.json.encode(part) for part in ({"output": reply.output}, fields) if part]


def _list_call_fields(call: ToolCall) -> dict[str, Json]:
    fields = {"name": call.name, "args": call.args}
    if call.result is not None:
        fields["result"] = call.result
    if call.error:
        fields["error"] = call.error
    if call.seen != "reported":
        fields["seen"] = call.seen
    if call.batch:
        fields["batch"] = call.batch
    return fields


@cache
def _reply_adapter() -> TypeAdapter[Reply]:
    return TypeAdapter(Reply)
