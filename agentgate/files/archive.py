"""One file out of a zip, in memory and within a size cap. No name in the zip ever becomes a path."""

import io
import zipfile
import zlib


class BadArchive(ValueError):
    """Its text finishes a sentence that begins with the archive's name."""


_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)


def list_members(archive: bytes) -> list[str]:
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            return zipped.namelist()
    except _UNREADABLE:
        raise BadArchive("is not a readable zip file") from None


def read_member(archive: bytes, member: str, max_bytes: int) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            # The other methods inflate a whole block at once, whatever size is asked for.
            if (about := zipped.getinfo(member)).compress_type not in (
                zipfile.ZIP_STORED,
                zipfile.ZIP_DEFLATED,
            ):
                raise BadArchive("uses an unsupported compression method")
            if about.file_size > max_bytes:
                raise BadArchive(f"holds more than {max_bytes:,} bytes")
            # No more than the stated size is inflated. If that was a lie, the checksum fails.
            with zipped.open(member) as file:
                return file.read(about.file_size + 1)
    except KeyError:
        raise BadArchive(f"has no file {member}") from None
    except BadArchive:
        raise
    except _UNREADABLE:
        raise BadArchive("is not a readable zip file") from None
