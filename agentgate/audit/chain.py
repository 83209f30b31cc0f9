"""The audit log's format: numbered JSON lines, each of which holds the hash of the one before it.

A log is a row of volumes, so that adding to it never costs more than one volume's size.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from pydantic_core import from_json, to_json

from agentgate.canonical import Json, sha256
from agentgate.errors import Place, UsageError, reject_newer_version
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.provenance import AuditLogHead

FORMAT = "agentgate-audit"
VERSION = 1
EMPTY = AuditLogHead(0, "0" * 64, 0, 0, sha256(b""))
VOLUME_NAME = re.compile(r"audit-([0-9]{6,})\.jsonl")

_OPENING = re.compile(
    rb'\{"n":([0-9]{1,15}),"previous":"([0-9a-f]{64})","more":([0-9]{1,15}),"type":"(\w+)",'
)
_SEAL = len(b',"hash":""}') + 64

EntryBody = dict[str, Json]
"""An entry without its place in the chain. Its first key is `type`."""
Volume = tuple[str, Iterable[bytes]]
"""A name for messages, and lines."""


class IntegrityError(UsageError):
    """Evidence is not as it was written."""

    exit_code = 1

    @property
    def summary(self) -> str:
        """Without the folders of this machine."""
        return f"{PurePath(self.place.file).name}: {self.message}" if self.place else self.message


def volume_name(number: int) -> str:
    return f"audit-{number:06}.jsonl"


@record
class LogTail:
    """The end of a log."""

    head: AuditLogHead = EMPTY
    volume: bytes = b""
    """Empty when the next entry must begin a new volume."""
    damage: str = ""
    """What was found wrong with the log, for the next volume to record."""
    gap: str = ""
    """Why earlier entries may exist that the log does not lead back to."""

    def extended(self, bodies: Sequence[EntryBody]) -> "LogTail":
        number, entries, digest = self.head.volume, self.head.entries, self.head.hash
        if not self.volume:
            number += 1
            opening = {"type": "volume", "format": FORMAT, "version": VERSION, "volume": number}
            notes = {key: text for key, text in (("damage", self.damage), ("gap", self.gap)) if text}
            bodies = [opening | notes, *bodies]
        parts = [self.volume]
        for done, body in enumerate(bodies, 1):
            link = {"n": entries + done, "previous": digest, "more": len(bodies) - done}
            content = to_json(link | body, inf_nan_mode="strings")[:-1]
            digest = sha256(content)
            parts += [content, _seal(digest), b"\n"]
        volume = b"".join(parts)
        return LogTail(
            AuditLogHead(entries + len(bodies), digest, number, len(volume), sha256(volume)), volume
        )


def tail_of(volume: bytes, number: int, head: AuditLogHead) -> LogTail:
    """Where a log goes on. Raises `Damaged` unless the newest volume reaches `head` unharmed."""
    name = volume_name(number)
    if (number, sha256(volume)) == (head.volume, head.sha256):
        _about_volume(volume[: volume.find(b"\n")], Place(name, 1))
        return LogTail(head, volume)
    # A kill may have come between the volume and its head, or line ends may have been converted.
    seen = verify_chain([(name, volume.splitlines())], head)
    whole = volume if volume.endswith(b"\n") else volume + b"\n"
    return LogTail(seen.head(number, whole), whole)


@dataclass(slots=True)
class VerifiedLog:
    """A stretch of a log whose chain holds."""

    first: int = 1
    last: int = 0
    hash: str = EMPTY.hash
    runs: int = 0
    damage: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What the log itself records of its past."""

    def head(self, number: int, volume: bytes) -> AuditLogHead:
        return AuditLogHead(self.last, self.hash, number, len(volume), sha256(volume))


def verify_chain(volumes: Iterable[Volume], *heads: AuditLogHead, whole: bool = False) -> VerifiedLog:
    """Raises `Damaged` at the first entry out of place. A log that need not be `whole` may start late."""
    seen, more, place = VerifiedLog(), 0, None
    lines = _lines(volumes)
    for place, line in lines:
        opening = _OPENING.match(line)
        if not opening or line[-_SEAL:] != _seal(digest := sha256(line[:-_SEAL])):
            raise IntegrityError(_unsealed(line, seen.last + 1), place=place)
        number, previous, more = int(opening[1]), opening[2].decode(), int(opening[3])
        if opening[4] == b"volume":
            about = _about_volume(line, place)
            if not (whole or seen.last) and number > 1:
                seen.first, seen.last, seen.hash = number, number - 1, previous
                _reach(heads, seen, place)
            seen.damage += [f"entry {number} records: {about['damage']}"] if "damage" in about else []
            seen.gaps += [f"entry {number} records: {about['gap']}"] if "gap" in about else []
        if number != seen.last + 1:
            raise IntegrityError(_misplaced(seen.last + 1, number, (rest for _, rest in lines)), place=place)
        if previous != seen.hash:
            raise IntegrityError(f"entry {max(seen.last, 1)} was replaced, with a new hash", place=place)
        seen.last, seen.hash, seen.runs = number, digest, seen.runs + (opening[4] == b"run")
        _reach(heads, seen, place)
    if cut := max([more, *(head.entries - seen.last for head in heads)]):
        lost = pluralize(cut, "entry", "entries")
        raise IntegrityError(f"entry {seen.last + 1} was removed: the log lacks its last {lost}", place=place)
    if any(0 < head.entries < seen.first - 1 for head in heads):
        raise IntegrityError(
            f"the entries before entry {seen.first} are needed, and are not there", place=place
        )
    return seen


def head_before(volume: Volume) -> AuditLogHead:
    """The entry that a volume says it follows. Raises `Damaged`."""
    for place, line in _lines([volume]):
        if not (opening := _OPENING.match(line)):
            raise IntegrityError("the volume's first entry was edited", place=place)
        return replace(EMPTY, entries=int(opening[1]) - 1, hash=opening[2].decode())
    raise IntegrityError("it holds no entry", place=Place(volume[0]))


def _seal(digest: str) -> bytes:
    return b',"hash":"%s"}' % digest.encode()


def _lines(volumes: Iterable[Volume]) -> Iterator[tuple[Place, bytes]]:
    for name, lines in volumes:
        for number, written in enumerate(lines, 1):
            if line := written.removeprefix(codecs.BOM_UTF8).rstrip():
                yield Place(name, number), line


def _reach(heads: Sequence[AuditLogHead], seen: VerifiedLog, place: Place) -> None:
    if any(seen.last == head.entries and seen.hash != head.hash for head in heads):
        message = f"entry {seen.last} or an earlier one was replaced, and the hashes after it were made anew"
        raise IntegrityError(message, place=place)


def _about_volume(line: bytes, place: Place) -> EntryBody:
    try:
        about: EntryBody = from_json(line.removeprefix(codecs.BOM_UTF8))
    except ValueError:
        raise IntegrityError("the volume's first entry was edited", place=place) from None
    reject_newer_version(about.get("version"), VERSION, place)
    return about


def _unsealed(line: bytes, expected: int) -> str:
    opening = _OPENING.match(line)
    # In a volume that is checked alone, the first entry's number is known only from itself.
    number = int(opening[1]) if opening and opening[4] == b"volume" and expected == 1 else expected
    return f"entry {number} was {'edited' if line.endswith(b'}') else 'edited or cut short'}"


def _misplaced(expected: int, found: int, rest: Iterable[bytes]) -> str:
    if found < expected:
        return f"entry {found} was repeated or moved: it stands where entry {expected} belongs"
    if any(line.startswith(b'{"n":%d,' % expected) for line in rest):
        return f"entry {expected} was reordered: entry {found} stands in its place"
    return f"entry {expected} was removed: the next one is entry {found}"
