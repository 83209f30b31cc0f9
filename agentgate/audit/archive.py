"""Packs a bundle's files as zip or tar.gz, and lists the files of a bundle without unpacking it.

A bundle that is being verified is untrusted. The readers refuse any archive from which another program, such
as `unzip` or `tar`, could extract files other than those that they list.
"""

import gzip
import io
import os
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from agentgate import limits
from agentgate.audit.chain import IntegrityError
from agentgate.audit.provenance import ZIP_MAGIC
from agentgate.errors import Place
from agentgate.files.spooled import Content, SpooledFile, add_to_zip
from agentgate.record import record

MAX_UNPACKED_BYTES = 4096 * limits.MB
MAX_MEMBERS = 200_000
GZIP_MAGIC = b"\x1f\x8b"
# This level comes within a fifth of the default level's size, in a third of its time.
_COMPRESSION_LEVEL = 3

# A zip member's local header ends with the lengths of its name and of its extra fields.
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP_MAX_DATA_DESCRIPTOR_BYTES = 24
_ZIP_END_RECORD_BYTES = 22
_ZIP_END_RECORD_MAGIC = b"PK\x05\x06"
_ZIP_UNICODE_PATH_FIELD = struct.pack("<H", 0x7075)

_READ_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
    OverflowError,
)


@record
class ArchiveMember:
    """A file, folder or link in a bundle."""

    name: str
    """The name of a folder ends in a slash."""
    size: int
    open: Callable[[], Any] | None
    """Opens it for reading. It is None for anything but a regular file that is safe to read."""


def pack_archive(members: Mapping[str, Content], file_name: str) -> SpooledFile:
    """Return a tar.gz archive if `file_name` has such an extension, and a zip archive otherwise."""
    packed = SpooledFile()
    now = time.time()
    with packed.writing() as file:
        if file_name.lower().endswith((".tar.gz", ".tgz")):
            with tarfile.open("", "w:gz", file, compresslevel=_COMPRESSION_LEVEL) as tar:
                for name, data in members.items():
                    header = tarfile.TarInfo(name)
                    header.size = len(data)
                    header.mtime = int(now)
                    tar.addfile(header, io.BytesIO(data) if isinstance(data, bytes) else data.rewind())
        else:
            with zipfile.ZipFile(file, "w", compresslevel=_COMPRESSION_LEVEL) as archive:
                for name, data in members.items():
                    add_to_zip(archive, zipfile.ZipInfo(name, time.gmtime(now)[:6]), data)
    return packed


@contextmanager
def open_archive(path: Path) -> Iterator[list[ArchiveMember]]:
    """List the members of a zip file, a tar.gz file or a folder, including any with the same name.

    Raises `IntegrityError`, also for an error that occurs while the block reads a member.
    """
    place = Place(str(path))
    try:
        if path.is_dir():
            yield _collect_within_limits(_list_folder(path), place)
            return
        with path.open("rb") as file:
            magic = file.read(len(ZIP_MAGIC))
            file.seek(0)
            if magic == ZIP_MAGIC:
                members = _list_zip(file)
            elif magic.startswith(GZIP_MAGIC):
                members = _list_tar(file)
            else:
                raise IntegrityError("it is not a bundle: it is neither a zip nor a tar.gz file", place=place)
            yield _collect_within_limits(members, place)
    except _READ_ERRORS as error:
        raise IntegrityError(f"it cannot be read: {error}", place=place) from None


def _collect_within_limits(members: Iterable[ArchiveMember], place: Place) -> list[ArchiveMember]:
    collected = []
    total_bytes = 0
    for member in members:
        collected.append(member)
        # A forged header may give a negative size.
        total_bytes += abs(member.size)
        if total_bytes > MAX_UNPACKED_BYTES:
            message = f"it unpacks to more than {MAX_UNPACKED_BYTES // limits.MB:,} MB"
            raise IntegrityError(message, place=place)
        if len(collected) > MAX_MEMBERS:
            raise IntegrityError(f"it holds more than {MAX_MEMBERS:,} files", place=place)
    return collected


def _list_folder(root: Path) -> Iterator[ArchiveMember]:
    for folder, subfolders, files in os.walk(root):
        for child in (*subfolders, *files):
            path = Path(folder, child)
            name = path.relative_to(root).as_posix()
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                yield ArchiveMember(f"{name}/", 0, None)
            elif stat.S_ISREG(status.st_mode):
                yield ArchiveMember(name, status.st_size, partial(path.open, "rb"))
            else:
                yield ArchiveMember(name, status.st_size, None)


def _list_zip(file: IO[bytes]) -> Iterator[ArchiveMember]:
    archive = zipfile.ZipFile(file)
    for entry in archive.infolist():
        opener = partial(archive.open, entry) if _is_safe_zip_file(entry) else None
        yield ArchiveMember(entry.orig_filename, entry.file_size, opener)
    _reject_unlisted_zip_data(archive, file)


def _is_safe_zip_file(entry: zipfile.ZipInfo) -> bool:
    # The other compression methods inflate a whole block at once, however few bytes are asked for.
    is_streamable = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    # `ZipInfo.is_dir` is not used, because it fails on an empty name.
    is_folder = entry.filename.endswith("/")
    is_regular = stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG)
    return is_streamable and is_regular and not is_folder and not _has_second_name(entry)


def _has_second_name(entry: zipfile.ZipInfo) -> bool:
    """Return whether a Unicode Path field gives another name, which `unzip` prefers to the signed one."""
    remaining = entry.extra
    # Each extra field has a two-byte id and a two-byte length. In this one, the name starts at byte 9.
    while len(remaining) >= 4:
        end = 4 + int.from_bytes(remaining[2:4], "little")
        field = remaining[:end]
        if field.startswith(_ZIP_UNICODE_PATH_FIELD) and field[9:] != entry.orig_filename.encode():
            return True
        remaining = remaining[end:]
    return False


def _reject_unlisted_zip_data(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """Refuse data that the zip's index omits. A program that unpacks from the front would find it."""
    gaps = []
    previous_end = 0
    for entry in sorted(archive.infolist(), key=lambda entry: entry.header_offset):
        gaps.append(entry.header_offset - previous_end)
        file.seek(entry.header_offset)
        name_bytes, extra_bytes = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
        header_bytes = _ZIP_LOCAL_HEADER.size + name_bytes + extra_bytes
        previous_end = entry.header_offset + header_bytes + entry.compress_size
    gaps.append(archive.start_dir - previous_end)
    file.seek(-_ZIP_END_RECORD_BYTES, os.SEEK_END)
    ends_with_end_record = file.read(4) == _ZIP_END_RECORD_MAGIC
    if not ends_with_end_record or not all(0 <= gap <= _ZIP_MAX_DATA_DESCRIPTOR_BYTES for gap in gaps):
        raise zipfile.BadZipFile("it holds data that its index does not list")


class _BoundedGzipFile(gzip.GzipFile):
    """Refuses large reads, because `tarfile` reads an extended header whole, whatever size it claims."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= 2 * limits.MB:
            raise tarfile.TarError("it has a header of an impossible size")
        return super().read(size)


def _list_tar(file: IO[bytes]) -> Iterator[ArchiveMember]:
    stream = _BoundedGzipFile(fileobj=file)
    archive = tarfile.TarFile(fileobj=stream)
    for entry in archive:
        name = entry.name
        if entry.isdir():
            name += "/"
        opener = None
        if entry.isreg() and not entry.issparse():
            opener = partial(archive.extractfile, entry)
        yield ArchiveMember(name.removeprefix("./"), entry.size, opener)
    # `tarfile` stops at a block that it cannot read, whereas `tar` continues to the files after it.
    stream.seek(archive.offset)
    if stream.read(limits.MB).strip(b"\0") or stream.read(1):
        raise tarfile.TarError("it holds data after its last file")
