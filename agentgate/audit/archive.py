"""A bundle's container: zip, tar.gz, or the folder that one was unpacked into. Reading unpacks nothing."""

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
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from agentgate import limits
from agentgate.audit.chain import IntegrityError
from agentgate.audit.provenance import ZIP
from agentgate.errors import Place
from agentgate.record import record

UNPACKED_BYTES = 4096 * limits.MB
MEMBERS = 200_000
GZIP = b"\x1f\x8b"
# Within a fifth of the usual level's size, in a third of its time.
_LEVEL = 3
_LOCAL_HEADER = struct.Struct("<26xHH")
_DESCRIPTOR_BYTES = 24
_OTHER_NAME = struct.pack("<H", 0x7075)
_UNREADABLE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, struct.error)


@record
class Member:
    name: str
    """A folder's ends in a slash."""
    size: int
    open: Callable[[], Any] | None
    """None for all but a plain file."""


def pack_archive(members: Mapping[str, bytes], file_name: str) -> bytes:
    buffer, now = io.BytesIO(), time.time()
    if file_name.lower().endswith((".tar.gz", ".tgz")):
        with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=_LEVEL) as tar:
            for name, data in members.items():
                header = tarfile.TarInfo(name)
                header.size, header.mtime = len(data), int(now)
                tar.addfile(header, io.BytesIO(data))
    else:
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in members.items():
                entry = zipfile.ZipInfo(name, time.gmtime(now)[:6])
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                archive.writestr(entry, data, zipfile.ZIP_DEFLATED, _LEVEL)
    return buffer.getvalue()


@contextmanager
def open_archive(path: Path) -> Iterator[list[Member]]:
    """Every member, repeated ones too. Raises `Damaged`, also for what goes wrong while one is read."""
    place = Place(str(path))
    try:
        with ExitStack() as exits:
            if path.is_dir():
                yield _within_limits(_in_folder(path), place)
                return
            file = exits.enter_context(path.open("rb"))
            magic = file.read(len(ZIP))
            if not magic.startswith((ZIP, GZIP)):
                raise IntegrityError("it is not a bundle: it is neither a zip nor a tar.gz file", place=place)
            file.seek(0)
            yield _within_limits((_in_zip if magic == ZIP else _in_tar)(file), place)
    except (*_UNREADABLE, EOFError, OSError, ValueError, RuntimeError, OverflowError) as error:
        raise IntegrityError(f"it cannot be read: {error}", place=place) from None


def _within_limits(members: Iterable[Member], place: Place) -> list[Member]:
    listed, size = [], 0
    for member in members:
        listed.append(member)
        if (size := size + abs(member.size)) > UNPACKED_BYTES:
            raise IntegrityError(f"it unpacks to more than {UNPACKED_BYTES // limits.MB:,} MB", place=place)
        if len(listed) > MEMBERS:
            raise IntegrityError(f"it holds more than {MEMBERS:,} files", place=place)
    return listed


def _in_folder(top: Path) -> Iterator[Member]:
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in (*folders, *files)):
            about, name = path.lstat(), path.relative_to(top).as_posix()
            if stat.S_ISDIR(about.st_mode):
                yield Member(f"{name}/", 0, None)
            else:
                plain = stat.S_ISREG(about.st_mode)
                yield Member(name, about.st_size, partial(path.open, "rb") if plain else None)


def _in_zip(file: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(file)
    for entry in archive.infolist():
        # The other methods inflate a whole block at once, whatever size is asked for.
        usual = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        is_folder = entry.filename.endswith("/")  # `is_dir` breaks on an empty name.
        plain = stat.S_IFMT(entry.external_attr >> 16) in (0, stat.S_IFREG) and not is_folder
        readable = usual and plain and not _has_another_name(entry)
        yield Member(entry.orig_filename, entry.file_size, partial(archive.open, entry) if readable else None)
    _refuse_unlisted(archive, file)


def _has_another_name(entry: zipfile.ZipInfo) -> bool:
    """`unzip` prefers this field to the name that was signed."""
    extra = entry.extra
    while len(extra) >= 4:
        field, extra = extra[: (end := 4 + int.from_bytes(extra[2:4], "little"))], extra[end:]
        if field.startswith(_OTHER_NAME) and field[9:] != entry.orig_filename.encode():
            return True
    return False


def _refuse_unlisted(archive: zipfile.ZipFile, file: IO[bytes]) -> None:
    """A program that unpacks from the front finds files that the zip's index leaves out."""
    gaps, end = [], 0
    for entry in sorted(archive.infolist(), key=lambda entry: entry.header_offset):
        gaps.append(entry.header_offset - end)
        file.seek(entry.header_offset)
        header = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        end = entry.header_offset + header + entry.compress_size
    gaps.append(archive.start_dir - end)
    file.seek(-22, os.SEEK_END)
    if file.read(4) != b"PK\x05\x06" or not all(0 <= gap <= _DESCRIPTOR_BYTES for gap in gaps):
        raise zipfile.BadZipFile("it holds data that its index does not list")


class _Unzipped(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        # tarfile reads an extended header in one piece, however long it claims to be.
        if size is None or not 0 <= size <= 2 * limits.MB:
            raise tarfile.TarError("it has a header of an impossible size")
        return super().read(size)


def _in_tar(file: IO[bytes]) -> Iterator[Member]:
    stream = _Unzipped(fileobj=file)
    archive = tarfile.TarFile(fileobj=stream)
    for entry in archive:
        plain = entry.isreg() and not entry.issparse()
        name = f"{entry.name}/" if entry.isdir() else entry.name
        yield Member(
            name.removeprefix("./"), entry.size, partial(archive.extractfile, entry) if plain else None
        )
    # tarfile stops at a block that it cannot read, where `tar` goes on to the files behind it.
    stream.seek(archive.offset)
    if stream.read(limits.MB).strip(b"\0") or stream.read(1):
        raise tarfile.TarError("it holds data after its last file")
