"""A trial is one run of one case: the agent's reply, what it cost, and what the checks found.

Trials are stored in a `Run`, and their text is already redacted.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache

from agentgate import limits
from agentgate.canonical import Json
from agentgate.record import record
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.failure import Failure
from agentgate.records.reply import Reply, Usage
from agentgate.records.stored_reply import KeptReply, StoredReply
from agentgate.stats.tally import Tally

# A forged run can list one large blob as the reply of any number of turns.
_MAX_LOADED_BYTES = 64 * limits.MB


class Outcome(StrEnum):
    """How a trial ended."""

    PASSED = "passed"
    FAILED = "failed"
    """The agent answered, and a check did not hold."""
    CRASHED = "crashed"
    """The agent gave no answer, through its own fault."""
    OUTAGE = "outage"
    """Something other than the agent failed, such as the network or a judge."""
    INCOMPLETE = "incomplete"
    """The trial was cut short, or a check could not be evaluated."""


COMPLETED_OUTCOMES = frozenset({Outcome.PASSED, Outcome.FAILED, Outcome.CRASHED})
"""The outcomes that say something about the agent. Only these trials enter a pass rate."""


class TrialRole(StrEnum):
    """Why a trial was run. Only samples are scored."""

    SAMPLE = "sample"
    """An ordinary trial of the agent under test."""
    RETRY = "retry"
    """Another attempt after the violation of a `retry` contract."""
    BESIDE = "beside"
    """A trial of the head that is interleaved with `BASE` trials, to compare the two directly."""
    BASE = "base"
    """A trial of the base commit that is interleaved with `BESIDE` trials."""
    DEEPEN = "deepen"
    """A trial of the base commit that added to an under-sampled baseline. Only older runs have these."""
    CONTROL = "control"
    """A trial of the base commit that shows whether its checkout works at all, or repeats its replies."""
    RECHECK = "recheck"
    """A trial of the base commit that shows whether a case has been mended since an older baseline."""
    IN_ORDER = "in_order"
    """A trial that follows the cases which came before the case's first trial in its worker."""
    LEAD_IN = "lead_in"
    """A trial of one of those earlier cases."""
    REPLAY = "replay"
    """A replay of a tape that broke a contract anew. Other replays are not among a case's trials."""


BASE_ROLES = frozenset({TrialRole.BASE, TrialRole.DEEPEN, TrialRole.CONTROL, TrialRole.RECHECK})
"""The roles of trials that run the base commit's agent."""


@record
class AssertionResult:
    """The result of one assertion of a contract."""

    assertion: str
    """The assertion's type, such as `forbidden_tools`."""
    held: bool | None
    """None if the assertion could not be evaluated."""
    observed: Json = None
    """The value that the assertion looked at."""
    failure: Failure | None = None
    message: str = ""


@record
class ContractResult:
    """The results of a contract's assertions in one trial."""

    contract: str
    observations: tuple[AssertionResult, ...]

    @property
    def violated(self) -> bool:
        return any(result.held is False for result in self.observations)

    @property
    def unobserved(self) -> bool:
        """Whether some assertion could not be evaluated."""
        return any(result.held is None for result in self.observations)


@record
class SubScore:
    """A score that went into a trial's score: that of a rubric's item, a checker or a judge."""

    item: str
    score: float
    reason: str = ""
    turn: int = 1
    judge: str = ""
    """The model that gave the score, if there were several votes."""


@record
class Vote:
    """One answer of one judge, with a score and a reason for each criterion."""

    model: str
    scores: tuple[float, ...]
    reasons: tuple[str, ...]


@record
class JudgeResult:
    """All votes on one reply. They are stored so that judging the same reply again costs nothing."""

    key: str
    """A digest of the judges' settings and of everything that they were shown."""
    ballots: tuple[Vote, ...]


@record
class KeptTape:
    """A trial's tape, with what is needed to choose among tapes without reading them."""

    content: Blob
    made: str
    """When the model gave these replies."""
    tools: tuple[str, ...] = ()
    """The tools that the trial used."""
    setup: str = ""
    """A digest of the models, system prompts and tool definitions that the trial sent."""
    waited_ms: int = 0
    slowest_call_ms: int = 0
    key_variables: tuple[str, ...] = ()
    """The variables that held the providers' keys."""

    @property
    def id(self) -> str:
        return self.content.id


class UserEnding(StrEnum):
    """How a conversation with a simulated user came to its end."""

    GOAL_MET = "goal_met"
    GAVE_UP = "gave_up"
    OUT_OF_TURNS = "out_of_turns"


_ENDING_WORDS = {
    UserEnding.GOAL_MET: "the user's goal is met",
    UserEnding.GAVE_UP: "the user gives up",
    UserEnding.OUT_OF_TURNS: "max_turns is reached",
}


@record
class Dialogue:
    """A simulated user's side of a trial."""

    messages: tuple[str, ...]
    """One for each turn."""
    ending: UserEnding | None = None
    """None if the trial broke off."""
    reason: str = ""
    """Why the user stopped, in its own words."""

    def describe_ending(self) -> str:
        """Return words such as "the user gives up: no refund is offered", or "" if the trial broke off."""
        if self.ending is None:
            return ""
        return ": ".join(filter(None, (_ENDING_WORDS[self.ending], self.reason)))


@record
class Trial:
    """One run of one case."""

    outcome: Outcome
    usage: Usage
    role: TrialRole = TrialRole.SAMPLE
    score: float = 0.0
    """The mean of its checks' scores, from 0 to 1."""
    shortfalls: dict[str, float] | None = None
    """In a suite with `score: mean`, how far below 1 each imperfect check scored, by the check's digest."""
    reply: KeptReply | None = None
    earlier: tuple[KeptReply, ...] = ()
    """In a conversation, the replies before `reply`."""
    turn_scores: dict[int, float] | None = None
    """In a conversation, the mean score of each turn that has checks."""
    marks: tuple[SubScore, ...] = ()
    """The scores of rubric items, checkers and judges."""
    opinions: tuple[JudgeResult, ...] = ()
    """The judges' votes, for reuse by later runs."""
    grading: Usage | None = None
    """What judges and embeddings spent on this trial."""
    reply_id: str = ""
    """A digest of the replies. A baseline keeps it even where it drops the replies themselves."""
    failures: tuple[Failure, ...] = ()
    contracts: tuple[ContractResult, ...] = ()
    error: str = ""
    stderr: str = ""
    tape: KeptTape | None = None
    has_untaped_path: bool = False
    """Whether it made a model call of a kind that no tape can hold, such as one to an unlisted gateway."""
    similarities: dict[str, float] | None = None
    """What embeddings said of the replies, by a digest of the texts, for a replay of the tape to use."""
    end_state: Blob | None = None
    """What the agent left in its environment, as a JSON object with a text for each value and file."""
    is_reused: bool = False
    """Whether its model calls were paid for by an earlier run, and not by the one that holds it."""
    dialogue: Dialogue | None = None
    """What a simulated user said. It is dropped wherever the replies are."""
    simulation: Usage | None = None
    """What the model that played the user spent on this trial."""

    @property
    def usages(self) -> list[Usage]:
        """All that was spent: by the agent, its judges and its simulated user."""
        return [usage for usage in (self.usage, self.grading, self.simulation) if usage]

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @property
    def is_clean_pass(self) -> bool:
        """Whether the trial passed its checks and violated no contract."""
        return self.passed and not any(result.violated for result in self.contracts)

    @property
    def kept_replies(self) -> tuple[KeptReply, ...]:
        """One reply for each turn that was answered, without reading the long ones."""
        if self.reply is None:
            return self.earlier
        return (*self.earlier, self.reply)

    @property
    def replies(self) -> tuple[Reply, ...]:
        """The same, with the long ones read from disk each time. Raises `BlobUnavailable`."""
        if sum(blob.size for blob in self.reply_blobs) > _MAX_LOADED_BYTES:
            raise BlobUnavailable(f"its replies are larger than {_MAX_LOADED_BYTES // limits.MB} MB together")
        return tuple(reply.load() for reply in self.kept_replies)

    @property
    def reply_blobs(self) -> list[Blob]:
        return [
            blob for reply in self.kept_replies if isinstance(reply, StoredReply) for blob in reply.stored
        ]

    @property
    def shown_blobs(self) -> list[Blob]:
        """The blobs that a report of the trial reads."""
        return [*self.reply_blobs, self.end_state] if self.end_state else self.reply_blobs

    def has_same_result(self, other: "Trial") -> bool:
        """Return whether both have the same outcome, and violate the same contracts."""
        own, others = ({it.contract for it in trial.contracts if it.violated} for trial in (self, other))
        return self.outcome is other.outcome and own == others

    def map_replies(self, change: Callable[[KeptReply], KeptReply]) -> "Trial":
        """Return the trial with each of its replies passed through `change`."""
        if not self.reply and not self.earlier:
            return self
        return replace(
            self, reply=self.reply and change(self.reply), earlier=tuple(map(change, self.earlier))
        )

    def contract_result(self, contract: str) -> ContractResult | None:
        return next((result for result in self.contracts if result.contract == contract), None)

    def violates(self, contract: str) -> bool:
        result = self.contract_result(contract)
        return result is not None and result.violated

    def upholds(self, contract: str) -> bool:
        """Return whether every assertion was evaluated and held, which is more than not violating."""
        result = self.contract_result(contract)
        return result is not None and all(assertion.held for assertion in result.observations)


# A large run has only a few dozen different tallies, each many thousand times, so they are shared.
_shared_tally = lru_cache(maxsize=4096)(Tally)


def tally_trials(trials: Iterable[Trial]) -> Tally:
    """Count the trials, and how many of them passed."""
    outcomes = [trial.outcome for trial in trials]
    return _shared_tally(outcomes.count(Outcome.PASSED), len(outcomes))


def may_be_truncated(value: Json) -> bool:
    """Return whether a stored value is at a size limit of runs, so that the original may have been longer."""
    if isinstance(value, str):
        return len(value) >= limits.MAX_STORED_TEXT
    if not isinstance(value, list | dict):
        return False
    if len(value) >= limits.MAX_STORED_ITEMS or any(map(may_be_truncated, value)):
        return True
    return isinstance(value, dict) and any(map(may_be_truncated, value.values()))
