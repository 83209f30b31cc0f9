"""A run from elsewhere: a run file, or the action's artifact as a zip or as the folder that it unpacks to."""

from pathlib import Path

from agentgate import limits
from agentgate.errors import Place, UsageError
from agentgate.load.archive import BadArchive, member_of, names_in
from agentgate.record import record
from agentgate.store.runs import read_bytes

RUN = "run.json"
BASELINE = "baseline.json"


@record
class Delivery:
    run: bytes
    baseline: bytes | None = None
    """The one that it was judged against, empty for none; None where the delivery does not say."""


def read_delivery(path: Path) -> Delivery:
    if path.is_dir():
        beside = path / BASELINE
        return Delivery(read_bytes(path / RUN), read_bytes(beside) if beside.exists() else None)
    data = read_bytes(path)
    if not data.startswith(b"PK"):
        return Delivery(data)
    try:
        names = names_in(data)
        # A browser may unpack it, and a person pack its folder again.
        runs = [RUN] if RUN in names else [name for name in names if name.endswith(f"/{RUN}")]
        if len(runs) != 1:
            raise BadArchive(f"has {'more than one' if runs else 'no'} file {RUN}")
        other = runs[0].removesuffix(RUN) + BASELINE
        baseline = member_of(data, other, limits.MAX_RUN_BYTES) if other in names else None
        return Delivery(member_of(data, runs[0], limits.MAX_RUN_BYTES), baseline)
    except BadArchive as error:
        hint = "Download the artifact `agentgate-run` or `agentgate-baseline` of a workflow run."
        raise UsageError(f"it {error}", place=Place(str(path)), hint=hint) from None
