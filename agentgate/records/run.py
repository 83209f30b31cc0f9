"""`Run` is the versioned record of one evaluation. Baselines, verdicts and reports all derive from it.

A run holds everything that the gate reads, so a stored run gives the same verdict that it gave live.
Its text is already redacted.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final, Literal

from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.record import record
from agentgate.records.case import CaseKey
from agentgate.records.policy import Policy
from agentgate.records.provenance import EmbeddedAuditLog, InputFile, RunEnvironment
from agentgate.records.replay import Replay, ReplayRole
from agentgate.records.run_kind import RunKind, is_deterministic
from agentgate.records.tape import NotReusable
from agentgate.records.trend import TrendPoint
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, Trial, TrialRole
from agentgate.stats.tally import Tally

FORMAT = "agentgate-run"
VERSION: Final = 2
"""Version 2 keeps long replies in blobs. A file of version 1 is a valid one of version 2 that has none."""
RULES_VERSION = 3
"""The version of the gate's rules for new runs. A stored run keeps its own, and with it its verdict.

Since version 2, a threshold does not stand in for a baseline, drift excuses only its own suite's threshold,
a filter does not hide a removed case, and the approval of a weakened case names its suite.
Since version 3, the paired test confirms a block. An older run is decided on the trials that it has.
"""


@record
class UnacceptedDrop:
    """A confirmed drop in a case's pass rate on the default branch, which nobody has accepted."""

    commit: str
    before: Tally


@dataclass(slots=True)
class CaseRecord:
    """A case as a run stores it, with its trials."""

    suite: str
    id: str
    place: Place
    input: Json
    input_id: str
    """A digest of `Case.identity`. If it differs from the baseline's, the case was edited."""
    checks: tuple[str, ...]
    """The digest of each check."""
    tags: tuple[str, ...] = ()
    known_failure: str | None = None
    trials: list[Trial] = field(default_factory=list)
    reference: Tally | None = None
    """In a baseline, and only there, the case's first measurement since it was added, fixed or accepted."""
    first_trials: str | None = None
    """In a baseline, the outcome of the case's first live trial at each merge, as `stats.decay` writes it."""
    broken: UnacceptedDrop | None = None
    recording: str = ""
    """In a replayed run, the digest of the case's recording."""
    user_messages: int = 1
    """The number of turns, plus the user's messages in the case's fixed history."""
    ran_after: tuple[CaseKey, ...] = ()
    """If its first trial failed in a long-lived worker, the last cases that the worker ran before it."""
    tapes: tuple[Trial, ...] = ()
    """In a baseline, summaries of the trials whose tapes later runs play. They add nothing to its counts."""
    replays: tuple[Replay, ...] = ()
    no_tape: NotReusable | None = None
    """Why one of its live trials gave no tape."""

    @property
    def key(self) -> CaseKey:
        return self.suite, self.id

    def completed_trials(self, role: TrialRole = TrialRole.SAMPLE) -> list[Trial]:
        """Return the trials with this role that passed, failed or crashed."""
        return [trial for trial in self.trials if trial.role is role and trial.outcome in COMPLETED_OUTCOMES]

    def shown_trials(self) -> list[Trial]:
        """Return the trials that a report describes: the scored ones, or with none the head's replays."""
        replayed = (it.trial for it in self.replays if it.trial and it.role is not ReplayRole.BASE)
        return self.completed_trials() or [trial for trial in replayed if trial.outcome in COMPLETED_OUTCOMES]

    def head_trials(self) -> list[Trial]:
        """Return every trial of the agent under test, whether it is scored or not."""
        return [trial for trial in self.trials if trial.role not in BASE_ROLES]


@record
class CaseSelection:
    """The filters that limit a run to some of the cases. It is false if there are none."""

    suites: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.suites or self.cases or self.tags)


@record
class EarlyStop:
    """Why a run stopped while the gate still wanted trials."""

    outcome: Outcome
    reason: str
    detail: str = ""
    hint: str = ""
    interrupted: bool = False
    """Whether a signal or a cancellation stopped the run."""


@record
class BaseVersion:
    """The agent as it was before the pull request, if it is available to run for comparison."""

    label: str
    problem: str = ""
    """Why it turned out not to be usable."""
    doubt: str = ""
    """Why its trials are not shown to be the base commit's, so that they cannot clear the change."""
    is_proved: bool = False
    """Whether the files that it loaded have shown it to be the base commit."""
    is_past_baseline: bool = False
    """Whether the stored baseline may have been measured on other code than this."""


@record
class LocalInputs:
    """Digests of what a run depended on outside git. It is resumed only while these stay the same."""

    variables: str
    files: str


@record
class SourceRevision:
    """The revision of the code that a run measured."""

    commit: str = ""
    branch: str = ""


@record
class BasePolicy:
    """The base commit's rules and cases, read from its files. They show whether a change weakens the gate."""

    commit: str
    policy: Policy | None = None
    kind: RunKind = "live"
    cases: tuple[CaseRecord, ...] = ()
    inherited: tuple[str, ...] = ()
    """The contracts that the run took from the base. They are enforced until their removal is approved."""
    problem: str = ""
    """Why there is no policy."""
    shared_recordings: tuple[str, ...] = ()


@record
class ApprovalRecord:
    """What one person approved on one commit of a pull request."""

    by: str
    pull_request: int
    commit: str
    accepts: bool
    """Whether this is the stronger kind of approval, which also covers drops and a locked dataset."""
    grounds: tuple[str, ...]
    """The findings that were approved."""
    levels: dict[str, float] = field(default_factory=dict)
    """The pass rate of each suite in the run that was approved."""
    cost_rise: float | None = None
    """The largest relative rise in cost or tokens in the run that was approved."""


@record
class Shard:
    """One of several jobs among which a run's cases are divided."""

    number: int
    of: int
    for_baseline: bool = False
    accept: tuple[str, ...] = field(default=(), compare=False)
    """The `--accept` patterns of a baseline's shard, which are applied when the shards are merged."""
    baseline: str = field(default="", compare=False)
    """The id of the baseline that `--baseline` named, which the merge must not silently replace."""

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(slots=True, kw_only=True)
class Run:
    """One evaluation of a project. A baseline is a run too."""

    format: Literal["agentgate-run"]
    version: Literal[1, 2]
    id: str
    started: str
    agentgate: str
    """The version of agentgate that made it."""
    kind: RunKind
    config: str
    """The path of the config."""
    source: SourceRevision
    policy: Policy
    flags: tuple[str, ...] = ()
    """The arguments that must follow `config` on a command line to run the same thing."""
    seconds: float = 0.0
    selection: CaseSelection = field(default_factory=CaseSelection)
    fixed_runs: int | None = None
    """The number of trials for each case, if the user chose one."""
    skips_tapes: bool = False
    """Whether the baseline's tapes were to be left unplayed, as with `--live`."""
    first_config: bool = False
    """Whether the base commit has no config, which makes this the pull request that adds the gate."""
    base: BaseVersion | None = None
    stop: EarlyStop | None = None
    notes: tuple[str, ...] = ()
    """Notes on how another tool's files were interpreted."""
    shared_recordings: tuple[str, ...] = ()
    """In a replayed run, the digest of each recorded call that belongs to no case."""
    steady: bool = False
    """In a baseline, whether the agent has been deterministic so far: no reply has ever varied."""
    fingerprint: str = ""
    """A digest of the settings and the code. Trials of runs with the same fingerprint may be pooled."""
    shard: Shard | None = None
    """A shard's run lists every case, but has trials only for its own share."""
    terms: BasePolicy | None = None
    """The base commit's rules and cases."""
    waivers: tuple[ApprovalRecord, ...] = ()
    """The approvals given on the pull request."""
    withheld: str = ""
    """If nothing was run because a secret was not available, the message that says so."""
    from_fork: bool = False
    """Whether a fork's job uploaded the run. The reader sets this, since such a file is not trusted."""
    files: tuple[InputFile, ...] = ()
    """The config and every file that it names, as they were read."""
    environment: RunEnvironment | None = None
    models: tuple[str, ...] = ()
    """The models that the config names. The versions that answered are in each trial's usage."""
    carousel: str = ""
    """An id shared by the runs of one `carousel` command, which are ranked together."""
    trend: tuple[TrendPoint, ...] = ()
    """In a baseline, the measurements that led to it, oldest first and ending with its own."""
    audit: EmbeddedAuditLog | None = None
    """In a baseline that the action stored, the audit log so far."""
    rules_version: int = 1
    local_inputs: LocalInputs | None = None
    code_digest: str = ""
    """If the run plays or stores tapes, a digest of its checkout without documents and comments."""
    checker_files: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each of the user's checkers, the digest of each file of the project that it loaded."""
    edited_checker_files: tuple[str, ...] = ()
    """Those of the files that git shows the change to have edited."""
    check_aliases: dict[str, str] = field(default_factory=dict)
    """For a check whose digest covers a file that the agent then wrote: the digest that it has without it."""
    cases: list[CaseRecord]

    @property
    def is_deterministic(self) -> bool:
        """Whether no live model takes part, so that replies cannot vary and one trial is enough."""
        return is_deterministic(self.kind)

    def trials(self) -> Iterator[Trial]:
        return (trial for case in self.cases for trial in case.trials)
