"""The count that every test of a pass rate works on."""

from typing import NamedTuple


class Tally(NamedTuple):
    """How often one case passed, out of the trials that gave evidence."""

    passes: int
    trials: int

    @property
    def failures(self) -> int:
        return self.trials - self.passes

    @property
    def rate(self) -> float:
        return self.passes / self.trials

    def plus(self, other: "Tally") -> "Tally":
        return Tally(self.passes + other.passes, self.trials + other.trials)
