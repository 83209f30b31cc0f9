"""What the gate's rules have found in one round, and the trials that they still want."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import Phrase, list_names
from agentgate.records.trial import TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict, Violation
from agentgate.stats.sensitivity import Sensitivity
from agentgate.stats.threshold import LimitResult

# Twice what any test asks for. A case that crashes gives no measure, and would be asked for forever.
_MOST_TRIALS = 60


@dataclass(slots=True)
class Findings:
    reasons: list[Reason] = field(default_factory=list)
    wanted: dict[tuple[int, TrialRole], int] = field(default_factory=dict)
    """More trials, by the case's position in the run and their purpose."""
    statuses: dict[int, CaseStatus] = field(default_factory=dict)
    changes: dict[int, CaseChange] = field(default_factory=dict)
    violations: list[Violation] = field(default_factory=list)
    sensitivity: Sensitivity | None = None

    def want(self, pair: Pair, trials: int, role: TrialRole = TrialRole.SAMPLE) -> None:
        """Rules share their trials, so the largest wish for a case serves them all."""
        key = pair.index, role
        if trials > self.wanted.get(key, 0):
            self.wanted[key] = trials

    def want_of(
        self, pairs: Sequence[Pair], wanted: Mapping[int, int], role: TrialRole = TrialRole.SAMPLE
    ) -> None:
        for position, trials in wanted.items():
            self.want(pairs[position], trials, role)

    def follow(self, pairing: Pairing, pairs: Sequence[Pair], ruling: LimitResult) -> None:
        """Ask for a ruling's trials, unless repeats are fixed."""
        if not pairing.run.fixed_runs:
            self.want_of(
                pairs,
                {at: more for at, more in ruling.wanted.items() if len(pairs[at].samples) < _MOST_TRIALS},
            )

    def note(self, cause: Cause, headline: Phrase) -> None:
        self.reasons.append(Reason(Verdict.PASS, cause, headline))

    def has(self, *causes: Cause) -> bool:
        return any(reason.cause in causes for reason in self.reasons)

    def mark(self, pairs: Iterable[Pair], status: CaseStatus, change: CaseChange | None = None) -> None:
        for pair in pairs:
            if self.statuses.get(pair.index) is not CaseStatus.BLOCKING:
                self.statuses[pair.index] = status
            if change:
                self.changes[pair.index] = change


def positions(pairs: Iterable[Pair]) -> tuple[int, ...]:
    return tuple(pair.index for pair in pairs)


def names(pairs: Iterable[Pair]) -> Phrase:
    return list_names(pair.now.id for pair in pairs)
