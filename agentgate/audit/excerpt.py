"""A part of an audit log that is copied into a bundle or a CI artifact, and the format of `head.json`."""

import re
from dataclasses import asdict, field

from pydantic_core import from_json, to_json

from agentgate.audit import chain
from agentgate.audit.chain import EMPTY_HEAD, IntegrityError, LogTail
from agentgate.errors import Place, reject_newer_version
from agentgate.record import record
from agentgate.records.provenance import AuditLogHead
from agentgate.records.run import Run

AUDIT_FOLDER = "audit"
HEAD_FILE = "head.json"
_HEAD_FORMAT = "agentgate-audit-head"


@record
class LogExcerpt:
    """Consecutive volumes of an audit log, by number, and the head that the last of them reaches."""

    head: AuditLogHead = EMPTY_HEAD
    volumes: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def from_tails(cls, *tails: LogTail) -> "LogExcerpt":
        return cls(tails[-1].head, {tail.head.volume: tail.volume for tail in tails if tail.volume})

    def contains_run(self, run: Run) -> bool:
        return any(volume_contains_run(volume, run) for volume in self.volumes.values())

    def find_verdict(self, run: Run) -> str:
        """Return the last verdict that was logged for the run, or an empty string if there is none."""
        pattern = re.compile(re.escape(_run_entry_marker(run)) + rb'.*?"verdict":"(\w+)"')
        verdicts = [verdict for volume in self.volumes.values() for verdict in pattern.findall(volume)]
        return verdicts[-1].decode() if verdicts else ""

    def files(self) -> dict[str, bytes]:
        """Return the volumes and the head by their paths in an archive. An empty excerpt has no files."""
        if not self.volumes:
            return {}
        files = {f"{AUDIT_FOLDER}/{chain.volume_name(number)}": data for number, data in self.volumes.items()}
        files[f"{AUDIT_FOLDER}/{HEAD_FILE}"] = encode_head(self.head)
        return files


def volume_contains_run(volume: bytes, run: Run) -> bool:
    return _run_entry_marker(run) in volume


def _run_entry_marker(run: Run) -> bytes:
    """Return the bytes that identify a run's entry, so that a volume can be searched without parsing it."""
    return b',"type":"run","run":%s,' % to_json(run.id)


def encode_head(head: AuditLogHead) -> bytes:
    return to_json({"format": _HEAD_FORMAT, "version": chain.VERSION, **asdict(head)}) + b"\n"


def decode_head(data: bytes, name: str) -> AuditLogHead:
    """Parse a `head.json` file. Raises `IntegrityError`."""
    try:
        document = dict(from_json(data.decode("utf-8-sig")))
        reject_newer_version(document.get("version"), chain.VERSION, Place(name))
        return AuditLogHead(
            entries=int(document["entries"]),
            hash=str(document["hash"]),
            volume=int(document["volume"]),
            size=int(document["size"]),
            sha256=str(document["sha256"]),
        )
    except (ValueError, TypeError, KeyError, OverflowError):
        raise IntegrityError("it is not the head of an audit log", place=Place(name)) from None
