"""What the gate concluded, and why."""

from dataclasses import field
from enum import StrEnum

from agentgate.phrase import Phrase
from agentgate.record import keyword_record, record
from agentgate.records.contracts import FailureMode
from agentgate.records.run import CaseRecord, Run, Trial
from agentgate.stats.intervals import Interval
from agentgate.stats.sensitivity import Sensitivity
from agentgate.stats.tally import Tally


class Verdict(StrEnum):
    """In order of precedence: the first that applies wins."""

    FAIL = "fail"
    ERROR = "error"
    INCOMPLETE = "incomplete"
    REVIEW = "review"
    PASS = "pass"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def exit_code(self) -> int:
        return {"pass": 0, "fail": 1, "error": 3, "incomplete": 4, "review": 5}[self]


class Cause(StrEnum):
    """Why a verdict is not `pass`, or what a note is about. Programs read these from `--json`."""

    HARD_CONTRACT = "hard_contract"
    DATASET = "dataset"
    REGRESSION = "regression"
    BROAD_DROP = "broad_drop"
    SCORE_DROP = "score_drop"
    NEVER_PASSES = "never_passes"
    THRESHOLD = "threshold"
    LIMIT = "limit"
    NOTHING_PASSED = "nothing_passed"
    OUTAGE = "outage"
    BASE_FAILS_TOO = "base_fails_too"
    UNFINISHED = "unfinished"
    UNOBSERVED = "unobserved"
    KNOWN_VIOLATION = "known_violation"
    ESCALATION = "escalation"
    UNRELIABLE = "unreliable"
    THIN_BASELINE = "thin_baseline"
    COST_RISE = "cost_rise"
    WEAKENED = "weakened"
    NOT_EVALUATED = "not_evaluated"
    FORK = "fork"
    WAIVED = "waived"
    DRIFT = "drift"
    DECAY = "decay"
    DOUBT = "doubt"
    BASELINE = "baseline"
    CONFIG = "config"


class CaseChange(StrEnum):
    REGRESSED = "regressed"
    FIXED = "fixed"
    UNCHANGED = "unchanged"
    NEW = "new"
    EDITED = "edited"
    REMOVED = "removed"


class CaseStatus(StrEnum):
    PASSING = "passing"
    BLOCKING = "blocking"
    FAILING = "failing"
    """It did not pass, but no rule blocks on it."""
    FLAKY = "flaky"
    DOUBTFUL = "doubtful"
    DRIFTED = "drifted"
    KNOWN_FAILURE = "known_failure"
    BROKEN_ON_MAIN = "broken_on_main"
    NOT_RUN = "not_run"


@record
class Reason:
    """A ground for a verdict. With `Verdict.PASS` it is a note, which blocks nothing."""

    verdict: Verdict
    cause: Cause
    headline: Phrase
    details: tuple[Phrase, ...] = ()
    cases: tuple[int, ...] = ()
    """Positions in the run of the cases whose failures show it."""
    log: str = ""
    advice: Phrase = field(default_factory=Phrase)
    contract: str = ""
    """The contract whose violations with this verdict show it."""
    grounds: tuple[str, ...] = ()
    """Each thing that an approval would waive, where `cases` and `contract` do not say."""

    @property
    def rank(self) -> tuple[int, int]:
        """The gravest is the lowest."""
        return self.verdict.rank, list(Cause).index(self.cause)


@record
class CaseResult:
    record: CaseRecord
    before: CaseRecord | None
    """The same case in the baseline, if the two can be compared."""
    change: CaseChange
    status: CaseStatus
    seen: Tally
    history: Tally | None


@record
class Violation:
    contract: str
    failure_mode: FailureMode
    case: int
    trial: Trial
    """The first trial that shows it."""
    frequency: Tally
    verdict: Verdict
    in_baseline: bool


@record
class SuiteResult:
    name: str
    cases: int
    score: float | None
    before: float | None
    change: Interval | None
    threshold: float | None


@record
class MeanPerCall:
    """A mean per call, over the cases that have it on both sides where there is a baseline."""

    name: str
    now: float
    before: float | None = None
    change: Interval | None = None
    """Relative to `before`."""


@keyword_record
class Decision:
    run: Run
    baseline: Run | None
    reasons: tuple[Reason, ...]
    """The gravest first."""
    notes: tuple[Reason, ...]
    cases: tuple[CaseResult, ...]
    """The run's cases in its order, then the removed ones."""
    violations: tuple[Violation, ...]
    suites: tuple[SuiteResult, ...]
    measures: tuple[MeanPerCall, ...]
    sensitivity: Sensitivity | None
    report_only: bool
    is_baseline: bool = False
    """The run measured a baseline and did not judge a change."""
    command: tuple[str, ...] = ("run",)
    """What repeats it, before the config."""

    @property
    def verdict(self) -> Verdict:
        return self.reasons[0].verdict if self.reasons else Verdict.PASS

    @property
    def exit_code(self) -> int:
        return 0 if self.report_only else self.verdict.exit_code
