"""The data structures that tie each captured call to the process, trial and turn that made it."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from agentgate.agents.base import AgentError, AgentResponse, AgentTimeout, Crash
from agentgate.canonical import Json
from agentgate.capture.addresses import AddressBook, ProviderRoute
from agentgate.capture.cassette import Cassette
from agentgate.capture.quoted_inputs import TurnTexts, join_texts
from agentgate.capture.recording import RecordedResponse, RecordedStep, StepKind

if TYPE_CHECKING:
    from agentgate.agents.tool_mocks import MockAnswers
    from agentgate.capture.http_messages import OutgoingRequest
    from agentgate.capture.spans import Span
    from agentgate.capture.streams import ResponseBuffer
    from agentgate.llm.tapes.taping import TapePlayer
    from agentgate.llm.wires.readings import ToolResult
    from agentgate.records.reply import ToolCall
    from agentgate.records.tape import NotReusable

TRIAL_HEADER = "x-agentgate-trial"


class CallRefused(Exception):
    """The call gets no answer, and must not reach the real model or tool."""


class AbandonedTurn(AgentError):
    """The agent went on for too long after it had left its tape, and was not waited for."""


def has_finished(result: AgentResponse | AgentError) -> bool:
    """Whether the agent itself ended a turn, with an answer or a crash."""
    return isinstance(result, AgentResponse | Crash) and not isinstance(result, AgentTimeout)


class CaptureMode(Enum):
    OBSERVE = auto()
    RECORD = auto()
    REPLAY = auto()
    REPLAY_TOOLS = auto()

    def replays(self, kind: StepKind) -> bool:
        """Whether a call of this kind is answered from the recording, and never really made."""
        return self is CaptureMode.REPLAY or (self is CaptureMode.REPLAY_TOOLS and kind != "model")


class Miss(Enum):
    """Why a replay has no answer to a call. Each value completes a sentence about that call."""

    NOT_RECORDED = "is not in the recording"
    USED_UP = "is made more often than it was recorded"
    UNPROVEN_SECRET = "has a value where the recording masks a secret, and that value is not known to be one"
    UNRECORDABLE = "cannot be replayed"
    LEFT_TAPE = "is not on the tape, so this trial is not graded"


@dataclass(slots=True, eq=False)
class CapturedCall:
    """One call of a model, a wrapped tool or an MCP server. It is filled in as the call goes on."""

    kind: StepKind
    name: str
    """The provider, the tool or the MCP server."""
    request: Callable[[], dict[str, Json]]
    """Returns the request as a recording holds it. A live run parses it only after the agent has answered."""
    shared: bool = False
    """Whether it belongs to no case, as a handshake or a call at start-up does."""
    must_be_made: bool = False
    """Whether no recording may answer it, as on a WebSocket that is really connected."""
    address: str = ""
    """The `host:port` to which a model call was sent."""
    began: float = field(default_factory=time.time)
    ended: float | None = None
    response: RecordedResponse | None = None
    """A tool's outcome, or the recorded answer."""
    buffer: "ResponseBuffer | None" = None
    """A live HTTP response, as far as it has arrived."""
    step_index: int | None = None
    """The step of the case's recording that answered it."""
    miss: Miss | None = None
    connection_error: str = ""
    """Why its provider gave no response at all."""
    unrecordable: str = ""
    """Why it cannot be recorded."""
    credentials: tuple[str, ...] = ()
    number: int = 0
    """The number of a wrapped tool's run, by which the calls that it makes refer to it."""
    outer_tool: int | None = None
    """The number of the wrapped tool that made it, 0 if that is unknown, or None outside wrapped tools."""
    presumed_label: str = ""
    """If it has no label, that of the only turn in progress whose input its prompt holds."""
    presumed_key: str = ""
    """The key that it was answered under, if that takes some of its text for a credential not yet sent."""
    outgoing: "OutgoingRequest | None" = None
    """A model call's HTTP request, with its whole address and all its headers."""
    paced: bool = False
    """Whether its answer from a tape is to take as long as it did."""
    is_mocked: bool = False
    taped_headers: tuple[tuple[str, str], ...] = ()
    """The headers of its answer from a tape."""

    @property
    def in_tool(self) -> bool:
        return self.outer_tool is not None

    @property
    def ms(self) -> int:
        return max(round(((self.ended or time.time()) - self.began) * 1000), 0)

    def end(self) -> None:
        self.ended = time.time()

    def describe_miss(self) -> str:
        """Return why a replay could not answer it, in words that follow its name, or "" if it could."""
        if self.miss is Miss.UNRECORDABLE:
            return f"{self.miss.value}: {self.unrecordable}"
        return self.miss.value if self.miss else ""


@dataclass(slots=True)
class TrialCapture:
    """What carries over from one turn of a trial to the next."""

    cassette: Cassette | None
    used_steps: set[int] = field(default_factory=set)
    new_steps: list[RecordedStep] = field(default_factory=list)
    """The steps of the recording that is being made."""
    mock_uses: Counter[tuple[str, int]] | None = None


@dataclass(slots=True)
class TurnMocks:
    """A case's mocks during one turn."""

    answers: "MockAnswers"
    replaced: set[str] = field(default_factory=set)
    """The mocked tools that a framework adapter answers."""
    refusal: str = ""
    """Why a mock cannot be applied. From then on, no model or other tool is called."""
    unmatched: "ToolCall | None" = None
    """The first call that no entry of its mock matched."""


@dataclass(slots=True, eq=False)
class TurnCapture:
    """Everything that was captured during one call of the agent."""

    label: str = ""
    cassette: Cassette | None = None
    used_steps: set[int] = field(default_factory=set)
    """The steps that have answered a call of this turn or an earlier one."""
    next_step: int = 0
    """Every step before this one is used."""
    began: float = field(default_factory=time.time)
    calls: list[CapturedCall] = field(default_factory=list)
    spans: "list[Span]" = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    tool_errors: "list[ToolResult]" = field(default_factory=list)
    """The exceptions of tools, where a framework told a listener of them."""
    texts: TurnTexts = field(default_factory=TurnTexts)
    """What a server was sent for this turn."""
    open_requests: int = 0
    """How many of its requests a server is still working on, which may go on after the answer."""
    ambiguous: bool = False
    """Whether a call arrived that may have been this trial's or another's."""
    may_hold_foreign_calls: bool = False
    """Whether such a call is among its own `calls`."""
    problem: str = ""
    """What went wrong with a message that could not be handled."""
    player: "TapePlayer | None" = None
    """Answers its model calls, if it is played from a tape."""
    on_refusal: Callable[[], None] | None = None
    """It is called whenever the agent is refused something that is not on the tape."""
    mocks: TurnMocks | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.calls or self.spans or self.outputs or self.problem)


@dataclass(slots=True, eq=False)
class SpawnedChild:
    """A process that the agent started, and whose listener has not said hello."""

    program: str
    turn: TurnCapture | None
    """The turn that started it, if that is known."""


@dataclass(slots=True, eq=False)
class BlindSpots:
    """What an agent's process did that could hide a model call.

    A connection or a child can serve later turns too, so these last as long as the process.
    """

    connections: list[str] = field(default_factory=list)
    """The `host:port` of each connection that may carry HTTP, and whose traffic is not reported."""
    children: dict[str, SpawnedChild] = field(default_factory=dict)
    """By the token that the child's hello would carry."""
    listener_problem: str = ""
    has_late_calls: bool = False
    """Whether a server went on using tools for a trial that it had already answered."""

    def __bool__(self) -> bool:
        return bool(self.connections or self.children or self.listener_problem or self.has_late_calls)


@dataclass(slots=True, eq=False)
class ProcessChannel:
    """All that is known of one process of the agent, including its children."""

    proxy_url: str
    routes: dict[str, ProviderRoute]
    """Where the proxy forwards to, by the base-URL variable that was redirected."""
    addresses: AddressBook
    environment: dict[str, str] = field(repr=False)
    """The variables that the agent would have had without agentgate."""
    dummy_keys: dict[str, str] = field(default_factory=dict)
    """The key variables that are not set, with the values that the agent gets in order to play its tapes."""
    turns: dict[str, TurnCapture] = field(default_factory=dict)
    """The turns in progress, by label."""
    between_turns: TurnCapture = field(default_factory=TurnCapture)
    """What arrived while there was no turn, as when the agent was imported."""
    unattributed: TurnCapture = field(default_factory=TurnCapture)
    """What arrived without a label while there were several turns."""
    wrapped_tools: set[str] = field(default_factory=set)
    """The tools that report each of their runs."""
    mcp_servers: dict[str, str] = field(default_factory=dict)
    """The URL of each wrapped MCP server."""
    unlisted_servers: set[str] = field(default_factory=set)
    """The wrapped MCP servers that have not been seen to list all their tools."""
    tools_with_wrapped_result: set[str] = field(default_factory=set)
    """The MCP tools whose output schema has the one property `result`."""
    mocked_tools: set[str] = field(default_factory=set)
    """The tools that any of its turns has mocked."""
    has_listener: bool = False
    blind_spots: BlindSpots = field(default_factory=BlindSpots)
    heard_children: set[str] = field(default_factory=set)
    """The tokens of children whose hello came before their parent's report."""
    tool_children: dict[str, int] = field(default_factory=dict)
    """The number of the wrapped tool that started a child, by the child's token."""
    carries_labels: bool = False
    """Whether a listener passes the label of each incoming request on to the calls made for it."""
    has_proxied_calls: bool = False
    """Whether a process without a listener has sent a model call to its redirected base URL."""
    has_labelled_calls: bool = False
    has_unlabelled_calls: bool = False
    standing_prompt: str = ""
    """The first prompt of a server's first trial, without that trial's input."""
    timed_out_labels: set[str] = field(default_factory=set)
    """The turns that timed out, and on which a server may still be working."""
    tool_programs: dict[str, str] = field(default_factory=dict)
    """The program of each child that a wrapped tool started and that is not ignored, by the child's token."""
    tape_doubt: "NotReusable | None" = None
    """What the process has done that keeps all its trials from being taped or played."""
    is_playing: bool = False
    """Whether its latest turn was played from a tape, so that no model call of its may be sent."""
    was_refused: bool = False
    """Whether it was refused a call that was not on a tape, which may have left it in any state."""

    def verify_label(self, label: str | None, call: CapturedCall) -> str | None:
        """Return a call's label, or None if its prompt holds the input of another trial in progress."""
        own = self.turns.get(label or "")
        if own is None or call.kind != "model" or (len(self.turns) == 1 and self.standing_prompt):
            return label
        prompt = join_texts(call.request().get("body"))
        if len(self.turns) == 1:
            self.standing_prompt = own.texts.remove_from(prompt)
        expected = (own.texts.conversation, self.standing_prompt)
        is_foreign = any(turn.texts.is_quoted_in(prompt, *expected) for turn in self.turns.values())
        return None if is_foreign else label

    def attribute(self, label: str | None) -> TurnCapture | None:
        """Return what collects a call with this label, or None if its turn is over."""
        if label:
            self.has_labelled_calls = True
            return self.turns.get(label)
        if not self.turns:
            return self.between_turns
        self.has_unlabelled_calls = True
        if len(self.turns) == 1 and not self.timed_out_labels:
            return next(iter(self.turns.values()))
        for turn in self.turns.values():
            turn.ambiguous = True
        return self.unattributed

    def presume_label(self, call: CapturedCall) -> str:
        """Return the label of the only turn in progress whose input a model call's prompt holds, or ""."""
        prompt = join_texts(call.request().get("body")) if call.kind == "model" else ""
        quoted = [
            it.label for it in self.turns.values() if it.texts.is_quoted_in(prompt, self.standing_prompt)
        ]
        return quoted[0] if len(quoted) == 1 else ""

    def share_unattributed_calls(self, turn: TurnCapture) -> None:
        """Give a turn that has ended its share of the calls without a label, so that each counts once."""
        is_last = not any(other.ambiguous for other in self.turns.values())
        pending = self.unattributed.calls
        taken = [
            call for call in pending if (call.ended or is_last) and call.presumed_label not in self.turns
        ]
        turn.may_hold_foreign_calls |= any(call.presumed_label != turn.label for call in taken)
        self.unattributed.calls = [call for call in pending if call not in taken]
        turn.calls = sorted([*turn.calls, *taken], key=lambda call: call.began)

    def list_unheard_children(self, turn: TurnCapture) -> list[SpawnedChild]:
        """Return the children that may have worked for a turn unseen. Other turns answer for their own."""
        others = [other for other in self.turns.values() if other is not turn]
        return [child for child in self.blind_spots.children.values() if child.turn not in others]

    def discard(self, call: CapturedCall) -> None:
        """Remove a call that turned out to be none."""
        for turn in (*self.turns.values(), self.between_turns, self.unattributed):
            if call in turn.calls:
                turn.calls.remove(call)

    def note_problem(self, label: str | None, problem: str) -> None:
        """Note that a message could not be handled, so that no turn it may belong to counts as seen whole."""
        own_turn = self.turns.get(label or "")
        for turn in [own_turn] if own_turn else self.turns.values():
            turn.problem = problem

    def note_tape_doubt(self, reason: "NotReusable") -> bool:
        """Note traffic that no tape can hold. Return whether it must be refused, since tapes are playing."""
        if not self.is_playing:
            self.tape_doubt = self.tape_doubt or reason
            return False
        for turn in self.turns.values():
            if turn.player:
                turn.player.note_doubt(reason)
            self.note_refusal(turn)
        self.was_refused = True
        return True

    def note_refusal(self, turn: TurnCapture) -> None:
        """Note that a played turn was refused a call."""
        self.was_refused = True
        if turn.on_refusal:
            turn.on_refusal()

    def note_hello(self, spawn_token: str | None) -> None:
        """Note that a process is observed. `spawn_token` is None unless it is a child."""
        if not spawn_token:
            self.has_listener = True
        elif self.blind_spots.children.pop(spawn_token, None) is None:
            self.heard_children.add(spawn_token)

    def forget_process(self) -> None:
        """Forget what was true only of a process that has ended."""
        self.has_listener = self.has_proxied_calls = False
        self.blind_spots = BlindSpots()
        self.heard_children.clear()
        self.tool_children.clear()
        self.timed_out_labels.clear()
        self.tool_programs.clear()
        self.tape_doubt = None
        self.is_playing = self.was_refused = False
