"""The audit log's file format, a hash chain: numbered JSON lines that each hold the hash of the line before.

This module appends entries to a chain and verifies one, all in memory. A log is split into numbered files
called volumes, so that an append never has to rewrite more than one volume.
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
EMPTY_HEAD = AuditLogHead(entries=0, hash="0" * 64, volume=0, size=0, sha256=sha256(b""))
VOLUME_NAME = re.compile(r"audit-([0-9]{6,})\.jsonl")

# Every line starts with these four keys and ends with its own hash, so it is verified without parsing JSON.
# `more` counts the entries of the same append that follow, which reveals an append that was cut short.
_ENTRY_PREFIX = re.compile(
    rb'\{"n":(?P<n>[0-9]{1,15}),"previous":"(?P<previous>[0-9a-f]{64})",'
    rb'"more":(?P<more>[0-9]{1,15}),"type":"(?P<type>\w+)",'
)
_HASH_SUFFIX_BYTES = len(b',"hash":""}') + 64

EntryBody = dict[str, Json]
"""The content of an entry, without the keys that link it into the chain. Its first key is `type`."""
VolumeLines = tuple[str, Iterable[bytes]]
"""A volume's name, for messages, and its lines."""


class IntegrityError(UsageError):
    """An audit log or a bundle has been changed since it was written."""

    exit_code = 1

    @property
    def summary(self) -> str:
        """The file's name and the message, without this machine's folders, so that it can be logged."""
        if not self.place:
            return self.message
        return f"{PurePath(self.place.file).name}: {self.message}"


def volume_name(number: int) -> str:
    return f"audit-{number:06}.jsonl"


@record
class LogTail:
    """The end of a log, which is all that is needed to append to it."""

    head: AuditLogHead = EMPTY_HEAD
    volume: bytes = b""
    """The content of the newest volume. It is empty when the next entry must start a new volume."""
    damage: str = ""
    """What was found wrong with the log. The next volume records it."""
    gap: str = ""
    """Why there may be earlier entries that the chain does not lead back to. The next volume records it."""

    def extended(self, bodies: Sequence[EntryBody]) -> "LogTail":
        """Return the tail after appending these entries."""
        volume_number = self.head.volume
        if not self.volume:
            volume_number += 1
            bodies = [self._build_volume_header(volume_number), *bodies]
        last_hash = self.head.hash
        parts = [self.volume]
        for position, body in enumerate(bodies, 1):
            link = {"n": self.head.entries + position, "previous": last_hash, "more": len(bodies) - position}
            content = to_json(link | body, inf_nan_mode="strings").removesuffix(b"}")
            last_hash = sha256(content)
            parts += [content, _format_hash_suffix(last_hash), b"\n"]
        volume = b"".join(parts)
        head = AuditLogHead(
            entries=self.head.entries + len(bodies),
            hash=last_hash,
            volume=volume_number,
            size=len(volume),
            sha256=sha256(volume),
        )
        return LogTail(head, volume)

    def _build_volume_header(self, number: int) -> EntryBody:
        header: EntryBody = {"type": "volume", "format": FORMAT, "version": VERSION, "volume": number}
        if self.damage:
            header["damage"] = self.damage
        if self.gap:
            header["gap"] = self.gap
        return header


def verify_tail(volume: bytes, number: int, head: AuditLogHead) -> LogTail:
    """Return the tail of a log, given its newest volume and its stored head.

    Raises `IntegrityError` unless the volume is intact and reaches `head`.
    """
    name = volume_name(number)
    if number == head.volume and sha256(volume) == head.sha256:
        # The header is parsed only to refuse a log that a newer agentgate wrote.
        _parse_volume_header(volume[: volume.find(b"\n")], Place(name, 1))
        return LogTail(head, volume)
    # The process may have been killed between writing the volume and its head, or the line endings may
    # have been converted. Neither is damage, so the chain itself decides.
    verified = verify_chain([(name, volume.splitlines())], head)
    if not volume.endswith(b"\n"):
        volume += b"\n"
    return LogTail(verified.build_head(number, volume), volume)


@dataclass(slots=True)
class VerifiedLog:
    """A range of entries whose chain is intact. `verify --json` prints these fields."""

    first: int = 1
    last: int = 0
    hash: str = EMPTY_HEAD.hash
    """The hash of the last entry."""
    runs: int = 0
    """How many of the entries are about a run."""
    damage: list[str] = field(default_factory=list)
    """Earlier damage that the log itself records."""
    gaps: list[str] = field(default_factory=list)
    """Reasons why entries may be missing."""

    def build_head(self, number: int, volume: bytes) -> AuditLogHead:
        """Return the head of a log that ends with these entries, in the given volume."""
        return AuditLogHead(self.last, self.hash, number, len(volume), sha256(volume))


def verify_chain(volumes: Iterable[VolumeLines], *heads: AuditLogHead, whole: bool = False) -> VerifiedLog:
    """Verify consecutive volumes, and that the chain passes through each of `heads`.

    With `whole` the chain must start at entry 1. Otherwise it may start at any volume.
    Raises `IntegrityError` for the first entry that is wrong.
    """
    verified = VerifiedLog()
    entries_to_follow = 0
    place = None
    lines = _iterate_lines(volumes)
    for place, line in lines:
        prefix = _ENTRY_PREFIX.match(line)
        line_hash = sha256(line[:-_HASH_SUFFIX_BYTES])
        if not prefix or line[-_HASH_SUFFIX_BYTES:] != _format_hash_suffix(line_hash):
            raise IntegrityError(_describe_edited_entry(line, verified.last + 1), place=place)
        number = int(prefix["n"])
        previous_hash = prefix["previous"].decode()
        entries_to_follow = int(prefix["more"])
        if prefix["type"] == b"volume":
            _note_recorded_problems(verified, _parse_volume_header(line, place), number)
            if not whole and not verified.last and number > 1:
                # The earlier volumes are absent, so this entry's link to them is taken on trust.
                verified.first = number
                verified.last = number - 1
                verified.hash = previous_hash
                _check_heads(heads, verified, place)
        if number != verified.last + 1:
            later_lines = (later for _, later in lines)
            message = _describe_misplaced_entry(verified.last + 1, number, later_lines)
            raise IntegrityError(message, place=place)
        if previous_hash != verified.hash:
            raise IntegrityError(f"entry {max(verified.last, 1)} was replaced, with a new hash", place=place)
        verified.last = number
        verified.hash = line_hash
        if prefix["type"] == b"run":
            verified.runs += 1
        _check_heads(heads, verified, place)
    _check_ends(heads, verified, entries_to_follow, place)
    return verified


def read_preceding_head(volume: VolumeLines) -> AuditLogHead:
    """Return the number and hash of the entry that a volume claims to follow. Raises `IntegrityError`."""
    for place, line in _iterate_lines([volume]):
        prefix = _ENTRY_PREFIX.match(line)
        if not prefix:
            raise IntegrityError("the volume's first entry was edited", place=place)
        return replace(EMPTY_HEAD, entries=int(prefix["n"]) - 1, hash=prefix["previous"].decode())
    name, _ = volume
    raise IntegrityError("it holds no entry", place=Place(name))


def _format_hash_suffix(digest: str) -> bytes:
    return b',"hash":"%s"}' % digest.encode()


def _iterate_lines(volumes: Iterable[VolumeLines]) -> Iterator[tuple[Place, bytes]]:
    """Yield each line that is not blank, without its line ending or a byte-order mark."""
    for name, lines in volumes:
        for number, raw_line in enumerate(lines, 1):
            if line := raw_line.removeprefix(codecs.BOM_UTF8).rstrip():
                yield Place(name, number), line


def _parse_volume_header(line: bytes, place: Place) -> EntryBody:
    try:
        header: EntryBody = from_json(line.removeprefix(codecs.BOM_UTF8))
    except ValueError:
        raise IntegrityError("the volume's first entry was edited", place=place) from None
    reject_newer_version(header.get("version"), VERSION, place)
    return header


def _note_recorded_problems(verified: VerifiedLog, header: EntryBody, number: int) -> None:
    if "damage" in header:
        verified.damage.append(f"entry {number} records: {header['damage']}")
    if "gap" in header:
        verified.gaps.append(f"entry {number} records: {header['gap']}")


def _check_heads(heads: Sequence[AuditLogHead], verified: VerifiedLog, place: Place) -> None:
    """Raise if a head names the entry that was just verified, but with another hash."""
    if any(verified.last == head.entries and verified.hash != head.hash for head in heads):
        message = (
            f"entry {verified.last} or an earlier one was replaced, and the hashes after it were made anew"
        )
        raise IntegrityError(message, place=place)


def _check_ends(
    heads: Sequence[AuditLogHead], verified: VerifiedLog, entries_to_follow: int, place: Place | None
) -> None:
    """Raise if the verified entries stop too early, or start too late to be compared with a head."""
    missing = max([entries_to_follow, *(head.entries - verified.last for head in heads)])
    if missing:
        lost = pluralize(missing, "entry", "entries")
        message = f"entry {verified.last + 1} was removed: the log lacks its last {lost}"
        raise IntegrityError(message, place=place)
    if any(0 < head.entries < verified.first - 1 for head in heads):
        message = f"the entries before entry {verified.first} are needed, and are not there"
        raise IntegrityError(message, place=place)


def _describe_edited_entry(line: bytes, expected: int) -> str:
    number = expected
    prefix = _ENTRY_PREFIX.match(line)
    # When a volume is verified alone, only its first entry says which number that entry has.
    if prefix and prefix["type"] == b"volume" and expected == 1:
        number = int(prefix["n"])
    if line.endswith(b"}"):
        return f"entry {number} was edited"
    return f"entry {number} was edited or cut short"


def _describe_misplaced_entry(expected: int, found: int, later_lines: Iterable[bytes]) -> str:
    if found < expected:
        return f"entry {found} was repeated or moved: it stands where entry {expected} belongs"
    if any(line.startswith(b'{"n":%d,' % expected) for line in later_lines):
        return f"entry {expected} was reordered: entry {found} stands in its place"
    return f"entry {expected} was removed: the next one is entry {found}"
