"""What git knows about the checkout that a run measures."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from agentgate.records.run import SourceRevision

NEW_CODE = re.compile(r"(?!(?:.*/)?(?:node_modules|\.?venv)/).*\.(?:py|[mc]?[jt]s|sh|rb|go)")
"""Of the files that are not yet added, only programs count: the others may be a command's own output."""
_MADE_ANEW = re.compile(
    r"(?:^|/)(?:\.agentgate|__pycache__|\.?venv|node_modules|\.\w*cache|[^/]*\.egg-info|\.idea|\.vscode)/|\.DS_Store$"
)


def run_git(folder: Path, environment: Mapping[str, str], *arguments: str) -> str | None:
    """What a quick, local git command prints; None if it fails or there is no git."""
    printed = run_git_bytes(folder, environment, *arguments)
    return None if printed is None else printed.decode(errors="replace").rstrip("\n")


def run_git_bytes(folder: Path, environment: Mapping[str, str], *arguments: str) -> bytes | None:
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            # Without this even `status` rewrites the index, and in a container does so as root.
            env={**environment, "GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            # Ctrl-C goes to the whole group, and a git that it ended would read as "there is no git".
            start_new_session=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout


def current_source(folder: Path, environment: Mapping[str, str]) -> SourceRevision:
    found = run_git(folder, environment, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")
    commit, _, branch = (found or "").partition("\n")
    return SourceRevision(commit, "" if branch == "HEAD" else branch)


def has_uncommitted_changes(folder: Path, environment: Mapping[str, str]) -> bool:
    listed = run_git(folder, environment, "status", "--porcelain", "-uall", "--no-renames", "-z") or ""
    return any(entry[:2] != "??" or NEW_CODE.fullmatch(entry[3:]) for entry in listed.split("\0") if entry)


def ignored_input_files(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """Ignored files that an agent might read: not packages and caches, which the base makes anew."""
    listed = run_git(folder, environment, "status", "--porcelain", "--ignored", "--no-renames", "-z") or ""
    paths = [entry[3:] for entry in listed.split("\0") if entry.startswith("!!")]
    return [path for path in paths if not _MADE_ANEW.search(path)]


def files_outside_git(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """Files that a fresh checkout of the same commit would lack or have otherwise."""
    listed = run_git(folder, environment, "status", "--porcelain", "--ignored", "--no-renames", "-z") or ""
    paths = [entry[3:] for entry in listed.split("\0") if entry]
    return [path for path in paths if {".agentgate", "__pycache__"}.isdisjoint(path.split("/"))]
