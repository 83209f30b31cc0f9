"""`Blob` refers to bulky content of a run, such as a transcript, which stays on disk until it is read.

A run is encoded with only the reference, and `agentgate.store` carries the content along wherever the run
is written. So a field of any record in a run may hold a blob.
"""

from typing import Any, Protocol

from blake3 import blake3
from pydantic_core import CoreSchema, core_schema

from agentgate.errors import AgentgateError

REFERENCE_PATTERN = r"[0-9a-f]{32}:[0-9]{1,10}"
"""A blob in JSON: its id, and its size."""


class BlobUnavailable(AgentgateError):
    """A blob's content is missing or damaged. No verdict depends on it."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"a stored transcript is not available: {cause}")
        self.cause = cause


class BlobSource(Protocol):
    """A place that holds the content of blobs. Both methods raise `BlobUnavailable`."""

    def read(self, blob: "Blob") -> bytes:
        """Return the content, after checking it against the blob's id."""

    def read_compressed(self, blob: "Blob") -> bytes:
        """Return the content as one zstd frame."""


class Blob:
    """A reference to content, which keeps its source readable for as long as it exists."""

    __slots__ = ("id", "size", "source")

    def __init__(self, id: str, size: int, source: BlobSource) -> None:
        self.id = id
        self.size = size
        """The length of the content, in bytes."""
        self.source = source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"Blob({self.reference})"

    def __deepcopy__(self, memo: object) -> "Blob":
        return self

    @property
    def reference(self) -> str:
        return f"{self.id}:{self.size}"

    def read(self) -> bytes:
        """Return the content. Raises `BlobUnavailable`."""
        return self.source.read(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, _type: Any, _handler: Any) -> CoreSchema:
        """Decoding takes a `BlobSource` as its context, and encoding a dict that collects the blobs by id."""
        return core_schema.with_info_after_validator_function(
            _decode_reference,
            core_schema.str_schema(pattern=f"^{REFERENCE_PATTERN}$"),
            serialization=core_schema.plain_serializer_function_ser_schema(_encode_reference, info_arg=True),
        )


def compute_blob_id(content: bytes) -> str:
    """Return 128 bits of the BLAKE3 hash, which takes a third of the time that SHA-256 does."""
    return blake3(content).hexdigest(16)


def _decode_reference(reference: str, info: core_schema.ValidationInfo) -> Blob:
    if info.context is None:
        raise ValueError("only a run can refer to stored content")
    id, _, size = reference.partition(":")
    return Blob(id, int(size), info.context)


def _encode_reference(blob: Blob, info: core_schema.SerializationInfo) -> str:
    assert info.context is not None, "the content of a blob would be lost"
    info.context.setdefault(blob.id, blob)
    return blob.reference
