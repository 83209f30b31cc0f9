"""How a run has moved away from a frozen reference, and how a series of runs has moved."""

from enum import StrEnum

from agentgate.phrase import Phrase
from agentgate.record import record
from agentgate.records.trend import TrendPoint
from agentgate.records.verdict import Verdict


class DriftFinding(StrEnum):
    DRIFTED = "drifted"
    UNSURE = "unsure"
    """It differs, and there are too few trials to say whether by chance."""
    NOISE = "noise"
    SAME = "same"
    UNKNOWN = "unknown"
    """One side or both did not report it."""


@record
class DriftedCase:
    """A case that shows it."""

    suite: str
    id: str
    before: str
    now: str


@record
class DriftAspect:
    name: str
    finding: DriftFinding
    message: Phrase
    before: float | tuple[str, ...] | None = None
    now: float | tuple[str, ...] | None = None
    chance: float | None = None
    cases: tuple[DriftedCase, ...] = ()
    """Those that moved furthest first."""


@record
class Drift:
    aspects: tuple[DriftAspect, ...]
    compared: int
    unanswered: int
    """Cases of the reference that the run has too, without a result."""
    notes: tuple[Phrase, ...]

    def named(self, finding: DriftFinding) -> list[str]:
        return [aspect.name for aspect in self.aspects if aspect.finding is finding]

    @property
    def verdict(self) -> Verdict:
        if self.named(DriftFinding.DRIFTED):
            return Verdict.FAIL
        return Verdict.INCOMPLETE if self.unanswered or self.named(DriftFinding.UNSURE) else Verdict.PASS


@record
class MetricTrend:
    """Where one figure of a trend is going."""

    name: str
    direction: str
    """`rising`, `falling`, `flat`, or `unknown` with too few runs."""
    runs: int
    per_run: float | None = None
    chance: float | None = None


@record
class Trend:
    points: tuple[TrendPoint, ...]
    comparable: int
    """How many of them ran the same cases as the last. Only those are tested."""
    courses: tuple[MetricTrend, ...]
