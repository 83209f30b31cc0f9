"""The audit log in a project's state folder: volumes, and a head that says how far they must reach."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from pydantic_core import from_json, to_json

from agentgate import limits
from agentgate.errors import AgentgateError, Place
from agentgate.evidence import chain
from agentgate.evidence.chain import Body, Damaged, Tail
from agentgate.evidence.entries import entries_of
from agentgate.model.provenance import LogHead
from agentgate.model.verdict import Decision
from agentgate.store.runs import State, write_file

HEAD = "head.json"
VOLUME_BYTES = 4 * limits.MB
"""Past this a volume is full. Each append writes the newest one anew, so that a kill leaves it whole."""
KEPT_AS_IT_IS = "It is left as it is, and goes on in a new volume that records the damage."
_HEAD_FORMAT = "agentgate-audit-head"


def record(decision: Decision, state: State) -> str:
    """Append a run that has just been judged or measured. Returns a warning to show, or nothing."""
    if not decision.run.policy.contracts:
        return ""
    log = AuditFolder.of(state)
    try:
        state.prepare()
        damage = log.append(entries_of(decision))
    except (AgentgateError, OSError) as error:
        return f"this run is not in the audit log: {error}"
    return damage and f"the audit log in {log.path} is damaged ({damage}). {KEPT_AS_IT_IS}"


def encode_head(head: LogHead) -> bytes:
    return to_json({"format": _HEAD_FORMAT, "version": chain.VERSION, **asdict(head)}) + b"\n"


def decode_head(data: bytes, name: str) -> LogHead:
    try:
        document = dict(from_json(data))
        chain.refuse_newer(document, chain.VERSION, Place(name))
        return LogHead(**{key: type(usual)(document[key]) for key, usual in asdict(chain.EMPTY).items()})
    except (ValueError, TypeError, KeyError, OverflowError):
        raise Damaged("it is not the head of an audit log", place=Place(name)) from None


class AuditFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def of(cls, state: State) -> "AuditFolder":
        return cls(state.folder / "audit")

    def volumes(self) -> dict[int, Path]:
        named = ((chain.VOLUME_NAME.fullmatch(path.name), path) for path in self.path.glob("audit-*"))
        return dict(sorted((int(found[1]), path) for found, path in named if found))

    def head(self) -> LogHead:
        path = self.path / HEAD
        if path.exists():
            return decode_head(path.read_bytes(), str(path))
        if self.volumes():
            raise Damaged("it is missing, so entries may have been cut off the end", place=Place(str(path)))
        return chain.EMPTY

    def append(self, bodies: Sequence[Body]) -> str:
        """Returns what was found wrong with the log, which is never mended."""
        self.path.mkdir(exist_ok=True)
        with self.locked():
            tail = self._tail()
            if not tail.head.volume and not tail.damage:
                write_file(self.path / HEAD, encode_head(tail.head))
            # The head comes second: a log that is ahead of it is whole, and one behind it is not.
            longer = tail.extended(bodies)
            write_file(self.path / chain.volume_name(longer.head.volume), longer.volume)
            write_file(self.path / HEAD, encode_head(longer.head))
        return tail.damage

    @contextmanager
    def locked(self) -> Iterator[None]:
        # The folder itself is locked, so that a reader needs no right to write.
        folder = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _tail(self) -> Tail:
        volumes, head = self.volumes(), chain.EMPTY
        newest = max(volumes, default=0)
        try:
            head = self.head()
            if not (newest or head.entries):
                return Tail()
            tail = chain.tail_of(volumes[newest].read_bytes() if newest else b"", newest, head)
        except Damaged as found:
            where = f"{Path(found.place.file).name}: " if found.place else ""
            return Tail(replace(head, volume=max(newest, head.volume)), damage=where + found.message)
        return tail if len(tail.volume) < VOLUME_BYTES else Tail(tail.head)
