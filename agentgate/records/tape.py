"""A tape: for each model call of one live trial, digests of the request's parts and the model's reply.

A later run plays it to the agent's real code. If every request is the same, the model need not be asked.
A tape holds no text of any request, and no secret.
"""

from enum import StrEnum

from agentgate.phrase import Phrase, say
from agentgate.record import record


class PartKind(StrEnum):
    """What a part of a model request is. Parts are reported in this order."""

    ADDRESS = "address"
    MODEL = "model"
    SYSTEM = "system"
    TOOL = "tool"
    PARAMETER = "parameter"
    HEADER = "header"
    KEY = "key"
    """Which headers carry a key, and whether it came from the environment. It is never the key's value."""
    RESULT = "result"
    MESSAGE = "message"
    """A message that is neither the model's own nor a tool's result."""
    REPLY = "reply"
    """One of the model's earlier replies, as the agent sends it back."""
    INPUT = "input"
    """What an embedding or moderation model is given."""
    ORDER = "order"
    """No request has such a part. It names the change where the same parts come in another order."""


_WORDS_WITHOUT_NAME = {
    PartKind.ADDRESS: "the model's address",
    PartKind.MODEL: "the model",
    PartKind.SYSTEM: "the system prompt",
    PartKind.TOOL: "a tool",
    PartKind.PARAMETER: "a parameter",
    PartKind.HEADER: "a header",
    PartKind.KEY: "the way the key is given",
    PartKind.RESULT: "a tool's result",
    PartKind.MESSAGE: "a user message",
    PartKind.REPLY: "the model's earlier reply",
    PartKind.INPUT: "the input of an embedding or moderation model",
    PartKind.ORDER: "the order of the messages or tools",
}
_WORDS_WITH_NAME = {
    PartKind.TOOL: "the tool {}",
    PartKind.PARAMETER: "the parameter {}",
    PartKind.HEADER: "the header {}",
    PartKind.RESULT: "the result of {}",
}


@record
class PartName:
    """Names a part of a request for a reader. It is equal in all cases, so changes can be counted by it."""

    kind: PartKind
    name: str = ""
    """The tool, parameter or header."""

    def describe(self) -> Phrase:
        """Return words such as "the result of `get_order`"."""
        if self.name and self.kind in _WORDS_WITH_NAME:
            return say(_WORDS_WITH_NAME[self.kind], self.name)
        return say(_WORDS_WITHOUT_NAME[self.kind])


@record
class RequestPart:
    """One part of a model request, of which only a digest is kept."""

    name: PartName
    digest: str


@record
class TapedCall:
    """One request to a model, and its successful reply."""

    parts: tuple[RequestPart, ...]
    reply: str
    """The body as it came, streamed or not, without what it repeats of the request. Binary is in base64."""
    content_type: str = ""
    echoed: tuple[str, ...] = ()
    """The request's fields that the reply repeated. They are filled in again when it is played."""
    ms: int = 0
    waited_ms: int = 0
    """How much longer the trial took because of this call. Calls that overlapped share their time."""
    events_ms: tuple[int, ...] = ()
    """When each event of a streamed reply arrived."""
    headers: tuple[tuple[str, str], ...] = ()
    """The response's headers, such as its request id and the rate limits."""
    key_variables: tuple[str, ...] = ()
    """The variables that held the request's key."""


@record
class Tape:
    """The model calls of one trial."""

    turns: tuple[tuple[TapedCall, ...], ...]
    """The agent's calls in each turn. A simulated user's calls follow, as one more turn."""
    masks: str = ""
    """A digest of the `replay.masks` under which the parts were digested, or empty if there were none."""
    key_variables: tuple[str, ...] = ()
    """The names of the variables that held the providers' keys. A run without them can use dummies."""

    @property
    def waited_ms(self) -> int:
        """How long the trial waited for its models."""
        return sum(call.waited_ms for calls in self.turns for call in calls)


class Doubt(StrEnum):
    """Why a trial's model calls cannot be answered from a tape."""

    NO_MODEL_CALLS = "no_model_calls"
    NOT_OBSERVED = "not_observed"
    UNLISTED_HOST = "unlisted_host"
    HIDDEN_STATE = "hidden_state"
    UNREAD_TRAFFIC = "unread_traffic"
    OTHER_ENDPOINT = "other_endpoint"
    OUTSIDE_TRIAL = "outside_trial"
    FAILED_CALL = "failed_call"
    SECRET_IN_REPLY = "secret_in_reply"
    UNFINISHED = "unfinished"
    TOO_LARGE = "too_large"
    MASKS = "masks"
    TOO_SLOW = "too_slow"
    OTHER_KEY = "other_key"
    OTHER_CONVERSATION = "other_conversation"


_DOUBT_WORDS = {
    Doubt.NO_MODEL_CALLS: "the agent called no model",
    Doubt.NOT_OBSERVED: "agentgate does not see this agent's model calls",
    Doubt.UNLISTED_HOST: "the model is at {}, which is no hosted provider and is not in reuse.hosts",
    Doubt.HIDDEN_STATE: "a request depends on something that agentgate cannot see ({})",
    Doubt.UNREAD_TRAFFIC: "the agent may call a model through {}, which agentgate cannot read",
    Doubt.OTHER_ENDPOINT: "calls to {} are not taped",
    Doubt.OUTSIDE_TRIAL: "the agent calls a model outside its trials, such as while it starts",
    Doubt.FAILED_CALL: "a model call failed, was abandoned or could not be read whole",
    Doubt.SECRET_IN_REPLY: "a model's reply held a secret",
    Doubt.UNFINISHED: "the trial timed out or was interrupted",
    Doubt.TOO_LARGE: "the model's replies are too large to keep",
    Doubt.MASKS: "replay.masks has changed, or one of its patterns is too slow",
    Doubt.TOO_SLOW: "with the time that the model took, the turn would pass its timeout",
    Doubt.OTHER_KEY: "the key no longer comes from {}",
    Doubt.OTHER_CONVERSATION: "what the simulated user is shown has changed",
}


@record
class NotReusable:
    """Why a trial has no tape, or why playing one proved nothing."""

    doubt: Doubt
    subject: str = ""
    """The host, field, path or program that it is about."""

    def describe(self) -> Phrase:
        """Return a clause such as "the agent called no model"."""
        words = _DOUBT_WORDS[self.doubt]
        return say(words, self.subject) if "{}" in words else say(words)


class DivergenceKind(StrEnum):
    """How an agent left its tape."""

    CHANGED = "changed"
    EXTRA = "extra"
    MISSING = "missing"
    IN_DOUBT = "in_doubt"


@record
class Divergence:
    """Where and how an agent left its tape. The trial then says nothing about the agent."""

    kind: DivergenceKind
    turn: int
    """It counts from 1."""
    changed: tuple[RequestPart, ...] = ()
    """The parts that differ from the nearest taped request, each with a digest of what it is now."""
    reason: NotReusable | None = None
    """It is set if `kind` is `IN_DOUBT`."""

    @property
    def first_part(self) -> PartName | None:
        return self.changed[0].name if self.changed else None

    def find_unstable_parts(self, again: "Divergence") -> set[PartName]:
        """Return the parts that the same code sent differently in another play of the same tape."""
        digests = {part.name: part.digest for part in self.changed}
        return {part.name for part in again.changed if digests.get(part.name, part.digest) != part.digest}

    def describe(self) -> Phrase:
        """Return a clause such as "the result of `get_order` changed". It names the first changed part."""
        if self.reason:
            return self.reason.describe()
        if self.changed:
            return self.changed[0].name.describe() + say(" changed")
        if self.kind is DivergenceKind.EXTRA:
            return say("the agent made a further model call")
        return say("the agent left out a model call")
