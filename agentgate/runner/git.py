"""Asking git about the checkout that a run measures: its commit, and the files that differ from it."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from agentgate.records.run import SourceRevision

SOURCE_FILE = re.compile(r"(?!(?:.*/)?(?:node_modules|\.?venv)/).*\.(?:py|[mc]?[jt]s|sh|rb|go)")
"""Of the files that git does not track yet, only these count. Others may be a command's own output."""

_REGENERATED = re.compile(
    r"(?:^|/)(?:\.agentgate|__pycache__|\.?venv|node_modules|\.\w*cache|[^/]*\.egg-info|\.idea|\.vscode)/|\.DS_Store$"
)
_UNTRACKED = "??"
_IGNORED = "!!"


def run_git(folder: Path, environment: Mapping[str, str], *arguments: str) -> str | None:
    """Return what a quick, local git command prints, or None if it fails or there is no git."""
    output = run_git_bytes(folder, environment, *arguments)
    if output is None:
        return None
    return output.decode(errors="replace").rstrip("\n")


def run_git_bytes(folder: Path, environment: Mapping[str, str], *arguments: str) -> bytes | None:
    try:
        process = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            # Without this even `status` rewrites the index, and in a container it does so as root.
            env={**environment, "GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            # Ctrl-C goes to the whole process group, and a git that it killed would read as "no git".
            start_new_session=True,
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return process.stdout


def current_source(folder: Path, environment: Mapping[str, str]) -> SourceRevision:
    """Return the checked-out commit and branch. Each is empty where there is none."""
    output = run_git(folder, environment, "rev-parse", "HEAD", "--abbrev-ref", "HEAD") or ""
    commit, _, branch = output.partition("\n")
    return SourceRevision(commit, "" if branch == "HEAD" else branch)


def has_uncommitted_changes(folder: Path, environment: Mapping[str, str]) -> bool:
    entries = _status(folder, environment, "-uall")
    return any(code != _UNTRACKED or SOURCE_FILE.fullmatch(path) for code, path in entries)


def ignored_input_files(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """List the ignored files that an agent might read. Packages and caches are left out."""
    entries = _status(folder, environment, "--ignored")
    return [path for code, path in entries if code == _IGNORED and not _REGENERATED.search(path)]


def files_outside_git(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """List the files that a fresh checkout of the same commit would lack, or have with other content."""
    entries = _status(folder, environment, "--ignored")
    return [path for _, path in entries if {".agentgate", "__pycache__"}.isdisjoint(path.split("/"))]


def _status(folder: Path, environment: Mapping[str, str], flag: str) -> list[tuple[str, str]]:
    """Return the two-letter code and the path of each entry of `git status`."""
    output = run_git(folder, environment, "status", "--porcelain", flag, "--no-renames", "-z") or ""
    return [(entry[:2], entry[3:]) for entry in output.split("\0") if entry]
