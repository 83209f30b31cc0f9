"""Decompresses an HTTP body chunk by chunk, as its `Content-Encoding` says."""

import sys
import zlib
from collections.abc import Callable

from agentgate import limits

Decoder = Callable[[bytes], bytes]

# One byte more than a body may have, so that a body that is cut off here shows as too large.
_MAX_OUTPUT_BYTES = limits.MAX_PROXIED_BYTES + 1


def make_decoder(encoding: str) -> Decoder:
    """Return a function that decompresses the next chunk of one body. Both raise `ValueError`."""
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return bytes
    if encoding not in _DECOMPRESSORS:
        raise ValueError(f"its content encoding, `{encoding}`, is unknown")
    decompress, error_type = _DECOMPRESSORS[encoding]()

    def decode(chunk: bytes) -> bytes:
        try:
            return decompress(chunk)
        except (error_type, EOFError):
            raise ValueError(f"it is not valid {encoding}") from None

    return decode


def _open_zlib() -> tuple[Decoder, type[Exception]]:
    # With this window size, zlib tells a gzip header from a deflate one by itself.
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
    return lambda chunk: decompressor.decompress(chunk, _MAX_OUTPUT_BYTES), zlib.error


def _open_brotli() -> tuple[Decoder, type[Exception]]:
    import brotli

    decompressor = brotli.Decompressor()
    return lambda chunk: decompressor.process(chunk, output_buffer_limit=_MAX_OUTPUT_BYTES), brotli.error


def _open_zstd() -> tuple[Decoder, type[Exception]]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    decompressor = zstd.ZstdDecompressor()
    return lambda chunk: decompressor.decompress(chunk, _MAX_OUTPUT_BYTES), zstd.ZstdError


_DECOMPRESSORS = {
    "gzip": _open_zlib,
    "x-gzip": _open_zlib,
    "deflate": _open_zlib,
    "br": _open_brotli,
    "zstd": _open_zstd,
}
