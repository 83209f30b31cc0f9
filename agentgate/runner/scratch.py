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
    _remove_abandoned_folders()
    with tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        # The file gets its name only once it is locked, so no other run can take the folder for abandoned.
        unnamed = folder / f"{_LOCK}.new"
        with unnamed.open("wb") as lock:
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
                unnamed.replace(folder / _LOCK)
            yield folder


def _remove_abandoned_folders() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _LOCK).open("rb") as lock:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
