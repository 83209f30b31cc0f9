"""The audit log as a folder on disk, and the functions that append runs and traces to a project's log.

The folder holds the volumes and `head.json`. The head names the last entry, so that a truncated log shows.
"""

import fcntl
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.audit import chain
from agentgate.audit.chain import EMPTY_HEAD, EntryBody, IntegrityError, LogTail, VerifiedLog, VolumeLines
from agentgate.audit.entries import build_run_entries, build_trace_entries
from agentgate.audit.excerpt import (
    AUDIT_FOLDER,
    HEAD_FILE,
    LogExcerpt,
    decode_head,
    encode_head,
    volume_contains_run,
)
from agentgate.config.policy import build_policy
from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place
from agentgate.logs import get_logger
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import Run
from agentgate.records.trace import Trace
from agentgate.records.verdict import Decision
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder

logger = get_logger(__name__)

MAX_VOLUME_BYTES = 4 * limits.MB
"""A volume of this size is full. Each append replaces the newest volume, so that a kill leaves it intact."""


def log_decision(decision: Decision, state: StateFolder) -> str:
    """Append a run that has contracts to the project's log. Return a warning to show, or an empty string."""
    if not decision.run.policy.contracts:
        return ""
    return _append_or_warn(build_run_entries(decision), state)


def log_trace(trace: Trace, project: Project) -> str:
    """Append a trace that a contract applied to. Return a warning to show, or an empty string."""
    if not trace.trial.contracts:
        return ""
    entries = build_trace_entries(trace, build_policy(project.config))
    return _append_or_warn(entries, StateFolder(project.file))


def _append_or_warn(entries: Sequence[EntryBody], state: StateFolder) -> str:
    log = AuditLog(state.folder / AUDIT_FOLDER)
    try:
        state.prepare()
        damage = log.append(entries)
    except (AgentgateError, OSError) as error:
        return f"this run is not in the audit log: {error}"
    if not damage:
        return ""
    return (
        f"the audit log in {log.path} is damaged ({damage})."
        " It is left as it is, and goes on in a new volume that records the damage."
    )


def stream_volume(path: Path) -> VolumeLines:
    """Return a volume's name and its lines, which are read only as they are needed."""

    def read_lines() -> Iterator[bytes]:
        with path.open("rb") as file:
            while line := file.readline(limits.MAX_FILE_BYTES):
                yield line

    return str(path), read_lines()


class AuditLog:
    """An audit log in a folder. A lock lets several processes append to it and read it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def volumes(self) -> dict[int, Path]:
        """Return the paths of the volumes by number, in order."""
        paths = {}
        for path in sorted(self.path.glob("audit-*")):
            if match := chain.VOLUME_NAME.fullmatch(path.name):
                paths[int(match[1])] = path
        return dict(sorted(paths.items()))

    def read_head(self) -> AuditLogHead:
        """Raises `IntegrityError` if the head is damaged, or is missing from a log that has volumes."""
        path = self.path / HEAD_FILE
        if path.exists():
            return decode_head(path.read_bytes(), str(path))
        if self.volumes():
            message = "it is missing, so entries may have been cut off the end"
            raise IntegrityError(message, place=Place(str(path)))
        return EMPTY_HEAD

    def find_volume_end(self, number: int) -> AuditLogHead | None:
        """Return the entry that a volume must end with, according to the next volume or the log's head.

        Return None if neither is here.
        """
        if next_volume := self.volumes().get(number + 1):
            return chain.read_preceding_head(stream_volume(next_volume))
        if not (self.path / HEAD_FILE).exists():
            return None
        head = self.read_head()
        return head if head.volume == number else None

    def append(self, bodies: Sequence[EntryBody]) -> str:
        """Append entries, all of them or none. Return any damage that was found, or an empty string.

        A damaged volume is never repaired. The entries then start a new volume that records the damage.
        """
        self.path.mkdir(exist_ok=True)
        with self._locked():
            # A process that was killed while it wrote may have left a temporary file.
            for temporary in self.path.glob(".*.tmp"):
                temporary.unlink()
            tail = self._read_tail()
            if not tail.head.volume and not tail.damage:
                # A volume without a head counts as damage, so a new log gets an empty head first.
                write_file(self.path / HEAD_FILE, encode_head(tail.head))
            # The volume is written first. A log that is ahead of its head is intact, and one behind is not.
            new_tail = tail.extended(bodies)
            write_file(self.path / chain.volume_name(new_tail.head.volume), new_tail.volume)
            write_file(self.path / HEAD_FILE, encode_head(new_tail.head))
        logger.debug("The audit log in %s now ends at entry %d", self.path, new_tail.head.entries)
        return tail.damage

    def verify(self, *, whole: bool, reaching: AuditLogHead | None = None) -> VerifiedLog:
        """Verify all volumes. With `whole` the log must start at entry 1.

        Raises `IntegrityError`, also if the chain does not pass through `reaching`.
        """
        with self._locked():
            heads = [self.read_head()]
            if reaching:
                heads.append(reaching)
            return chain.verify_chain(map(stream_volume, self.volumes().values()), *heads, whole=whole)

    def excerpt(self, run: Run, *, everything: bool = False) -> LogExcerpt:
        """Return the verified volume that contains the run, or else the newest, or with `everything` all.

        Raises `IntegrityError`.
        """
        if not self.path.is_dir():
            return LogExcerpt()
        with self._locked():
            paths = self.volumes()
            numbers = list(paths)
            if paths and not everything:
                numbers = [_find_volume_for(run, paths)]
            volumes = {number: paths[number].read_bytes() for number in numbers}
            last = max(numbers, default=0)
            head = self.find_volume_end(last) or self.read_head()
        lines = ((str(paths[number]), io.BytesIO(data)) for number, data in volumes.items())
        verified = chain.verify_chain(lines, head)
        if not volumes:
            return LogExcerpt()
        return LogExcerpt(verified.build_head(last, volumes[last]), volumes)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The lock is on the folder itself, so that a reader needs no permission to write.
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _read_tail(self) -> LogTail:
        volumes = self.volumes()
        newest = max(volumes, default=0)
        head = EMPTY_HEAD
        try:
            head = self.read_head()
            if not newest and not head.entries:
                return LogTail()
            data = volumes[newest].read_bytes() if newest else b""
            tail = chain.verify_tail(data, newest, head)
        except IntegrityError as error:
            return LogTail(replace(head, volume=max(newest, head.volume)), damage=error.summary)
        if len(tail.volume) >= MAX_VOLUME_BYTES:
            return LogTail(tail.head)
        return tail


def _find_volume_for(run: Run, paths: Mapping[int, Path]) -> int:
    """Return the number of the newest volume that contains the run, or else of the newest volume."""
    for number in sorted(paths, reverse=True):
        if volume_contains_run(paths[number].read_bytes(), run):
            return number
    return max(paths)
