"""The keys of a case as users write it, in `agentgate.yaml` or in a case file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from agentgate import limits
from agentgate.canonical import Json
from agentgate.config.environment import EnvironmentSettings
from agentgate.config.mocks import WrittenMocks
from agentgate.records.case import Message
from agentgate.records.spec import (
    Count,
    JsonValue,
    LiteralValue,
    Name,
    Names,
    Positive,
    Text,
    as_list,
    doc,
    spec,
)

MAX_TURNS = 200

NOT_APPLICABLE = frozenset({"", "none", "null", "nan", "n/a", "n.a.", "na", "#n/a", "-", "--", "–", "—"})
"""What people and programs write, in lower case, where there is no value."""
NEGATIVE_WORDS = NOT_APPLICABLE | {
    *("false", "f", "no", "n", "off", "0", "0.0", "[]", "{}"),
    # A spreadsheet saves its FALSE in the language of its user.
    *("falsch", "faux", "falso", "onwaar", "nein", "non", "nee"),
}


def _drop_negative_reason(value: Json) -> Json:
    """Read `known_failure: false` as "not a known failure". As a reason, it would excuse the case."""
    if str(value).strip().lower() in NEGATIVE_WORDS:
        return None
    return value


@spec
class WrittenTurn:
    """What the user says and what the reply must satisfy, in one entry or in two entries with roles."""

    input: LiteralValue = None
    role: Literal["user", "assistant"] | None = None
    content: LiteralValue = None
    expected: LiteralValue = None
    checks: tuple[Any, ...] = ()


@spec
class WrittenUser:
    """A simulated user: a model writes its messages, and decides when the conversation is over."""

    goal: Annotated[Name, doc("What the user wants, with every fact that the user knows.")]
    persona: Annotated[Text, doc("Who the user is, and how they write.")] = ""
    max_turns: Annotated[Count, Field(ge=1, le=MAX_TURNS), doc("The most messages that it sends.")] = 10

    def __post_init__(self) -> None:
        if not self.goal.strip():
            raise ValueError("`goal` is blank")


@spec
class WrittenCase:
    """One test case: what to send to the agent, and what its reply must satisfy."""

    id: Annotated[Name | None, doc("Names the case in its suite; derived from the input if left out.")] = None
    input: Annotated[LiteralValue, doc("Text or any JSON value.")] = None
    conversation: Annotated[
        tuple[WrittenTurn, ...], Field(max_length=2 * MAX_TURNS), doc("Several turns, in place of `input`.")
    ] = ()
    user: Annotated[WrittenUser | None, doc("A simulated user, in place of `input`.")] = None
    history: Annotated[tuple[Message, ...], doc("Fixed messages that come before the input.")] = ()
    attachments: Annotated[
        tuple[Name, ...],
        BeforeValidator(as_list, json_schema_input_type=list[str] | str),
        Field(max_length=limits.MAX_ATTACHMENTS),
        doc("Images and PDFs that go with the first message, for the agent and the judge."),
    ] = ()
    context: Annotated[JsonValue, doc("For judges and your own checks. The agent never sees it.")] = None
    expected: Annotated[
        LiteralValue, doc("What the output must equal, unless a check reads {{expected}}.")
    ] = None
    # Checks are validated later, once `{{expected}}` has been filled in.
    checks: tuple[Any, ...] = ()
    tags: Names = ()
    known_failure: Annotated[
        Name | None,
        BeforeValidator(_drop_negative_reason, json_schema_input_type=str | bool | None),
        doc("Why it fails for now. It is run, but never blocks."),
    ] = None
    timeout: Annotated[Positive | None, doc("Seconds for each call, in place of the agent's.")] = None
    environment: EnvironmentSettings | None = None
    mocks: Annotated[WrittenMocks | None, doc("By a tool's name, what it does in place of running.")] = None
    description: Text = ""
    metadata: Annotated[Any, doc("Anything else. An agent's `trial` and the environment get it.")] = None
