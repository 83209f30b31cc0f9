"""Verifies a bundle: the signature of its manifest, every file that the manifest lists, and its audit log."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter
from pydantic_core import from_json

from agentgate import limits
from agentgate.audit import chain
from agentgate.audit.archive import ArchiveMember, open_archive
from agentgate.audit.chain import IntegrityError, VerifiedLog, VolumeLines
from agentgate.audit.excerpt import AUDIT_FOLDER, HEAD_FILE, decode_head
from agentgate.audit.minisign import PublicKey
from agentgate.errors import Place, reject_newer_version
from agentgate.record import record
from agentgate.records.provenance import AuditLogHead

FORMAT = "agentgate-bundle"
VERSION = 1
MANIFEST_FILE = "MANIFEST.json"
SIGNATURE_FILE = f"{MANIFEST_FILE}.minisig"
_HEAD_MEMBER = f"{AUDIT_FOLDER}/{HEAD_FILE}"
_MAX_IN_MEMORY_BYTES = 128 * limits.MB


@record
class ManifestFile:
    """A file in the bundle."""

    path: str
    size: int
    sha256: str


@record
class ManifestInput:
    """A file that the run read, and which kind of copy the bundle has of it."""

    path: str
    copy: str


@record
class Manifest:
    """The keys of `MANIFEST.json` that `verify` reads and prints."""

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
    inputs: tuple[ManifestInput, ...]
    files: tuple[ManifestFile, ...]


@record
class VerifiedBundle:
    """A bundle that is exactly as it was signed. `log` and `head` are None if it has no audit log."""

    manifest: Manifest
    log: VerifiedLog | None
    head: AuditLogHead | None


def verify_bundle(path: Path, key: PublicKey) -> VerifiedBundle:
    """Verify a bundle against its signer's key. Raises `IntegrityError`.

    No file other than the manifest and its signature is read until that signature has been verified.
    """
    place = Place(str(path))
    with open_archive(path) as member_list:
        for name, occurrences in Counter(member.name for member in member_list).items():
            if occurrences > 1:
                raise IntegrityError(f"`{name}` is in it more than once", place=place)
        members = {member.name: member for member in member_list}
        signed_data = _read_member(members, MANIFEST_FILE, place)
        key.verify(signed_data, _read_member(members, SIGNATURE_FILE, place), place)
        manifest = _parse_manifest(signed_data, place)
        if difference := next(_find_differences(members, manifest.files), ""):
            raise IntegrityError(difference, place=place)
        if _HEAD_MEMBER not in members:
            return VerifiedBundle(manifest, None, None)
        head = decode_head(_read_member(members, _HEAD_MEMBER, place), HEAD_FILE)
        return VerifiedBundle(manifest, chain.verify_chain(_iterate_volumes(members), head), head)


def _read_member(members: Mapping[str, ArchiveMember], name: str, place: Place) -> bytes:
    if name not in members:
        raise IntegrityError(f"`{name}` is missing", place=place)
    member = members[name]
    if member.open is None or member.size > _MAX_IN_MEMORY_BYTES:
        raise IntegrityError(f"`{name}` was changed", place=place)
    with member.open() as file:
        # It is read in chunks, because the reader of tar.gz files refuses a large read.
        return b"".join(iter(lambda: file.read(limits.MB), b""))


def _parse_manifest(data: bytes, place: Place) -> Manifest:
    with suppress(ValueError, TypeError):
        document = dict(from_json(data))
        if document.get("format") == FORMAT:
            reject_newer_version(document.get("version"), VERSION, place)
            return TypeAdapter(Manifest).validate_python(document)
    raise IntegrityError("what was signed is not the manifest of an agentgate bundle", place=place)


def _find_differences(members: Mapping[str, ArchiveMember], files: Sequence[ManifestFile]) -> Iterator[str]:
    """Yield a message for each file that was added, removed or changed since the manifest was signed."""
    signed = {file.path: file for file in files}
    # Packing an unpacked bundle again adds an empty member for each of its folders, which is harmless.
    folders = {"", *(f"{folder}/" for name in signed for folder in PurePosixPath(name).parents)}
    for name, member in members.items():
        is_expected_folder = name in folders and not member.size
        if name not in signed and name not in (MANIFEST_FILE, SIGNATURE_FILE) and not is_expected_folder:
            yield f"`{name}` was added"
    for name in signed:
        if name not in members:
            yield f"`{name}` was removed"
    for name, member in members.items():
        if name in signed and not _has_signed_content(member, signed[name]):
            yield f"`{name}` was changed"


def _has_signed_content(member: ArchiveMember, signed: ManifestFile) -> bool:
    if member.open is None or member.size != signed.size:
        return False
    with member.open() as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == signed.sha256


def _iterate_volumes(members: Mapping[str, ArchiveMember]) -> Iterator[VolumeLines]:
    for name, member in sorted(members.items()):
        if member.open and chain.VOLUME_NAME.fullmatch(name.removeprefix(f"{AUDIT_FOLDER}/")):
            with member.open() as file:
                yield name, file
