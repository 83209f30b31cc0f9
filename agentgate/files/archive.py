"""Reads single files from an untrusted zip archive, in memory and within a size limit.

Nothing is extracted to disk, so a name inside the archive never becomes a path.
"""

import io
import zipfile
import zlib

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
# The other compression methods inflate a whole block at once, however little is asked for.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class BadArchive(ValueError):
    """The archive cannot be read. The message completes a sentence that starts with the archive's name."""


def list_members(archive: bytes) -> list[str]:
    """Return the names of the files in a zip. Raises `BadArchive`."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            return zipped.namelist()
    except _ZIP_ERRORS:
        raise BadArchive("is not a readable zip file") from None


def read_member(archive: bytes, member: str, max_bytes: int) -> bytes:
    """Return the content of one file in a zip. Raises `BadArchive`."""
    try:
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            info = zipped.getinfo(member)
            if info.compress_type not in _BOUNDED_METHODS:
                raise BadArchive("uses an unsupported compression method")
            if info.file_size > max_bytes:
                raise BadArchive(f"holds more than {max_bytes:,} bytes")
            # No more than the stated size is inflated. If that size is false, the checksum fails.
            with zipped.open(member) as file:
                return file.read(info.file_size + 1)
    except KeyError:
        raise BadArchive(f"has no file {member}") from None
    except BadArchive:
        raise
    except _ZIP_ERRORS:
        raise BadArchive("is not a readable zip file") from None
