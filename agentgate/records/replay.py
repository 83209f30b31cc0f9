"""A replay is one run of the agent's real code, with its model calls answered from a tape.

Replays are stored apart from a case's trials, so that they never enter a pass rate or a baseline's counts.
"""

from enum import StrEnum

from agentgate.record import record
from agentgate.records.tape import Divergence
from agentgate.records.trial import Trial


class ReplayRole(StrEnum):
    """Whose code a tape was played to."""

    HEAD = "head"
    BESIDE = "beside"
    """The head's, interleaved with `BASE` replays of the same tape."""
    BASE = "base"
    PACED = "paced"
    """The head's, with each reply taking as long as it did, so that the agent's own deadlines can pass."""


@record
class Replay:
    """One play of one tape. With neither a trial nor a divergence, the tape could not be played."""

    tape: str
    """The id of the tape's content."""
    role: ReplayRole = ReplayRole.HEAD
    trial: Trial | None = None
    """The graded result, if the tape played to its end."""
    divergence: Divergence | None = None


@record
class ReplayRequest:
    """A replay that the gate wants."""

    case: int
    """The case's position in the run."""
    taped: Trial
    """The live trial whose tape is to be played."""
    role: ReplayRole = ReplayRole.HEAD
    uncached: bool = False
    """A judge's score is in doubt, so the judges are asked afresh."""
