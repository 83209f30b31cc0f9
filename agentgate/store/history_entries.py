"""The types that the run history is written with and read as."""

from collections.abc import Callable
from typing import Literal

from agentgate.record import keyword_record, record
from agentgate.records.trend import TrendPoint
from agentgate.store.runs import PackedRun

HistoryRole = Literal["run", "baseline", "shard"]


@keyword_record
class HistorySummary:
    """Everything that a listing shows about a run, so that no run has to be decoded to list it.

    Each field is a column of the `runs` table.
    """

    role: HistoryRole
    kind: str
    config: str
    """The name of the config file. Several configs can share a folder, and therefore a history."""
    origin: str = ""
    """Where the run came from, if it was not made here."""
    carousel: str = ""
    """An id shared by the runs of one `carousel` command. They are never the latest run, nor in a trend."""
    whole: bool
    """Whether every case of the config has a result in the run."""
    point: TrendPoint
    """The run's id and its headline figures, as a trend shows them."""
    verdict: str | None = None
    """None if the gate did not decide on the run."""
    headline: str = ""
    accept: tuple[str, ...] = ()
    """The `--accept` patterns that a baseline was measured with."""


@keyword_record
class HistoryEntry:
    """A run that is in the history."""

    id: str
    """The run's own id, with `.2`, `.3` and so on added when different runs claim the same one."""
    saved: float
    """When it was saved, in seconds since the epoch."""
    summary: HistorySummary
    tags: tuple[str, ...]
    against: str | None
    """The id of the baseline that it was compared with."""
    body: str
    """The digest of the run file. For a baseline, that of the resulting baseline file."""
    measured: str | None
    """For a baseline, the digest of the run that measured it, which has only that day's trials, in full."""


@record
class BaselineLink:
    """Names the baseline that a run being saved was compared with."""

    digest: str
    record: "Callable[[], NewHistoryEntry]"
    """Builds the baseline's own entry. It is called only if the history lacks it, which is rare."""


@record
class NewHistoryEntry:
    """A run to save in the history. The fields mean the same as in `HistoryEntry`."""

    summary: HistorySummary
    body: PackedRun
    measured: PackedRun | None = None
    against: BaselineLink | None = None
