"""The result of `agentgate drift`: how a run differs from a fixed reference run."""

from enum import StrEnum

from agentgate.phrase import Phrase
from agentgate.record import record
from agentgate.records.verdict import Verdict


class DriftFinding(StrEnum):
    """What the comparison found for one aspect of the agent's behaviour."""

    DRIFTED = "drifted"
    UNSURE = "unsure"
    """It differs, but there are too few trials to rule out chance."""
    NOISE = "noise"
    """It differs by no more than chance explains."""
    SAME = "same"
    UNKNOWN = "unknown"
    """The run, the reference or both did not report it."""


@record
class DriftedCase:
    """A case that shows a difference, with its value in the reference and in the run."""

    suite: str
    id: str
    before: str
    now: str


@record
class DriftAspect:
    """The comparison of one aspect of behaviour, such as the pass rate or the tools called."""

    name: str
    finding: DriftFinding
    message: Phrase
    before: float | tuple[str, ...] | None = None
    now: float | tuple[str, ...] | None = None
    chance: float | None = None
    """The p-value of the difference."""
    cases: tuple[DriftedCase, ...] = ()
    """The cases that show the difference, the largest change first."""


@record
class Drift:
    """The comparison of a run with the reference in every aspect."""

    aspects: tuple[DriftAspect, ...]
    compared: int
    """The number of cases that were compared."""
    unanswered: int
    """The number of the reference's cases that the run also has, but without a result."""
    notes: tuple[Phrase, ...]

    def named(self, finding: DriftFinding) -> list[str]:
        """Return the names of the aspects with this finding."""
        return [aspect.name for aspect in self.aspects if aspect.finding is finding]

    @property
    def verdict(self) -> Verdict:
        if self.named(DriftFinding.DRIFTED):
            return Verdict.FAIL
        if self.unanswered or self.named(DriftFinding.UNSURE):
            return Verdict.INCOMPLETE
        return Verdict.PASS
