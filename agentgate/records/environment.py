"""A case's environment: what each of its trials starts from, and what is read when the agent has finished."""

import re
import shlex
from collections.abc import Mapping
from enum import Enum, auto

from agentgate.canonical import Json
from agentgate.record import record

TRIAL_VARIABLE = "AGENTGATE_TRIAL"
WORKSPACE_VARIABLE = "AGENTGATE_WORKSPACE"
PROJECT_VARIABLE = "AGENTGATE_PROJECT"
_IN_PROJECT = re.compile(rf"""\$\{{?{PROJECT_VARIABLE}\}}?["']?/["']?([\w./-]+)""")
# What is installed in these differs from machine to machine.
_PACKAGE_FOLDERS = frozenset({".venv", "venv", "node_modules"})


def list_project_paths(line: str) -> list[str]:
    """Return the paths by which a shell line, which runs in a workspace, names the project's own files."""
    return [path for path in _IN_PROJECT.findall(line) if _PACKAGE_FOLDERS.isdisjoint(path.split("/"))]


def to_shell_line(command: tuple[str, ...]) -> str:
    """Return a `Command` as the user wrote it or, if that was a list, as a line that does the same."""
    return command[-1] if command[:-1] == ("/bin/sh", "-c") else shlex.join(command)


@record
class EnvironmentStep:
    """An environment's `setup`, `state` or `teardown`. It has either a shell line or a Python function."""

    line: str = ""
    function: str = ""


@record
class WorkspaceCommand:
    """The command of a `succeeds` check."""

    line: str
    timeout: float
    pass_env: tuple[str, ...]


@record
class CaseEnvironment:
    """The environment that applies to a case. Its paths are relative to the config's folder."""

    digest: str
    """Covers the steps, and the content of the fixtures and scripts."""
    files: str | None
    setup: EnvironmentStep | None
    state: EnvironmentStep | None
    teardown: EnvironmentStep | None
    timeout: float
    checked_files: tuple[str, ...] = ()
    """The files of the workspace that the case's checks and contracts read."""
    commands: tuple[WorkspaceCommand, ...] = ()


class UnreadFile(Enum):
    """Why a file that a check names was not read."""

    MISSING = auto()
    OUTSIDE = auto()
    TOO_LARGE = auto()


@record
class CommandResult:
    """How a `succeeds` command ended. `problem` is empty if it exited with 0."""

    problem: str
    log: str


@record
class EndState:
    """What the agent left behind in one trial, before any masking."""

    workspace: str
    state: Json
    files: Mapping[str, str | UnreadFile]
    commands: Mapping[WorkspaceCommand, CommandResult]
