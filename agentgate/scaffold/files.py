"""Adding files to a project without changing any that it has."""

import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from agentgate.errors import Place, UsageError


def find_free_path(path: Path, text: str) -> Path:
    """`path`, or a name like it if something else is there."""
    names = (path.with_stem(f"{path.stem}_{number}") for number in itertools.count(2))
    return next(
        name
        for name in itertools.chain([path], names)
        if not os.path.lexists(name) or (name.is_file() and name.read_bytes() == text.encode())
    )


def create_files(files: Mapping[Path, str]) -> list[Path]:
    """Write those that are not there yet: all of them, or none."""
    made: list[Path] = []
    try:
        for path, text in files.items():
            if not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="") as file:
                    made.append(path)
                    file.write(text)
    except BaseException as error:
        for written in made:
            written.unlink()
        if isinstance(error, OSError):
            raise _unwritable(path, error) from None
        raise
    return made


def add_to_gitignore(file: Path, patterns: Iterable[str]) -> list[str]:
    """Append the patterns that a .gitignore lacks, in its own line endings."""
    try:
        old = file.read_bytes() if file.exists() else b""
        present = {line.strip().strip(b"/") for line in old.removeprefix(b"\xef\xbb\xbf").splitlines()}
        # Git reads neither a link nor UTF-16, and the state folder also ignores itself.
        usable = not file.is_symlink() and b"\0" not in old
        lacking = [pattern for pattern in patterns if usable and pattern.strip("/").encode() not in present]
        if lacking:
            end = b"\r\n" if b"\r\n" in old else b"\n"
            start = end if old and not old.endswith(b"\n") else b""
            with file.open("ab") as appended:
                appended.write(start + b"".join(pattern.encode() + end for pattern in lacking))
    except OSError as error:
        raise _unwritable(file, error) from None
    return lacking


def _unwritable(path: Path, error: OSError) -> UsageError:
    blocked = isinstance(error, FileExistsError | NotADirectoryError)
    cause = "a file stands where its folder would be" if blocked else error.strerror
    return UsageError(
        f"cannot write it: {cause}",
        place=Place(os.path.relpath(path)),
        hint="Mend that, and run `init` again.",
    )
