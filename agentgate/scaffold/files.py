"""Creates the files of a new project without overwriting any, and adds patterns to its .gitignore."""

import codecs
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from agentgate.errors import Place, UsageError


def find_free_path(path: Path, text: str) -> Path:
    """Return `path`, or the first of `name_2`, `name_3` and so on, that is unused or already holds `text`."""
    candidate = path
    number = 1
    while os.path.lexists(candidate):
        if candidate.is_file() and candidate.read_bytes() == text.encode():
            break
        number += 1
        candidate = path.with_stem(f"{path.stem}_{number}")
    return candidate


def create_files(files: Mapping[Path, str]) -> list[Path]:
    """Write the files that do not exist yet, and return their paths.

    If one cannot be written, the files and folders made before it are removed and `UsageError` is raised.
    """
    created: list[Path] = []
    new_folders: list[Path] = []
    try:
        for path, text in files.items():
            if not os.path.lexists(path):
                new_folders += [folder for folder in reversed(path.parents) if not os.path.lexists(folder)]
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8", newline="") as file:
                    created.append(path)
                    file.write(text)
    except BaseException as error:
        for created_path in created:
            created_path.unlink()
        for folder in reversed(new_folders):
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError):
            raise _build_write_error(path, error) from None
        raise
    return created


def add_to_gitignore(gitignore: Path, patterns: Iterable[str]) -> list[str]:
    """Append the patterns that the file lacks, with its own line endings, and return them."""
    try:
        content = gitignore.read_bytes() if gitignore.exists() else b""
        # Git reads neither a symbolic link nor UTF-16. The state folder also ignores itself.
        if gitignore.is_symlink() or b"\0" in content:
            return []
        present = {line.strip().strip(b"/") for line in content.removeprefix(codecs.BOM_UTF8).splitlines()}
        missing = [pattern for pattern in patterns if pattern.strip("/").encode() not in present]
        if missing:
            newline = b"\r\n" if b"\r\n" in content else b"\n"
            addition = b"".join(pattern.encode() + newline for pattern in missing)
            if content and not content.endswith(b"\n"):
                addition = newline + addition
            with gitignore.open("ab") as file:
                file.write(addition)
    except OSError as error:
        raise _build_write_error(gitignore, error) from None
    return missing


def _build_write_error(path: Path, error: OSError) -> UsageError:
    cause = error.strerror
    if isinstance(error, FileExistsError | NotADirectoryError):
        cause = "a file stands where its folder would be"
    return UsageError(
        f"cannot write it: {cause}",
        place=Place(os.path.relpath(path)),
        hint="Mend that, and run `init` again.",
    )
