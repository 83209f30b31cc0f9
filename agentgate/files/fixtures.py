"""Lists, digests and copies the fixtures of an environment: a folder's tree, or a single file."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from agentgate import canonical, limits

# Programs leave these behind, so they differ between two checkouts of one commit.
_IGNORED_NAMES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"})


def digest_fixtures(source: Path) -> str:
    """Return a digest of all that git would keep of the fixtures. Raises `OSError` and `ValueError`."""
    entries: list[list[str]] = []
    size = 0
    root = source.resolve()
    for path, name in _walk(source):
        status = path.lstat()
        size += status.st_size
        if size > limits.MAX_FIXTURE_BYTES or len(entries) >= limits.MAX_FIXTURE_FILES:
            megabytes = limits.MAX_FIXTURE_BYTES // limits.MB
            raise ValueError(f"it holds more than {limits.MAX_FIXTURE_FILES:,} files or {megabytes} MB")
        if stat.S_ISLNK(status.st_mode):
            target = path.readlink()
            climbs_out = Path(os.path.normpath(Path(name).parent / target)).parts[:1] == ("..",)
            if target.is_absolute() or climbs_out or not Path(os.path.realpath(path)).is_relative_to(root):
                raise ValueError(f"the link `{name}` leads out of it, to something that trials would share")
            entries.append([ascii(name), "link", ascii(str(target))])
        elif stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
            entries.append([ascii(name), "program" if status.st_mode & stat.S_IXUSR else "file", content])
        elif not stat.S_ISDIR(status.st_mode):
            raise ValueError(f"`{name}` is not a file, a folder or a link")
    return canonical.digest(entries)


def copy_fixtures(source: Path, workspace: Path) -> None:
    """Copy the fixtures into an empty folder, where their owner may write to them. Raises `OSError`."""
    for path, name in _walk(source):
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            (workspace / name).mkdir()
        else:
            shutil.copyfile(path, workspace / name, follow_symlinks=False)
        if stat.S_ISREG(mode):
            (workspace / name).chmod(stat.S_IMODE(mode) | stat.S_IWUSR)


def _walk(source: Path) -> Iterator[tuple[Path, str]]:
    """Yield each entry with its name in a workspace, a folder before its content, in a fixed order."""
    if not source.is_dir():
        yield source.resolve(), source.name
        return
    folders = [source]
    for folder in folders:
        for path in sorted(folder.iterdir()):
            if path.name not in _IGNORED_NAMES:
                yield path, path.relative_to(source).as_posix()
                if path.is_dir() and not path.is_symlink():
                    folders.append(path)
