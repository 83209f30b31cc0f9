"""What the history holds about a run, and what it is handed to save one."""

from collections.abc import Callable
from typing import Literal

from agentgate.record import keyword_record, record
from agentgate.records.trend import TrendPoint
from agentgate.store.packed import Packed

Role = Literal["run", "baseline", "shard"]


@keyword_record
class Summary:
    """All that a list shows, so that no run is read to make one."""

    role: Role
    kind: str
    config: str
    """The name of the config file. Several can share a folder, and so a history."""
    origin: str = ""
    """Where it came from, if it was not made here."""
    carousel: str = ""
    """Shared by the runs of one `carousel`. They are never the latest run, nor part of a trend."""
    whole: bool
    """Every case of the config has a result in it."""
    point: TrendPoint
    verdict: str | None = None
    """None if it was not judged."""
    headline: str = ""
    accept: tuple[str, ...] = ()
    """The `--accept` of a baseline's measurement."""


@keyword_record
class Entry:
    id: str
    """The run's own, with `.2` and so on where different runs claim the same."""
    saved: float
    summary: Summary
    tags: tuple[str, ...]
    against: str | None
    """The id of the baseline that it was judged against."""
    body: str
    """The digest of the run, or of the baseline that it made."""
    measured: str | None
    """The digest of the run that made this baseline, which holds that day's trials only, and all in full."""


@record
class Against:
    """A baseline is nearly always in the history already, and is described only if it is not."""

    digest: str
    record: "Callable[[], Record]"


@record
class Record:
    summary: Summary
    body: Packed
    measured: Packed | None = None
    against: Against | None = None
