"""The audit log in a project's state folder: volumes, and a head that says how far they must reach."""

import fcntl
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.audit import chain
from agentgate.audit.chain import EntryBody, IntegrityError, LogTail, VerifiedLog
from agentgate.audit.entries import build_run_entries, entries_of_trace
from agentgate.audit.excerpt import AUDIT_FOLDER, HEAD_FILE, LogExcerpt, decode_head, encode_head, tells_of
from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place
from agentgate.records.policy import Policy
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import Run
from agentgate.records.trace import Trace
from agentgate.records.verdict import Decision
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder

MAX_VOLUME_BYTES = 4 * limits.MB
"""Past this a volume is full. Each append writes the newest one anew, so that a kill leaves it whole."""
KEPT_AS_IT_IS = "It is left as it is, and goes on in a new volume that records the damage."


def log_decision(decision: Decision, state: StateFolder) -> str:
    """Append a run that has just been judged or measured. Returns a warning to show, or nothing."""
    return _append(build_run_entries(decision), state) if decision.run.policy.contracts else ""


def log_trace(trace: Trace, project: Project) -> str:
    """As `record`, for one traced call."""
    entries = entries_of_trace(trace, Policy.of(project.config))
    return _append(entries, StateFolder(project.file)) if trace.trial.contracts else ""


def _append(entries: Sequence[EntryBody], state: StateFolder) -> str:
    log = AuditLog.of(state)
    try:
        state.prepare()
        damage = log.append(entries)
    except (AgentgateError, OSError) as error:
        return f"this run is not in the audit log: {error}"
    return damage and f"the audit log in {log.path} is damaged ({damage}). {KEPT_AS_IT_IS}"


def lines_of(path: Path) -> chain.Volume:
    def lines() -> Iterator[bytes]:
        with path.open("rb") as file:
            yield from iter(lambda: file.readline(limits.MAX_FILE_BYTES), b"")

    return str(path), lines()


class AuditLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, state: StateFolder) -> "AuditLog":
        return cls(state.folder / AUDIT_FOLDER)

    def volumes(self) -> dict[int, Path]:
        named = ((chain.VOLUME_NAME.fullmatch(path.name), path) for path in self.path.glob("audit-*"))
        return dict(sorted((int(found[1]), path) for found, path in named if found))

    def head(self) -> AuditLogHead:
        path = self.path / HEAD_FILE
        if path.exists():
            return decode_head(path.read_bytes(), str(path))
        if self.volumes():
            raise IntegrityError(
                "it is missing, so entries may have been cut off the end", place=Place(str(path))
            )
        return chain.EMPTY

    def end_of(self, number: int) -> AuditLogHead | None:
        """How far a volume must reach, by the next one or the head. None if neither is here."""
        if following := self.volumes().get(number + 1):
            return chain.head_before(lines_of(following))
        head = self.head() if (self.path / HEAD_FILE).exists() else None
        return head if head and head.volume == number else None

    def append(self, bodies: Sequence[EntryBody]) -> str:
        """Returns what was found wrong with the log, which is never mended."""
        self.path.mkdir(exist_ok=True)
        with self._locked():
            for draft in self.path.glob(".*.tmp"):
                draft.unlink()  # Of a run that was killed.
            tail = self._tail()
            if not tail.head.volume and not tail.damage:
                write_file(self.path / HEAD_FILE, encode_head(tail.head))
            # The head comes second: a log that is ahead of it is whole, and one behind it is not.
            longer = tail.extended(bodies)
            write_file(self.path / chain.volume_name(longer.head.volume), longer.volume)
            write_file(self.path / HEAD_FILE, encode_head(longer.head))
        return tail.damage

    def check(self, *, whole: bool, reaching: AuditLogHead | None = None) -> VerifiedLog:
        """Raises `Damaged`, also if the log does not lead through `reaching`."""
        with self._locked():
            heads = [self.head(), *filter(None, [reaching])]
            return chain.verify_chain(map(lines_of, self.volumes().values()), *heads, whole=whole)

    def excerpt(self, run: Run, *, everything: bool = False) -> LogExcerpt:
        """The volume that tells of `run`, or else the newest. Raises `Damaged`."""
        if not self.path.is_dir():
            return LogExcerpt()
        with self._locked():
            paths = self.volumes()
            numbers, newest = list(paths), max(paths, default=0)
            if paths and not everything:
                numbers = [next((n for n in numbers[::-1] if tells_of(run, paths[n].read_bytes())), newest)]
            volumes = {number: paths[number].read_bytes() for number in numbers}
            head = self.end_of(max(numbers, default=0)) or self.head()
        named = ((str(paths[number]), io.BytesIO(data)) for number, data in volumes.items())
        seen = chain.verify_chain(named, head)
        return LogExcerpt(seen.head(numbers[-1], volumes[numbers[-1]]), volumes) if volumes else LogExcerpt()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # The folder itself is locked, so that a reader needs no right to write.
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _tail(self) -> LogTail:
        volumes, head = self.volumes(), chain.EMPTY
        newest = max(volumes, default=0)
        try:
            head = self.head()
            if not (newest or head.entries):
                return LogTail()
            tail = chain.tail_of(volumes[newest].read_bytes() if newest else b"", newest, head)
        except IntegrityError as found:
            return LogTail(replace(head, volume=max(newest, head.volume)), damage=found.summary)
        return tail if len(tail.volume) < MAX_VOLUME_BYTES else LogTail(tail.head)
