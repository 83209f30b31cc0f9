"""Packs a run for an artifact of the GitHub Action, and reads a run that was made elsewhere.

For `history import` that may be a plain run file, or an artifact, either zipped or unpacked into a folder.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentgate import limits
from agentgate.errors import Place, UsageError
from agentgate.files.archive import BadArchive, list_members, read_member
from agentgate.files.spooled import SpooledFile
from agentgate.record import record
from agentgate.records.blob import Blob
from agentgate.records.blob_order import find_failing_cases, rank_replies
from agentgate.records.run import Run
from agentgate.store.blobs import open_temporary_copy
from agentgate.store.run_layout import FILE_START, add_blobs
from agentgate.store.runs import RunFile, encode_index, load_run_file, read_run_bytes, read_run_file

RUN_MEMBER = "run.json"
BASELINE_MEMBER = "baseline.json"
# Transcripts shrink about tenfold, and a command reads each once or twice. A forged one shrinks 30,000-fold.
_MAX_UNPACKED_BYTES_PER_BYTE = 30


@record
class RunArtifact:
    """The file of the run in an artifact, and that of the baseline that it was compared with."""

    run: bytes | Path
    baseline: bytes | Path | None = None
    """Empty if the run had no baseline, and None if the artifact does not say."""


@record
class PackedArtifact:
    """The files of a run and of its baseline, which is empty if there is none."""

    run: SpooledFile
    baseline: SpooledFile
    left_out: int
    """The number of the run's blobs for which there was no room."""


def pack_run_artifact(run: Run, baseline: Run | None, max_bytes: int) -> PackedArtifact:
    """Encode both, with as many blobs as fit in `max_bytes` together. All that the gate reads is kept.

    The replies that reports quote come first, then what is no reply, such as tapes, and then other replies.
    The baseline is there to be shown beside the run, so it brings only replies.
    """
    failing = find_failing_cases(run)
    blobs: dict[str, Blob] = {}
    index = list(encode_index(run, blobs))
    quoted, others = rank_replies(run, failing)
    replies = set(others)
    ranked = dict.fromkeys([*quoted, *(blob for blob in blobs.values() if blob not in replies), *others])
    baseline_index: list[bytes] = []
    baseline_quoted: list[Blob] = []
    baseline_others: list[Blob] = []
    if baseline:
        baseline_index = list(encode_index(baseline, {}))
        baseline_quoted, baseline_others = rank_replies(baseline, failing)
    reserved = sum(map(len, baseline_index)) + min(_count_bytes(baseline_quoted), max_bytes // 4)
    left_out: list[Blob] = []
    run_file = SpooledFile(add_blobs(index, ranked, max_bytes - reserved, left_out))
    baseline_blobs = dict.fromkeys([*baseline_quoted, *baseline_others])
    baseline_file = SpooledFile(
        add_blobs(baseline_index, baseline_blobs, max_bytes - len(run_file)) if baseline else ()
    )
    return PackedArtifact(run_file, baseline_file, len(left_out))


def load_member(data: bytes | Path, name: str, *, is_trusted: bool) -> RunFile:
    """Parse a run of an artifact, whose blobs then wait on disk. Raises `UsageError`."""
    size = data.stat().st_size if isinstance(data, Path) else len(data)
    max_reads = None if is_trusted else limits.MAX_RUN_BYTES + _MAX_UNPACKED_BYTES_PER_BYTE * size
    if isinstance(data, Path):
        return read_run_file(data, max_reads)
    return load_run_file(open_temporary_copy(data), name, max_reads)


def _count_bytes(blobs: Iterable[Blob]) -> int:
    return sum(blob.size for blob in set(blobs))


def read_run_artifact(path: Path) -> RunArtifact:
    """Read a run file, a zipped artifact or an unpacked one. Raises `UsageError`."""
    if path.is_dir():
        return _read_folder(path)
    if _is_plain_run_file(path):
        return RunArtifact(path)
    data = read_run_bytes(path)
    if not data.startswith(b"PK"):
        return RunArtifact(data)
    try:
        return _read_zip(data)
    except BadArchive as error:
        hint = "Download the artifact `agentgate-run` or `agentgate-baseline` of a workflow run."
        raise UsageError(f"it {error}", place=Place(str(path)), hint=hint) from None


def _is_plain_run_file(path: Path) -> bool:
    """Return whether it can be read without its blobs, which may be gigabytes."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(FILE_START)) == FILE_START
    return False


def _read_folder(folder: Path) -> RunArtifact:
    run = read_run_bytes(folder / RUN_MEMBER)
    if not (folder / BASELINE_MEMBER).exists():
        return RunArtifact(run)
    return RunArtifact(run, read_run_bytes(folder / BASELINE_MEMBER))


def _read_zip(data: bytes) -> RunArtifact:
    names = list_members(data)
    run_name = _find_run_member(names)
    baseline_name = run_name.removesuffix(RUN_MEMBER) + BASELINE_MEMBER
    baseline = None
    if baseline_name in names:
        baseline = read_member(data, baseline_name, limits.MAX_RUN_BYTES)
    return RunArtifact(read_member(data, run_name, limits.MAX_RUN_BYTES), baseline)


def _find_run_member(names: list[str]) -> str:
    if RUN_MEMBER in names:
        return RUN_MEMBER
    # A browser may unpack the artifact, and the user may then zip its folder again.
    nested = [name for name in names if name.endswith(f"/{RUN_MEMBER}")]
    if not nested:
        raise BadArchive(f"has no file {RUN_MEMBER}")
    if len(nested) > 1:
        raise BadArchive(f"has more than one file {RUN_MEMBER}")
    return nested[0]
