"""Runs at the start of a Python process, and logs the path of each file that it imports, reads or runs.

Paths are appended to the file that AGENTGATE_LOADS names, each ended by a null byte. A module that is not
found is logged as `NAME:PATH`, with the file that imports it. This runs in the user's interpreter (3.8 or
later), and nothing that goes wrong here may reach the user's program.
"""

# This uses `os.path`, because pathlib is slow to import.
# ruff: noqa: PTH100, PTH118, PTH119, PTH120

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_NOT_ONLY_READING = os.O_WRONLY | os.O_RDWR
_logged: set[str] = set()


def log_path(log: str, name: Any) -> None:
    if not isinstance(name, (str, bytes, os.PathLike)):
        return
    path = os.path.abspath(os.fsdecode(name))
    folder, file = os.path.split(path)
    if os.path.basename(folder) == "__pycache__":
        # A module whose bytecode is cached is imported without opening its source.
        path = os.path.join(os.path.dirname(folder), file.partition(".")[0] + ".py")
    if not path.startswith(_STANDARD_LIBRARY) or "-packages" in path:
        log_entry(log, path)


def log_entry(log: str, entry: str) -> None:
    if entry in _logged:
        return
    _logged.add(entry)
    # The file is opened each time, because a program may close descriptors that it does not know.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, os.fsencode(entry) + b"\0")
    finally:
        os.close(descriptor)


class MissingModuleLogger:
    """An import finder that is asked after the others, and finds nothing."""

    def __init__(self, log: str) -> None:
        self._log = log

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        try:
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            if path is not None or any(finder.find_spec(name, None) for finder in later):
                return
            frame: Any = sys._getframe(1)
            while frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
                frame = frame.f_back
            if not frame.f_code.co_filename.startswith("<frozen"):
                log_entry(self._log, f"{name}:{os.path.abspath(frame.f_code.co_filename)}")
        except Exception:
            pass


def install(log: str) -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        try:
            is_read = event == "open" and not arguments[2] & _NOT_ONLY_READING
            if is_read or event in ("sqlite3.connect", "os.listdir", "os.scandir"):
                log_path(log, arguments[0])
            elif event == "import":
                log_path(log, arguments[1])  # Only a compiled extension has its path here.
            elif event == "subprocess.Popen":
                for word in arguments[1]:
                    log_path(log, word)
        except Exception:
            pass

    log_path(log, sys.executable)
    sys.addaudithook(on_event)
    sys.meta_path.append(MissingModuleLogger(log))


def run_next_sitecustomize() -> None:
    """The interpreter may have another module of this name, which this one must not displace."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    ours = sys.modules.pop(__name__, None)
    try:
        __import__(__name__)
    except ImportError:
        pass
    finally:
        if ours:
            sys.modules.setdefault(__name__, ours)


try:
    if os.environ.get("AGENTGATE_LOADS") and not hasattr(sys, "_agentgate_loads"):
        sys._agentgate_loads = True  # type: ignore[attr-defined]
        install(os.environ["AGENTGATE_LOADS"])
finally:
    if __name__ == "sitecustomize":
        run_next_sitecustomize()
