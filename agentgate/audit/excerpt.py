"""Part of an audit log as files: some volumes in a row, and the head that they reach."""

import re
from dataclasses import asdict, field

from pydantic_core import from_json, to_json

from agentgate.audit import chain
from agentgate.audit.chain import IntegrityError, LogTail
from agentgate.errors import Place, reject_newer_version
from agentgate.record import record
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import Run

AUDIT_FOLDER = "audit"
HEAD_FILE = "head.json"
_HEAD_FORMAT = "agentgate-audit-head"


@record
class LogExcerpt:
    head: AuditLogHead = chain.EMPTY
    volumes: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def from_tails(cls, *tails: LogTail) -> "LogExcerpt":
        return cls(tails[-1].head, {tail.head.volume: tail.volume for tail in tails if tail.volume})

    def holds(self, run: Run) -> bool:
        return any(tells_of(run, volume) for volume in self.volumes.values())

    def verdict_of(self, run: Run) -> str:
        """The last that was logged; nothing if none was."""
        pattern = re.compile(re.escape(_opening(run)) + rb'.*?"verdict":"(\w+)"')
        found = [verdict for volume in self.volumes.values() for verdict in pattern.findall(volume)]
        return found[-1].decode() if found else ""

    def files(self) -> dict[str, bytes]:
        named = {f"{AUDIT_FOLDER}/{chain.volume_name(number)}": data for number, data in self.volumes.items()}
        return named and named | {f"{AUDIT_FOLDER}/{HEAD_FILE}": encode_head(self.head)}


def tells_of(run: Run, volume: bytes) -> bool:
    return _opening(run) in volume


def _opening(run: Run) -> bytes:
    return b',"type":"run","run":%s,' % to_json(run.id)


def encode_head(head: AuditLogHead) -> bytes:
    return to_json({"format": _HEAD_FORMAT, "version": chain.VERSION, **asdict(head)}) + b"\n"


def decode_head(data: bytes, name: str) -> AuditLogHead:
    try:
        document = dict(from_json(data.decode("utf-8-sig")))
        reject_newer_version(document.get("version"), chain.VERSION, Place(name))
        return AuditLogHead(**{key: type(usual)(document[key]) for key, usual in asdict(chain.EMPTY).items()})
    except (ValueError, TypeError, KeyError, OverflowError):
        raise IntegrityError("it is not the head of an audit log", place=Place(name)) from None
