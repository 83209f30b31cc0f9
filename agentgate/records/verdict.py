"""The gate's output: a `Decision` holds the verdict, the reasons for it, and the result of each case."""

from dataclasses import field
from enum import StrEnum

from agentgate.phrase import Phrase
from agentgate.record import keyword_record, record
from agentgate.records.contracts import FailureMode
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial
from agentgate.stats.intervals import Interval
from agentgate.stats.sensitivity import Sensitivity
from agentgate.stats.tally import Tally


class Verdict(StrEnum):
    """The overall result of a run. The members are in order of precedence: the first that applies wins."""

    FAIL = "fail"
    ERROR = "error"
    INCOMPLETE = "incomplete"
    REVIEW = "review"
    PASS = "pass"

    @property
    def rank(self) -> int:
        """The position in the order of precedence. The most severe verdict has the lowest."""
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
    STOPPED_EARLY = "stopped_early"
    UNOBSERVED = "unobserved"
    KNOWN_VIOLATION = "known_violation"
    ESCALATION = "escalation"
    UNRELIABLE = "unreliable"
    THIN_BASELINE = "thin_baseline"
    CACHED_REPLIES = "cached_replies"
    COST_RISE = "cost_rise"
    WEAKENED = "weakened"
    NOT_EVALUATED = "not_evaluated"
    FORK = "fork"
    WAIVED = "waived"
    DRIFT = "drift"
    DECAY = "decay"
    DOUBT = "doubt"
    REUSE = "reuse"
    SIMULATED_USER = "simulated_user"
    SENSITIVITY = "sensitivity"
    BASELINE = "baseline"
    CONFIG = "config"


class CaseChange(StrEnum):
    """How a case differs from the same case in the baseline."""

    REGRESSED = "regressed"
    FIXED = "fixed"
    UNCHANGED = "unchanged"
    NEW = "new"
    EDITED = "edited"
    REMOVED = "removed"


class CaseStatus(StrEnum):
    """What the gate concluded about one case."""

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
    """One reason for a verdict. A reason with `Verdict.PASS` is a note, which blocks nothing."""

    verdict: Verdict
    cause: Cause
    headline: Phrase
    details: tuple[Phrase, ...] = ()
    cases: tuple[int, ...] = ()
    """The indexes in `Run.cases` of the cases whose failures support this reason."""
    log: str = ""
    advice: Phrase = field(default_factory=Phrase)
    contract: str = ""
    """The contract whose violations, among those with the same verdict, support this reason."""
    grounds: tuple[str, ...] = ()
    """The findings that an approval would cover, if `cases` and `contract` do not identify them."""
    cost_rise: float | None = None
    """The relative rise in cost or tokens that this reason states, which bounds an approval of it."""

    @property
    def rank(self) -> tuple[int, int]:
        """A sort key that puts the most severe reason first."""
        return self.verdict.rank, list(Cause).index(self.cause)


@record
class CaseResult:
    """One case's trials, compared with the baseline."""

    record: CaseRecord
    before: CaseRecord | None
    """The same case in the baseline, if the two can be compared."""
    change: CaseChange
    status: CaseStatus
    seen: Tally
    """The passes and trials of this run."""
    history: Tally | None
    """The passes and trials that the run is compared with."""


@record
class Violation:
    """A contract that one case broke."""

    contract: str
    failure_mode: FailureMode
    case: int
    """The index in `Run.cases`."""
    trial: Trial
    """The first trial that broke the contract."""
    frequency: Tally
    verdict: Verdict
    in_baseline: bool


@record
class SuiteResult:
    """One suite's score, beside the baseline's score and the suite's threshold."""

    name: str
    cases: int
    score: float | None
    before: float | None
    change: Interval | None
    threshold: float | None


@record
class MeanPerCall:
    """The mean per call of a figure such as cost or latency.

    If there is a baseline, the mean covers only the cases that have the figure in both runs.
    """

    name: str
    now: float
    before: float | None = None
    change: Interval | None = None
    """The change as a fraction of `before`."""


@keyword_record
class ReuseResult:
    """What tapes did for a run. Its counts are of cases."""

    replayed: int
    """The cases that needed no live trial."""
    regressed: int
    """Those of them whose replays showed a regression."""
    changes: tuple[tuple[Phrase, int], ...]
    """What changed in the model's input, and in how many cases, the most common first."""
    other_causes: tuple[tuple[Phrase, int], ...]
    """Why the remaining cases were not settled by the baseline's tapes."""
    from_earlier_push: int
    saved_usd: float | None
    """The cost of one live trial of each replayed case, and of the trials kept from an earlier push."""


@keyword_record
class Decision:
    """Everything that the gate concluded about a run. Every report is a view of it."""

    run: Run
    baseline: Run | None
    reasons: tuple[Reason, ...]
    """The reasons why the verdict is not `pass`, the most severe first."""
    notes: tuple[Reason, ...]
    cases: tuple[CaseResult, ...]
    """The run's cases in order, followed by the cases that were removed."""
    violations: tuple[Violation, ...]
    suites: tuple[SuiteResult, ...]
    measures: tuple[MeanPerCall, ...]
    sensitivity: Sensitivity | None
    report_only: bool
    reuse: ReuseResult | None = None
    is_baseline: bool = False
    """Whether the run measured a baseline, as opposed to evaluating a change."""
    command: tuple[str, ...] = ("run",)
    """The command that repeats the run, up to the path of the config."""

    @property
    def verdict(self) -> Verdict:
        if not self.reasons:
            return Verdict.PASS
        return self.reasons[0].verdict

    @property
    def exit_code(self) -> int:
        return 0 if self.report_only else self.verdict.exit_code
