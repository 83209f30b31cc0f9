"""How a run file holds the content of its blobs, so that it can be read without reading them.

A run's *index* is its JSON with only references in place of blobs. It is all that the gate needs, and its
digest identifies the run's file in either layout. A file is one JSON document that adds to the index:

- a last key, `blobs`, with one line for each blob: its id, and its zstd frame in Base64;
- in the readable layout, each long reply beside its references instead, with a line for each blob.

JSON strings hold no raw line break, so an agent's text cannot imitate these lines.
"""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import msgspec
from pydantic_core import from_json

from agentgate.records.blob import REFERENCE_PATTERN, Blob, BlobUnavailable
from agentgate.records.run import FORMAT, VERSION
from agentgate.store.blobs import (
    DAMAGED,
    NOT_KEPT,
    BlobSpool,
    CompressedSource,
    OpenFile,
    check_content,
    compress,
    read_frames,
)

FILE_START = f'{{"format":"{FORMAT}","version":{VERSION},'.encode()
"""How a file starts that this version wrote, and that no other program has formatted again."""

_BLOBS_START = b'"blobs":{\n'
_BLOBS_END = b"\n}}"
_STORED_KEY = rf'"stored":\[("{REFERENCE_PATTERN}"(?:,"{REFERENCE_PATTERN}")?)\]'.encode()
_REPLY_REFERENCES = re.compile(_STORED_KEY + rb"(?=})")
_LINE_BEFORE_REPLY = re.compile(_STORED_KEY + rb",\n$")
_BLOB_LINE = re.compile(rb'"([0-9a-f]{32})":"')
_TAIL_BYTES = 128


def add_blobs(
    index: Iterable[bytes],
    blobs: Iterable[Blob],
    max_bytes: int | None = None,
    left_out: list[Blob] | None = None,
) -> Iterator[bytes]:
    """Yield a file with these blobs. Those that do not fit in `max_bytes` go to `left_out`."""
    last = b""
    size = len(_BLOBS_START) + len(_BLOBS_END)
    for chunk in filter(None, index):
        yield last
        last = chunk
        size += len(chunk)
    # The index ends with the brace that closes the document.
    yield last[:-1]
    separator = b",\n" + _BLOBS_START
    ending = b"}"
    remaining = iter(blobs)
    for blob, frame in read_frames(remaining):
        line = b'"%b":"%b"' % (blob.id.encode(), base64.b64encode(frame))
        size += len(line) + 2
        if max_bytes is not None and size > max_bytes:
            if left_out is not None:
                left_out += (blob, *remaining)
            break
        yield separator + line
        separator = b",\n"
        ending = _BLOBS_END
    yield ending


def add_replies(index: bytes, replies: Mapping[str, Blob]) -> Iterator[bytes]:
    """Yield the index with the keys of each long reply beside the references to its blobs."""
    position = 0
    for match in _REPLY_REFERENCES.finditer(index):
        try:
            parts = [_read_keys(replies[reference]) for reference in _list_references(match)]
        except (KeyError, BlobUnavailable):
            continue
        yield index[position : match.end()]
        for keys in parts:
            yield b",\n"
            yield keys
        yield b"\n"
        position = match.end()
    yield index[position:]


def _list_references(match: re.Match[bytes]) -> list[str]:
    return match[1].decode().replace('"', "").split(",")


def _read_keys(blob: Blob) -> bytes:
    """Return a part of a reply without its braces. An imported run's blob may hold anything at all."""
    content = blob.read()
    if not (isinstance(blob.source, BlobSpool) and blob.source.holds_reply(blob)):
        try:
            msgspec.json.decode(content, type=msgspec.Raw)
        except (ValueError, RecursionError):
            raise BlobUnavailable(DAMAGED) from None
        if not content.startswith(b'{"') or not content.endswith(b"}") or b"\n" in content:
            raise BlobUnavailable(DAMAGED)
    return content[1:-1]


class RunFileBlobs(CompressedSource):
    """The blobs of one run file, which is kept open. They are not looked at until one is read."""

    def __init__(self, file: OpenFile, max_read_bytes: int | None = None) -> None:
        """`max_read_bytes` bounds all reads together, since a small file can unpack to a vast size."""
        self._file = file
        self._readable_bytes = max_read_bytes
        self._replies: dict[str, tuple[int, int]] = {}
        self._blobs_start: int | None = None
        self._foreign_document = b""

    def read_index(self, max_bytes: int) -> bytes:
        """Return the index, or more than `max_bytes` of a file that is too large. Raises `OSError`.

        A file of version 1, or one that another program has formatted, is returned whole.
        """
        file = self._file.file
        is_ours = file.read(len(FILE_START)) == FILE_START
        file.seek(0)
        if not is_ours:
            self._keep_if_it_has_blobs(document := file.read())
            return document
        lines: list[bytes] = []
        size = 0
        while size <= max_bytes and (line := file.readline(max_bytes + 1)):
            if line == _BLOBS_START and self._ends_with_blobs():
                self._blobs_start = file.tell()
                return b"".join(lines).removesuffix(b",\n") + b"}"
            if match := _LINE_BEFORE_REPLY.search(line[-_TAIL_BYTES:]):
                line = line.removesuffix(b",\n")
                for reference in _list_references(match):
                    start = file.tell()
                    keys = file.readline(max_bytes)
                    ending = b",\n" if keys.endswith(b",\n") else b"\n"
                    self._replies[reference] = (start, len(keys) - len(ending))
            lines.append(line)
            size += len(line)
        self._keep_if_it_has_blobs(index := b"".join(lines))
        return index

    def read(self, blob: Blob) -> bytes:
        if place := self._replies.get(blob.reference):
            self._count_read(blob)
            return check_content(b"{%b}" % self._file.read_range(*place), blob)
        return super().read(blob)

    def read_compressed(self, blob: Blob) -> bytes:
        if blob.reference in self._replies:
            return compress(self.read(blob))
        return super().read_compressed(blob)

    def find_frame(self, blob: Blob) -> bytes:
        try:
            if place := self._blob_places.get(blob.id):
                text = self._file.read_range(*place)
            else:
                text = self._foreign_blobs[blob.id]
            self._count_read(blob)
            return base64.b64decode(text)
        except KeyError:
            raise BlobUnavailable(NOT_KEPT) from None
        except (ValueError, TypeError, OSError):
            raise BlobUnavailable(DAMAGED) from None

    def _count_read(self, blob: Blob) -> None:
        if self._readable_bytes is not None:
            self._readable_bytes -= blob.size
            if self._readable_bytes < 0:
                raise BlobUnavailable("no more is read of a run that is not trusted")

    def _keep_if_it_has_blobs(self, document: bytes) -> None:
        if b'"blobs"' in document:
            self._foreign_document = document

    def _ends_with_blobs(self) -> bool:
        file = self._file.file
        position = file.tell()
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        tail = file.read()
        file.seek(position)
        return tail.rstrip().endswith(_BLOBS_END)

    @cached_property
    def _blob_places(self) -> dict[str, tuple[int, int]]:
        """The position and the length of each blob's Base64 text."""
        places: dict[str, tuple[int, int]] = {}
        if self._blobs_start is None:
            return places
        with self._file.lock:
            position = self._file.file.seek(self._blobs_start)
            for line in self._file.file:
                if match := _BLOB_LINE.match(line):
                    places[match[1].decode()] = (position + match.end(), line.rfind(b'"') - match.end())
                position += len(line)
        return places

    @cached_property
    def _foreign_blobs(self) -> Mapping[str, bytes]:
        """The blobs of a file whose lines are no longer as they were written."""
        document = self._foreign_document
        self._foreign_document = b""
        if not document:
            return {}
        blobs: Mapping[str, bytes] = from_json(document.decode("utf-8-sig")).get("blobs", {})
        return blobs
