"""Reads a run that was made elsewhere, for `history import`.

It may be a plain run file, or an artifact of the GitHub Action, either zipped or unpacked into a folder.
"""

from pathlib import Path

from agentgate import limits
from agentgate.errors import Place, UsageError
from agentgate.files.archive import BadArchive, list_members, read_member
from agentgate.record import record
from agentgate.store.runs import read_run_bytes

RUN_MEMBER = "run.json"
BASELINE_MEMBER = "baseline.json"


@record
class RunArtifact:
    """The encoded run in an artifact, and the encoded baseline that it was compared with."""

    run: bytes
    baseline: bytes | None = None
    """Empty if the run had no baseline, and None if the artifact does not say."""


def read_run_artifact(path: Path) -> RunArtifact:
    """Read a run file, a zipped artifact or an unpacked one. Raises `UsageError`."""
    if path.is_dir():
        return _read_folder(path)
    data = read_run_bytes(path)
    if not data.startswith(b"PK"):
        return RunArtifact(data)
    try:
        return _read_zip(data)
    except BadArchive as error:
        hint = "Download the artifact `agentgate-run` or `agentgate-baseline` of a workflow run."
        raise UsageError(f"it {error}", place=Place(str(path)), hint=hint) from None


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
