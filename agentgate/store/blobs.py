"""Compresses blobs, and keeps those of a running command in a temporary file."""

import io
import os
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import BinaryIO

from agentgate import limits
from agentgate.logs import get_logger
from agentgate.records.blob import Blob, BlobUnavailable, compute_blob_id
from agentgate.records.reply import Reply
from agentgate.records.stored_reply import KeptReply, StoredReply, encode_reply

logger = get_logger(__name__)

MAX_BLOB_BYTES = 64 * limits.MB
"""The size of one blob when it is unpacked. A larger one is never read."""
MAX_INLINE_REPLY_BYTES = 1024
"""A reply of up to this size stays in its trial, where it takes little more room than a reference."""
NOT_KEPT = "it was not kept with this copy of the run"
DAMAGED = "it is damaged"
# Level 3 makes transcripts a few per cent smaller, and takes half as long again.
_COMPRESSION_LEVEL = 1
_per_thread = threading.local()


def compress(content: bytes) -> bytes:
    # A new compressor has to fill its tables' memory first, which takes half as long as a transcript does.
    compressor = getattr(_per_thread, "compressor", None) or _import_zstd().ZstdCompressor(_COMPRESSION_LEVEL)
    _per_thread.compressor = compressor
    frame: bytes = compressor.compress(content, compressor.FLUSH_FRAME)
    return frame


def decompress(frame: bytes, blob: Blob) -> bytes:
    """Return a blob's content, never unpacking more than its stated size. Raises `BlobUnavailable`."""
    return check_content(_unpack_frame(frame, blob), blob)


def _unpack_frame(frame: bytes, blob: Blob) -> bytes:
    if blob.size > MAX_BLOB_BYTES:
        raise BlobUnavailable(f"it is larger than {MAX_BLOB_BYTES // limits.MB} MB")
    zstd = _import_zstd()
    try:
        content: bytes = zstd.ZstdDecompressor().decompress(frame, blob.size + 1)
    except (zstd.ZstdError, TypeError):
        raise BlobUnavailable(DAMAGED) from None
    return content


def check_content(content: bytes, blob: Blob) -> bytes:
    """Return the content if it is the blob's. Raises `BlobUnavailable`."""
    if len(content) != blob.size or compute_blob_id(content) != blob.id:
        raise BlobUnavailable(DAMAGED)
    return content


def read_frames(blobs: Iterable[Blob]) -> Iterator[tuple[Blob, bytes]]:
    """Yield each blob with its compressed content. One that is unavailable is skipped, and so stays that."""
    for blob in blobs:
        try:
            yield blob, blob.source.read_compressed(blob)
        except BlobUnavailable as error:
            logger.debug("Not copying the blob %s: %s", blob.id, error.cause)


class CompressedSource(ABC):
    """A `BlobSource` that holds zstd frames, which are checked before they are copied elsewhere."""

    @abstractmethod
    def find_frame(self, blob: Blob) -> bytes:
        """Return the frame that is stored under the blob's id. Raises `BlobUnavailable`."""

    def read(self, blob: Blob) -> bytes:
        return decompress(self.find_frame(blob), blob)

    def read_compressed(self, blob: Blob) -> bytes:
        frame = self.find_frame(blob)
        decompress(frame, blob)
        return frame


class KnownBlobs:
    """A `BlobSource` that reads each blob from wherever an equal one is already."""

    def __init__(self, blobs: Mapping[str, Blob]) -> None:
        self._blobs = blobs

    def read(self, blob: Blob) -> bytes:
        return self._blobs[blob.id].read()

    def read_compressed(self, blob: Blob) -> bytes:
        known = self._blobs[blob.id]
        return known.source.read_compressed(known)


class OpenFile:
    """A file that stays readable while anything refers to it, even if it is replaced or removed."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.lock = threading.RLock()
        """Held while the file's position is in use."""
        weakref.finalize(self, file.close)

    def read_range(self, start: int, length: int) -> bytes:
        """Raises `BlobUnavailable`."""
        try:
            with self.lock:
                self.file.seek(start)
                return self.file.read(length)
        except OSError as error:
            raise BlobUnavailable(f"it cannot be read: {error.strerror}") from None

    def append(self, data: bytes) -> int:
        """Return the position at which the data starts. Raises `OSError`."""
        with self.lock:
            start = self.file.seek(0, os.SEEK_END)
            written = 0
            while written < len(data):
                written += self.file.write(data[written:])
            return start


class BlobSpool(CompressedSource):
    """Holds new blobs, each once, in a temporary file that has no name and so outlives no process.

    If the disk takes no more they are held in memory, because a full disk must not cost the verdict.
    """

    def __init__(self) -> None:
        self._file: OpenFile | None = None
        self._frames: dict[str, tuple[OpenFile, int, int]] = {}
        self._reply_ids: set[str] = set()
        self._lock = threading.Lock()

    def put(self, content: bytes) -> Blob:
        """Store content whose secrets have been masked."""
        blob = Blob(compute_blob_id(content), len(content), self)
        if blob.id not in self._frames:
            frame = compress(content)
            with self._lock:
                self._frames[blob.id] = (*self._append(frame), len(frame))
        return blob

    def put_reply(self, reply: Reply) -> KeptReply:
        """Return what a trial keeps of a masked reply."""
        parts = encode_reply(reply)
        if not MAX_INLINE_REPLY_BYTES < sum(map(len, parts)) <= MAX_BLOB_BYTES:
            return reply
        blobs = tuple(map(self.put, parts))
        self._reply_ids.update(blob.id for blob in blobs)
        return StoredReply(has_unbatched_call=reply.has_unbatched_call, stored=blobs)

    def holds_reply(self, blob: Blob) -> bool:
        """Return whether `put_reply` made the blob, so that it is surely a JSON object on one line."""
        return blob.id in self._reply_ids

    def read(self, blob: Blob) -> bytes:
        # This process made the frame, so its content needs no check.
        return _unpack_frame(self.find_frame(blob), blob)

    def find_frame(self, blob: Blob) -> bytes:
        file, start, length = self._frames[blob.id]
        return file.read_range(start, length)

    def read_compressed(self, blob: Blob) -> bytes:
        # This process made the frame, so it needs no check.
        return self.find_frame(blob)

    def _append(self, frame: bytes) -> tuple[OpenFile, int]:
        import tempfile

        try:
            self._file = self._file or OpenFile(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            return self._file, self._file.append(frame)
        except OSError as error:
            logger.debug("Keeping transcripts in memory: %s", error)
            self._file = OpenFile(io.BytesIO())
            return self._file, self._file.append(frame)


def open_temporary_copy(data: bytes) -> BinaryIO:
    """Return a file with this content: on disk if it is large and there is room, and otherwise in memory."""
    import tempfile

    if len(data) > limits.MB:
        with suppress(OSError), ExitStack() as on_error:
            file = on_error.enter_context(tempfile.TemporaryFile())
            file.write(data)
            file.flush()
            on_error.pop_all()
            return file
    return io.BytesIO(data)


def _import_zstd() -> ModuleType:
    """A run of short replies has no blob, and is spared this import."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
