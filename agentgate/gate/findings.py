"""`Findings`, where the gate's rules collect what they found in one round and the trials they still want."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.phrase import Phrase
from agentgate.records.trial import TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict, Violation
from agentgate.stats.sensitivity import Sensitivity
from agentgate.stats.threshold import LimitResult

# This is twice what any test of a limit asks for. A case that crashes yields no measurement, so without a cap
# it would be asked for forever.
_MAX_TRIALS_FOR_A_LIMIT = 60


@dataclass(slots=True)
class Findings:
    """The outcome of one assessment. Cases are identified by their index in the run."""

    reasons: list[Reason] = field(default_factory=list)
    wanted: dict[tuple[int, TrialRole], int] = field(default_factory=dict)
    """The number of extra trials to run, by case and by purpose."""
    statuses: dict[int, CaseStatus] = field(default_factory=dict)
    changes: dict[int, CaseChange] = field(default_factory=dict)
    violations: list[Violation] = field(default_factory=list)
    sensitivity: Sensitivity | None = None

    def request_trials(self, pair: CasePair, trials: int, role: TrialRole = TrialRole.SAMPLE) -> None:
        """Ask for more trials of a case. Rules share trials, so the largest request serves them all."""
        key = (pair.index, role)
        if trials > self.wanted.get(key, 0):
            self.wanted[key] = trials

    def request_many(
        self, pairs: Sequence[CasePair], wanted: Mapping[int, int], role: TrialRole = TrialRole.SAMPLE
    ) -> None:
        """Ask for the trials that a statistical test wants, which are keyed by position in `pairs`."""
        for position, trials in wanted.items():
            self.request_trials(pairs[position], trials, role)

    def request_for_limit(self, pairing: RunPairing, pairs: Sequence[CasePair], result: LimitResult) -> None:
        """Ask for the trials that the test of a limit wants, unless `--runs` fixes their number."""
        if pairing.run.fixed_runs or pairing.run.rules_version < 3:
            return
        for position, trials in result.wanted.items():
            pair = pairs[position]
            if not pair.is_reused and len(pair.samples) < _MAX_TRIALS_FOR_A_LIMIT:
                self.request_trials(pair, trials)

    def add_note(self, cause: Cause, headline: Phrase) -> None:
        """Add a reason that is reported but blocks nothing."""
        self.reasons.append(Reason(Verdict.PASS, cause, headline))

    def has_cause(self, *causes: Cause) -> bool:
        return any(reason.cause in causes for reason in self.reasons)

    def set_status(
        self, pairs: Iterable[CasePair], status: CaseStatus, change: CaseChange | None = None
    ) -> None:
        """Set how these cases are reported. A case that one rule has marked as blocking stays so."""
        for pair in pairs:
            if self.statuses.get(pair.index) is not CaseStatus.BLOCKING:
                self.statuses[pair.index] = status
            if change:
                self.changes[pair.index] = change
