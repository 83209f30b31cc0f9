"""The data structures that tie each captured call to the process, trial and turn that made it."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from agentgate.canonical import Json
from agentgate.capture.cassette import Cassette
from agentgate.capture.recording import RecordedResponse, RecordedStep, StepKind
from agentgate.capture.routes import ProviderRoute

if TYPE_CHECKING:
    from collections.abc import Callable

    from agentgate.capture.spans import Span
    from agentgate.capture.streams import ResponseBuffer


@dataclass(slots=True)
class TrialCapture:
    """What the turns of one trial have in common."""

    deck: Cassette | None
    used: set[int] = field(default_factory=set)
    steps: list[RecordedStep] = field(default_factory=list)


class CaptureMode(Enum):
    OBSERVE = auto()
    RECORD = auto()
    REPLAY = auto()
    REPLAY_TOOLS = auto()

    def replays(self, kind: StepKind) -> bool:
        """Whether such a call is never passed on."""
        return self is CaptureMode.REPLAY or (self is CaptureMode.REPLAY_TOOLS and kind != "model")


@dataclass(slots=True, eq=False)
class CapturedCall:
    kind: StepKind
    name: str
    request: "Callable[[], dict[str, Json]]"
    """Read only when needed, which in a live run is after the agent has answered."""
    shared: bool = False
    """It sets up a connection, and so belongs to no case."""
    began: float = field(default_factory=time.time)
    ended: float | None = None
    response: RecordedResponse | None = None
    capture: "ResponseBuffer | None" = None
    place: int | None = None
    """The step of the case's recording that answered it."""
    miss: str = ""
    """Why nothing answered it."""
    lost: str = ""
    """Why its provider gave no response at all."""
    unfit: str = ""
    """Why it cannot be recorded."""
    secrets: tuple[str, ...] = ()
    number: str = ""
    """What a wrapped tool's own calls know it by."""
    outer: str = ""
    """The number of the wrapped tool that made it."""
    presumed: str = ""
    """The key that it was answered under, if that takes some of its text for a credential not yet sent."""

    @property
    def ms(self) -> int:
        return max(round(((self.ended or time.time()) - self.began) * 1000), 0)

    def end(self) -> None:
        self.ended = time.time()


@dataclass(slots=True, eq=False)
class TurnCapture:
    """All that reached the proxy during one call of the agent."""

    label: str = ""
    deck: Cassette | None = None
    used: set[int] = field(default_factory=set)
    """The steps that this turn and the earlier ones were answered from."""
    due: int = 0
    """Every step before this one is used."""
    began: float = field(default_factory=time.time)
    calls: list[CapturedCall] = field(default_factory=list)
    spans: "list[Span]" = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    unlabelled: bool = False
    tangled: bool = False
    """A call arrived that may have been this trial's or another's."""
    unread: bool = False
    """A model was called with a client that cannot be listened to."""
    unpriced: bool = False
    """As `unread`, or only for embeddings, which cost something and hide no tool call."""
    problem: str = ""
    """Something arrived that the proxy could not handle."""

    @property
    def touched(self) -> bool:
        return bool(self.calls or self.spans or self.outputs or self.problem or self.unread)


@dataclass(slots=True, eq=False)
class ProcessChannel:
    """An address of the proxy that belongs to one process of the agent."""

    url: str
    routes: dict[str, ProviderRoute]
    environment: dict[str, str] = field(repr=False)
    """What the agent would have had without the proxy."""
    listened: tuple[ProviderRoute, ...] = ()
    """The addresses that the agent calls by itself, while a script inside it listens."""
    takes: dict[str, TurnCapture] = field(default_factory=dict)
    between: TurnCapture = field(default_factory=TurnCapture)
    """What it sent while it had no trial, such as on being imported."""
    declared: set[str] = field(default_factory=set)
    """The tools that tell the proxy whenever they run."""
    deaf: bool = False
    """A process that wraps tools runs without the script that should listen to its model calls."""
    reports_output: bool = False
    has_orphan: bool = False
    """Its server may still be at work on a trial that timed out."""
    servers: dict[str, str] = field(default_factory=dict)
    """The address of each MCP server."""

    def take_for(self, label: str | None) -> TurnCapture | None:
        """None when that cannot be known."""
        if label := (label or "").partition("/")[0]:
            return self.takes.get(label)
        for take in self.takes.values():
            take.unlabelled = True
            take.tangled |= len(self.takes) > 1 or self.has_orphan
        return None if len(self.takes) > 1 else next(iter(self.takes.values()), self.between)
