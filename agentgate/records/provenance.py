"""Where a run came from: the files that it read, the machine that ran it, and its place in the audit log."""

from dataclasses import field
from typing import Literal

from agentgate.record import record

FileRole = Literal["config", "cases", "check", "agent"]
"""A `check` file is a golden file or a schema. An `agent` file is a prompt, tools, answers or attachments."""


@record
class LoadedFile:
    """A file that was read while a project was loaded, with its content. It is not stored."""

    path: str
    role: FileRole
    data: bytes = field(repr=False)


@record
class InputFile:
    """What a run stores about a file that it read."""

    path: str
    """The path from the config's folder, with forward slashes."""
    role: FileRole
    sha256: str
    secrets: tuple[tuple[int, int], ...] = ()
    """The spans of its text that hold secrets. Whoever exports the file later may not know those secrets."""


@record
class RunEnvironment:
    """The machine and the CI job in which a run was made."""

    python: str
    system: str
    machine: str
    container: bool = False
    ci: dict[str, str] = field(default_factory=dict)
    """The environment variables that identify the CI job, if there is one."""
    uncommitted: bool = False
    """Whether the code on disk differed from the run's commit."""


@record
class AuditLogHead:
    """The position and hash of an audit log's last entry. Stored elsewhere, it reveals a truncated log."""

    entries: int
    hash: str
    volume: int
    size: int
    sha256: str
    """The hash of the first `size` bytes of the newest volume."""


@record
class EmbeddedAuditLog:
    """The audit log as one baseline passes it on to the next."""

    head: AuditLogHead
    packed: str = field(default="", repr=False)
    """The newest volume, gzipped and then base64-encoded. It is empty once that volume is full."""
