"""Checking a bundle against its signed manifest."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter
from pydantic_core import from_json

from agentgate import limits
from agentgate.audit import archive, chain
from agentgate.audit.archive import Member
from agentgate.audit.chain import IntegrityError, VerifiedLog
from agentgate.audit.excerpt import AUDIT_FOLDER, HEAD_FILE, decode_head
from agentgate.audit.minisign import PublicKey
from agentgate.errors import Place, reject_newer_version
from agentgate.record import record
from agentgate.records.provenance import AuditLogHead

FORMAT = "agentgate-bundle"
VERSION = 1
MANIFEST = "MANIFEST.json"
SIGNATURE = f"{MANIFEST}.minisig"
_MANIFEST_BYTES = 128 * limits.MB


@record
class Listed:
    path: str
    size: int
    sha256: str


@record
class ListedInput:
    path: str
    copy: str


@record
class Manifest:
    """The part that `verify` reads."""

    format: str
    exported: str
    run: str
    commit: str
    kind: str
    filtered: bool
    uncommitted: bool
    verdict: str
    judged_at_export: bool
    audit_holds_run: bool
    logged_verdict: str | None
    inputs: tuple[ListedInput, ...]
    files: tuple[Listed, ...]


@record
class Verified:
    manifest: Manifest
    log: VerifiedLog | None
    head: AuditLogHead | None


def verify_bundle(path: Path, key: PublicKey) -> Verified:
    """Raises `Damaged`. Nothing but the manifest and its signature is read before that signature holds."""
    place = Place(str(path))
    with archive.open_archive(path) as listed:
        if repeated := [name for name, times in Counter(m.name for m in listed).items() if times > 1]:
            raise IntegrityError(f"`{repeated[0]}` is in it more than once", place=place)
        members = {member.name: member for member in listed}
        text = _small(members, MANIFEST, place)
        key.verify(text, _small(members, SIGNATURE, place), place)
        manifest = _parsed(text, place)
        if problem := next(_differences(members, manifest.files), ""):
            raise IntegrityError(problem, place=place)
        if f"{AUDIT_FOLDER}/{HEAD_FILE}" not in members:
            return Verified(manifest, None, None)
        head = decode_head(_small(members, f"{AUDIT_FOLDER}/{HEAD_FILE}", place), HEAD_FILE)
        return Verified(manifest, chain.verify_chain(_volumes(members), head), head)


def _small(members: Mapping[str, Member], name: str, place: Place) -> bytes:
    if name not in members:
        raise IntegrityError(f"`{name}` is missing", place=place)
    member = members[name]
    if member.open is None or member.size > _MANIFEST_BYTES:
        raise IntegrityError(f"`{name}` was changed", place=place)
    with member.open() as file:
        return b"".join(iter(lambda: file.read(limits.MB), b""))


def _parsed(text: bytes, place: Place) -> Manifest:
    try:
        document = dict(from_json(text))
        if document.get("format") == FORMAT:
            reject_newer_version(document.get("version"), VERSION, place)
            return TypeAdapter(Manifest).validate_python(document)
    except (ValueError, TypeError):
        pass
    raise IntegrityError("what was signed is not the manifest of an agentgate bundle", place=place)


def _differences(members: Mapping[str, Member], files: Sequence[Listed]) -> Iterator[str]:
    signed = {file.path: file for file in files}
    # Packing an unpacked bundle again adds an entry for each of its folders.
    folders = {"", *(f"{folder}/" for name in signed for folder in PurePosixPath(name).parents)}
    for name, member in members.items():
        if name not in signed and name not in (MANIFEST, SIGNATURE) and (name not in folders or member.size):
            yield f"`{name}` was added"
    yield from (f"`{name}` was removed" for name in signed if name not in members)
    for name, member in members.items():
        if name in signed and (member.size != signed[name].size or _digest(member) != signed[name].sha256):
            yield f"`{name}` was changed"


def _digest(member: Member) -> str:
    if member.open is None:
        return ""
    with member.open() as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _volumes(members: Mapping[str, Member]) -> Iterator[chain.Volume]:
    for name, member in sorted(members.items()):
        if member.open and chain.VOLUME_NAME.fullmatch(name.removeprefix(f"{AUDIT_FOLDER}/")):
            with member.open() as file:
                yield name, file
