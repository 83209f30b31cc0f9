"""Asking git about the checkout that a run measures: its commit, and the files that differ from it."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from agentgate.errors import AgentgateError
from agentgate.records.run import SourceRevision

SOURCE_FILE = re.compile(r"(?!(?:.*/)?(?:node_modules|\.?venv)/).*\.(?:py|[mc]?[jt]s|sh|rb|go)")
"""Of the files that git does not track yet, only these count. Others may be a command's own output."""

REGENERATED = re.compile(
    r"(?:^|/)(?:\.agentgate|\.git|__pycache__|\.?venv|node_modules|\.(?:pytest|mypy|ruff)_cache|[^/]*\.egg-info"
    r"|\.idea|\.vscode)/|(?:\.DS_Store|\.log|\.swp|nohup\.out)$"
)
"""Installed packages, logs, and what tools leave behind. None of them is taken for an input of the agent."""

_UNTRACKED = "??"
_IGNORED = "!!"


class GitFailed(AgentgateError):
    """Git did not answer, which must not be read as an empty list."""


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


def list_git_paths(folder: Path, environment: Mapping[str, str], command: str, *arguments: str) -> list[str]:
    """Return the entries that a git command such as `ls-files` lists. Raises `GitFailed`."""
    output = run_git_bytes(folder, environment, command, "-z", *arguments)
    if output is None:
        raise GitFailed(f"`git {command}` failed")
    return [os.fsdecode(entry) for entry in output.split(b"\0") if entry]


def current_source(folder: Path, environment: Mapping[str, str]) -> SourceRevision:
    """Return the checked-out commit and branch. Each is empty where there is none."""
    output = run_git(folder, environment, "rev-parse", "HEAD", "--abbrev-ref", "HEAD") or ""
    commit, _, branch = output.partition("\n")
    return SourceRevision(commit, "" if branch == "HEAD" else branch)


def has_uncommitted_changes(folder: Path, environment: Mapping[str, str]) -> bool:
    """Return whether the code on disk differs from the commit, or may."""
    try:
        entries = _status(folder, environment, "-uall")
    except GitFailed:
        return True
    return any(code != _UNTRACKED or SOURCE_FILE.fullmatch(path) for code, path in entries)


def list_local_input_files(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """List the ignored files and the untracked data that an agent might read. Raises `GitFailed`.

    Packages and caches are left out, and so is untracked code, which is taken to be part of the change.
    """
    ignored = [path for code, path in _status(folder, environment, "--ignored") if code == _IGNORED]
    untracked = [path for code, path in _status(folder, environment, "-uall") if code == _UNTRACKED]
    data = [path for path in untracked if not SOURCE_FILE.fullmatch(path)]
    return [path for path in (*ignored, *data) if not REGENERATED.search(path)]


def files_outside_git(folder: Path, environment: Mapping[str, str]) -> list[str]:
    """List the files that a fresh checkout of the same commit would lack, or have with other content.

    Raises `GitFailed`.
    """
    entries = _status(folder, environment, "--ignored")
    return [path for _, path in entries if {".agentgate", "__pycache__"}.isdisjoint(path.split("/"))]


def _status(folder: Path, environment: Mapping[str, str], flag: str) -> list[tuple[str, str]]:
    """Return the two-letter code and the path of each entry of `git status`."""
    entries = list_git_paths(folder, environment, "status", "--porcelain", flag, "--no-renames")
    return [(entry[:2], entry[3:]) for entry in entries]
