"""How a run has moved away from a frozen reference, and how a series of runs has moved."""

from enum import StrEnum

from agentgate.frozen import frozen
from agentgate.model.trend import Point
from agentgate.model.verdict import Verdict
from agentgate.phrase import Phrase


class Finding(StrEnum):
    DRIFTED = "drifted"
    UNSURE = "unsure"
    """It differs, and there are too few trials to say whether by chance."""
    NOISE = "noise"
    SAME = "same"
    UNKNOWN = "unknown"
    """One side or both did not report it."""


@frozen
class Moved:
    """A case that shows it."""

    suite: str
    id: str
    before: str
    now: str


@frozen
class Aspect:
    name: str
    finding: Finding
    message: Phrase
    before: float | tuple[str, ...] | None = None
    now: float | tuple[str, ...] | None = None
    chance: float | None = None
    cases: tuple[Moved, ...] = ()
    """Those that moved furthest first."""


@frozen
class Drift:
    aspects: tuple[Aspect, ...]
    compared: int
    unanswered: int
    """Cases of the reference that the run has too, without a result."""
    notes: tuple[Phrase, ...]

    def named(self, finding: Finding) -> list[str]:
        return [aspect.name for aspect in self.aspects if aspect.finding is finding]

    @property
    def verdict(self) -> Verdict:
        if self.named(Finding.DRIFTED):
            return Verdict.FAIL
        return Verdict.INCOMPLETE if self.unanswered or self.named(Finding.UNSURE) else Verdict.PASS


@frozen
class Course:
    """Where one figure of a trend is going."""

    name: str
    direction: str
    """`rising`, `falling`, `flat`, or `unknown` with too few runs."""
    runs: int
    per_run: float | None = None
    chance: float | None = None


@frozen
class Trend:
    points: tuple[Point, ...]
    comparable: int
    """How many of them ran the same cases as the last. Only those are tested."""
    courses: tuple[Course, ...]
