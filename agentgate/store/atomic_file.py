"""Writes files atomically, and holds large ones compressed in memory until they are written."""

import hashlib
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentgate.errors import AgentgateError, Place
from agentgate.record import record

_CHUNK_BYTES = 256 * 1024


@record
class CompressedFile:
    """The content of a file, compressed with zlib.

    The history stores runs in this form, and a run takes about a sixth of the memory on its way to disk.
    """

    digest: str
    """The SHA-256 of the uncompressed content."""
    data: bytes

    @classmethod
    def compress(cls, chunks: Iterable[bytes]) -> "CompressedFile":
        digest = hashlib.sha256()
        compressor = zlib.compressobj(1)
        compressed = io.BytesIO()
        for chunk in chunks:
            digest.update(chunk)
            compressed.write(compressor.compress(chunk))
        compressed.write(compressor.flush())
        return cls(digest.hexdigest(), compressed.getvalue())

    def __iter__(self) -> Iterator[bytes]:
        """Yield the uncompressed content in chunks."""
        decompressor = zlib.decompressobj()
        for start in range(0, len(self.data), _CHUNK_BYTES):
            yield decompressor.decompress(self.data[start : start + _CHUNK_BYTES])


def write_file(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write a file so that a reader sees the old content or the new, even after a crash or on a full disk.

    The data may come in chunks. Missing folders are created.
    Raises `AgentgateError` if the file cannot be written.
    """
    # The name is random, because several threads or processes may write the same file at once.
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/stdout, must not be replaced.
            _write_in_place(path, data)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            _write_in_place(temporary, data)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(str(path))) from None


def _write_in_place(path: Path, data: bytes | Iterable[bytes]) -> None:
    with path.open("wb", buffering=_CHUNK_BYTES) as file:
        if isinstance(data, bytes):
            file.write(data)
        else:
            file.writelines(data)
