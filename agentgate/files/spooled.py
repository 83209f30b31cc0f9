"""Holds a file that is being put together, such as a page or an archive, on disk instead of in memory."""

import hashlib
import os
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from agentgate import limits
from agentgate.errors import AgentgateError

_MAX_BYTES_IN_MEMORY = 4 * limits.MB


class SpooledFile:
    """Content that moves to an unnamed temporary file once it is large. Writing raises `AgentgateError`."""

    def __init__(self, chunks: Iterable[bytes] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with self.writing() as file:
            for chunk in chunks:
                file.write(chunk)

    def __len__(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def __iter__(self) -> Iterator[bytes]:
        return self.read_chunks(limits.MB)

    def __bytes__(self) -> bytes:
        return self.rewind().read()

    def rewind(self) -> IO[bytes]:
        """Return the file, at its start. It is closed when this object is gone."""
        self._file.seek(0)
        return self._file

    def read_chunks(self, size: int) -> Iterator[bytes]:
        file = self.rewind()
        while chunk := file.read(size):
            yield chunk

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        try:
            yield self._file
            self._file.flush()
        except OSError as error:
            hint = "Free some room, or set TMPDIR to another folder."
            raise AgentgateError(f"cannot write a temporary file: {error.strerror}", hint=hint) from None


Content = bytes | SpooledFile
"""The content of a file, which is small or may be large."""


def iterate_content(content: Content) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content


def digest_content(content: Content) -> str:
    """Return its SHA-256."""
    digest = hashlib.sha256()
    for chunk in iterate_content(content):
        digest.update(chunk)
    return digest.hexdigest()


def add_to_zip(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, content: Content) -> None:
    """Add a regular file that everyone may read, at the archive's level of compression."""
    entry.external_attr = 0o100644 << 16
    entry.file_size = len(content)
    # Compressing an archive again gains nothing.
    entry.compress_type = zipfile.ZIP_STORED if entry.filename.endswith(".zip") else zipfile.ZIP_DEFLATED
    # `ZipFile.open` takes the level from the entry, which has no public name for it before Python 3.13.
    entry._compresslevel = archive.compresslevel  # type: ignore[attr-defined]
    with archive.open(entry, "w") as member:
        for chunk in iterate_content(content):
            member.write(chunk)
