"""Cases, as written and as loaded, and the project that holds them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agentgate.canonical import Json
from agentgate.errors import Place
from agentgate.record import record
from agentgate.records.agents import Kind
from agentgate.records.checks import Check
from agentgate.records.config import Config
from agentgate.records.provenance import LoadedFile
from agentgate.records.spec import JsonValue, LiteralValue, Name, Names, Positive, Text, doc, spec

Key = tuple[str, str]
"""A case's suite and id."""

MOST_TURNS = 200


def _a_reason(value: Json) -> Json:
    """`known_failure: false` says that the case is not one; taken for a reason, it would never block."""
    return None if str(value).strip().lower() in ("false", "no", "off", "0", "none", "") else value


@spec
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: LiteralValue


@spec
class WrittenTurn:
    """What the user says and what is asked of the reply, in one entry or in two with roles."""

    input: LiteralValue = None
    role: Literal["user", "assistant"] | None = None
    content: LiteralValue = None
    expected: LiteralValue = None
    checks: tuple[Any, ...] = ()


@spec
class WrittenCase:
    id: Annotated[Name | None, doc("Names the case in its suite; derived from the input if left out.")] = None
    input: Annotated[LiteralValue, doc("Text or any JSON value.")] = None
    conversation: Annotated[
        tuple[WrittenTurn, ...], Field(max_length=2 * MOST_TURNS), doc("Several turns, in place of `input`.")
    ] = ()
    history: Annotated[tuple[Message, ...], doc("Fixed messages that come before the input.")] = ()
    context: Annotated[JsonValue, doc("For judges and your own checks. The agent never sees it.")] = None
    expected: Annotated[
        LiteralValue, doc("What the output must equal, unless a check reads {{expected}}.")
    ] = None
    checks: tuple[Any, ...] = ()
    tags: Names = ()
    known_failure: Annotated[
        Name | None,
        BeforeValidator(_a_reason, json_schema_input_type=str | bool | None),
        doc("Why it fails for now. It is run, but never blocks."),
    ] = None
    timeout: Annotated[Positive | None, doc("Seconds for each call, in place of the agent's.")] = None
    description: Text = ""
    metadata: Annotated[Any, doc("Anything else that you keep with the case. It is ignored.")] = None


@record
class Case:
    suite: str
    id: str
    turns: tuple[Json, ...]
    """What the user says; one input, unless it is a conversation."""
    checks: Mapping[str, Check]
    """Every check that applies, the suite's too, by the digest of its content."""
    place: Place
    tags: tuple[str, ...] = ()
    known_failure: str | None = None
    history: tuple[Message, ...] = ()
    context: Json = None
    expected: Json = None
    """Kept only where a checker of the user's is handed it."""
    timeout: float | None = None

    @property
    def key(self) -> Key:
        return self.suite, self.id

    @property
    def input(self) -> Json:
        return self.turns[0] if len(self.turns) == 1 else list(self.turns)

    @property
    def user_messages(self) -> int:
        return len(self.turns) + sum(message.role == "user" for message in self.history)

    def messages(self, replies: Sequence[Json]) -> list[dict[str, Json]]:
        """The fixed history, then each turn that has one of these replies."""
        messages = [{"role": message.role, "content": message.content} for message in self.history]
        for said, reply in zip(self.turns, replies, strict=False):
            messages += [{"role": "user", "content": said}, {"role": "assistant", "content": reply}]
        return messages

    @property
    def identity(self) -> Json:
        """All that makes it another case when it changes, besides its checks."""
        if len(self.turns) == 1 and not self.history and self.context is None and self.expected is None:
            return self.turns[0]
        history = [[message.role, message.content] for message in self.history]
        return {"turns": self.turns, "history": history, "context": self.context, "expected": self.expected}


@record
class Options:
    """What the command line adds to a project's files."""

    goldens_may_be_missing: bool = False
    cases_may_be_missing: bool = False
    """They are about to be written, so a suite may name a file that is not there, or have none."""
    model: str | None = None
    """In place of the model of every `prompt` agent."""
    mock: bool = False
    """Answer AgentCarousel's cases from their mocks."""
    only_validating: bool = False
    """Nothing will be called, so AgentCarousel's fixtures need neither a model nor mocks."""
    replay: Literal["replayed", "replayed-tools"] | None = None

    @property
    def flags(self) -> tuple[str, ...]:
        model = ("--model", self.model) if self.model else ()
        replay = {None: (), "replayed": ("--replay",), "replayed-tools": ("--replay-tools",)}[self.replay]
        return (*model, *(("--execution-mode", "mock") * self.mock), *replay)


@record
class Project:
    file: Path
    config: Config
    cases: list[Case]
    secrets: tuple[str, ...] = ()
    """Values from the environment that the config marks or uses as credentials."""
    notes: tuple[str, ...] = ()
    """What a reader should know about how another tool's files were understood."""
    named: Path = Path()
    """The file or folder that was loaded. With `options` it loads the same project again."""
    options: Options = Options()
    files: tuple[LoadedFile, ...] = ()

    @property
    def kind(self) -> Kind:
        return self.options.replay or self.config.kind

    @property
    def root(self) -> Path:
        return self.file.resolve().parent
