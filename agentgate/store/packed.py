"""A run's file, compressed: as the history keeps it, and a sixth of the memory on its way to disk."""

import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator

from agentgate.record import record

_STEP = 256 * 1024


@record
class Packed:
    digest: str
    """Of the file itself."""
    data: bytes

    @classmethod
    def of(cls, parts: Iterable[bytes]) -> "Packed":
        digest, packer, data = hashlib.sha256(), zlib.compressobj(1), io.BytesIO()
        for part in parts:
            digest.update(part)
            data.write(packer.compress(part))
        data.write(packer.flush())
        return cls(digest.hexdigest(), data.getvalue())

    def __iter__(self) -> Iterator[bytes]:
        """The file, a part at a time."""
        unpacker = zlib.decompressobj()
        for start in range(0, len(self.data), _STEP):
            yield unpacker.decompress(self.data[start : start + _STEP])
