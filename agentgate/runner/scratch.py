"""Temporary folders that a later run removes if their owner was killed before it could."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "agentgate-scratch-"
_LOCK = ".lock"


@contextmanager
def make_scratch_folder() -> Iterator[Path]:
    """Yield a new folder, which is removed afterwards. Raises `OSError`."""
    for abandoned in claim_abandoned_folders(_PREFIX):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        with lock_folder(folder):
            yield folder


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Mark a new temporary folder as in use, for as long as the block and this process last."""
    # The file gets its name only once it is locked, so no other run can take the folder for abandoned.
    unnamed = folder / f"{_LOCK}.new"
    with unnamed.open("wb") as lock:
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            unnamed.replace(folder / _LOCK)
        yield


def claim_abandoned_folders(prefix: str) -> Iterator[Path]:
    """Yield this user's locked folders whose owner is gone. Each is locked until the next is asked for."""
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    yield folder.resolve()
