"""The run: the one versioned record from which baselines, verdicts and reports all derive.

A run holds everything that the gate reads, so a stored run gives the verdict that it gave live.
Its text is already masked.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Literal

from agentgate import limits
from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.record import record
from agentgate.records.agents import Kind, is_exact
from agentgate.records.case import Key
from agentgate.records.failure import Failure
from agentgate.records.policy import Policy
from agentgate.records.provenance import EmbeddedAuditLog, InputFile, RunEnvironment
from agentgate.records.reply import Reply, Usage
from agentgate.records.trend import TrendPoint
from agentgate.stats.tally import Tally

FORMAT = "agentgate-run"
VERSION = 1


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    OUTAGE = "outage"
    INCOMPLETE = "incomplete"


COMPLETED_OUTCOMES = frozenset({Outcome.PASSED, Outcome.FAILED, Outcome.CRASHED})


class TrialRole(StrEnum):
    """Why a trial was run. Only samples are scored."""

    SAMPLE = "sample"
    RETRY = "retry"
    """Another attempt at a `retry` contract."""
    BESIDE = "beside"
    """On the pull request, in turn with a trial on the base commit."""
    BASE = "base"
    DEEPEN = "deepen"
    """On the base commit, to add to a thin baseline."""
    CONTROL = "control"
    """On the base commit, to show that its checkout works at all."""


BASE_ROLES = frozenset({TrialRole.BASE, TrialRole.DEEPEN, TrialRole.CONTROL})


@record
class AssertionResult:
    """What one assertion of a contract saw."""

    assertion: str
    held: bool | None
    """None when it had nothing to observe."""
    observed: Json = None
    failure: Failure | None = None
    message: str = ""


@record
class ContractResult:
    contract: str
    observations: tuple[AssertionResult, ...]

    @property
    def violated(self) -> bool:
        return any(seen.held is False for seen in self.observations)

    @property
    def unobserved(self) -> bool:
        return any(seen.held is None for seen in self.observations)


@record
class SubScore:
    """A score behind a trial's own: a rubric's item, or a checker's or a judge's opinion."""

    item: str
    score: float
    reason: str = ""
    turn: int = 1
    judge: str = ""
    """Whose vote it is, where there were several."""


@record
class Vote:
    """One vote of one judge: a score and a reason for each criterion."""

    model: str
    scores: tuple[float, ...]
    reasons: tuple[str, ...]


@record
class JudgeResult:
    """What the judges made of one reply, kept so that the same reply is not paid for again."""

    key: str
    """A digest of the judges and of all that they were shown."""
    ballots: tuple[Vote, ...]


@record
class Trial:
    """One case, run once."""

    outcome: Outcome
    usage: Usage
    role: TrialRole = TrialRole.SAMPLE
    score: float = 0.0
    """The mean of its checks' scores, from 0 to 1."""
    shortfalls: dict[str, float] | None = None
    """In a suite scored by its mean: how far each check that was not perfect fell short of 1."""
    reply: Reply | None = None
    earlier: tuple[Reply, ...] = ()
    """In a conversation, the replies before `reply`."""
    turn_scores: dict[int, float] | None = None
    """In a conversation, the mean score of each turn that has checks."""
    marks: tuple[SubScore, ...] = ()
    opinions: tuple[JudgeResult, ...] = ()
    grading: Usage | None = None
    """What judges and embeddings spent on it."""
    reply_id: str = ""
    """Equal for equal replies. A baseline keeps it where it drops the reply."""
    failures: tuple[Failure, ...] = ()
    contracts: tuple[ContractResult, ...] = ()
    error: str = ""
    stderr: str = ""

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @property
    def replies(self) -> tuple[Reply, ...]:
        """One for each turn that was answered."""
        return (*self.earlier, self.reply) if self.reply else self.earlier

    def contract_result(self, contract: str) -> ContractResult | None:
        return next((result for result in self.contracts if result.contract == contract), None)

    def violates(self, contract: str) -> bool:
        result = self.contract_result(contract)
        return result is not None and result.violated

    def upholds(self, contract: str) -> bool:
        result = self.contract_result(contract)
        return result is not None and all(seen.held for seen in result.observations)


# A large run has a few dozen different tallies, each many thousand times.
_one_tally = lru_cache(maxsize=4096)(Tally)


def tally_trials(trials: Iterable[Trial]) -> Tally:
    outcomes = [trial.outcome for trial in trials]
    return _one_tally(outcomes.count(Outcome.PASSED), len(outcomes))


@record
class UnacceptedDrop:
    """A confirmed drop on the default branch that nobody has accepted."""

    commit: str
    before: Tally


@dataclass(slots=True)
class CaseRecord:
    suite: str
    id: str
    place: Place
    input: Json
    input_id: str
    checks: tuple[str, ...]
    tags: tuple[str, ...] = ()
    known_failure: str | None = None
    trials: list[Trial] = field(default_factory=list)
    reference: Tally | None = None
    """In a baseline: the pinned measurement that slow decay is judged against."""
    broken: UnacceptedDrop | None = None
    recording: str = ""
    """In a replayed run: the digest of its recording."""
    user_messages: int = 1
    """Its turns, and the user's messages in its fixed history."""

    @property
    def key(self) -> Key:
        return self.suite, self.id

    def completed_trials(self, role: TrialRole = TrialRole.SAMPLE) -> list[Trial]:
        return [trial for trial in self.trials if trial.role is role and trial.outcome in COMPLETED_OUTCOMES]

    def head_trials(self) -> list[Trial]:
        """Everything that the agent under test did, scored or not."""
        return [trial for trial in self.trials if trial.role not in BASE_ROLES]


@record
class CaseSelection:
    suites: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.suites or self.cases or self.tags)


@record
class EarlyStop:
    """Why no more trials could be run."""

    outcome: Outcome
    reason: str
    detail: str = ""
    hint: str = ""


@record
class BaseVersion:
    """The version before the pull request, where it is on offer for second opinions."""

    label: str
    problem: str = ""
    """Why it turned out not to be usable."""


@record
class SourceRevision:
    """The code that a run measured."""

    commit: str = ""
    branch: str = ""


@record
class BasePolicy:
    """The base commit's rules and cases, read from its files."""

    commit: str
    policy: Policy | None = None
    kind: Kind = "live"
    cases: tuple[CaseRecord, ...] = ()
    inherited: tuple[str, ...] = ()
    """The run's contracts that are the base's, kept until their removal is approved."""
    problem: str = ""
    """Why there is no policy."""
    shared_recordings: tuple[str, ...] = ()


@record
class ApprovalRecord:
    """What one person cleared, on one commit of a pull request."""

    by: str
    pull_request: int
    commit: str
    accepts: bool
    grounds: tuple[str, ...]
    levels: dict[str, float] = field(default_factory=dict)
    """The pass rate of each suite in the run that was cleared."""


@record
class Shard:
    number: int
    of: int
    for_baseline: bool = False

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(slots=True, kw_only=True)
class Run:
    format: Literal["agentgate-run"]
    version: Literal[1]
    id: str
    started: str
    agentgate: str
    kind: Kind
    config: str
    source: SourceRevision
    policy: Policy
    flags: tuple[str, ...] = ()
    """What must follow `config` on a command line to run the same thing."""
    seconds: float = 0.0
    selection: CaseSelection = field(default_factory=CaseSelection)
    fixed_runs: int | None = None
    first_config: bool = False
    """The base commit has no config, so this is the pull request that adds the gate."""
    base: BaseVersion | None = None
    stop: EarlyStop | None = None
    notes: tuple[str, ...] = ()
    """How another tool's files were understood."""
    shared_recordings: tuple[str, ...] = ()
    """In a replayed run: the digest of each recorded call that belongs to no case."""
    steady: bool = False
    """In a baseline: no reply has ever varied."""
    fingerprint: str = ""
    """Equal for runs of the same settings and code, whose trials may be pooled."""
    shard: Shard | None = None
    """It lists every case, and has trials of this share only."""
    terms: BasePolicy | None = None
    waivers: tuple[ApprovalRecord, ...] = ()
    withheld: str = ""
    """The secret for want of which nothing was run."""
    from_fork: bool = False
    """Set by whoever reads a run that a fork's job uploaded."""
    files: tuple[InputFile, ...] = ()
    """The config and all that it names, as they were read."""
    environment: RunEnvironment | None = None
    models: tuple[str, ...] = ()
    """Those that the config names. The versions that answered are in each trial's usage."""
    carousel: str = ""
    """Shared by the runs of one `carousel`, which are ranked together."""
    trend: tuple[TrendPoint, ...] = ()
    """In a baseline: the measurements that led to it, oldest first and ending in its own."""
    audit: EmbeddedAuditLog | None = None
    """In a baseline that the action stored."""
    cases: list[CaseRecord]

    @property
    def is_deterministic(self) -> bool:
        """Its replies cannot vary, so one trial says everything."""
        return is_exact(self.kind)

    def trials(self) -> Iterator[Trial]:
        return (trial for case in self.cases for trial in case.trials)


def may_be_truncated(value: Json) -> bool:
    """A run keeps so much of a text, a list or an object, and one of that size may have been longer."""
    if isinstance(value, str):
        return len(value) >= limits.MAX_STORED_TEXT
    if isinstance(value, list | dict):
        inside = [*value, *value.values()] if isinstance(value, dict) else value
        return len(value) >= limits.MAX_STORED_ITEMS or any(map(may_be_truncated, inside))
    return False
