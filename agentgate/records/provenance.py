"""Where a run came from: the files that it read, the machine that ran it, and its place in the audit log."""

from dataclasses import field
from typing import Literal

from agentgate.record import record

FileRole = Literal["config", "cases", "check", "agent"]
"""`check` is a golden file or a schema; `agent` is a prompt, a list of tools, or recorded answers."""


@record
class LoadedFile:
    path: str
    role: FileRole
    data: bytes = field(repr=False)


@record
class InputFile:
    path: str
    """From the config's folder, with forward slashes."""
    role: FileRole
    sha256: str
    secrets: tuple[tuple[int, int], ...] = ()
    """Where its text holds a secret that the run knew, and that whoever exports it later may not."""


@record
class RunEnvironment:
    python: str
    system: str
    machine: str
    container: bool = False
    ci: dict[str, str] = field(default_factory=dict)
    """The variables that name the job, where there is one."""
    uncommitted: bool = False
    """The code on disk was not just that of the run's commit."""


@record
class AuditLogHead:
    """How far an audit log has come. Kept apart from the log, it shows a cut-off tail."""

    entries: int
    hash: str
    volume: int
    size: int
    sha256: str
    """Of the newest volume's `size` bytes."""


@record
class EmbeddedAuditLog:
    head: AuditLogHead
    packed: str = field(default="", repr=False)
    """The newest volume, as base64 of gzip. Empty once that is full."""
