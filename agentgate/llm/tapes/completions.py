"""Tapes and plays the calls that agentgate itself makes for a `prompt` agent."""

from functools import cache
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from agentgate.errors import UsageError
from agentgate.llm.client import ModelClient
from agentgate.llm.endpoints import find_endpoint
from agentgate.llm.tapes.request_parts import ModelRequest
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer, Taping
from agentgate.llm.types import Completion, Prompt, ProviderError
from agentgate.llm.wires.base import SHAPE_ERRORS
from agentgate.records.tape import Doubt, NotReusable, RequestPart, TapedCall
from agentgate.redact import Redactor

_CONTENT_TYPE = "application/vnd.agentgate.completion+json"


def tape_completion(
    maker: TapeMaker,
    models: ModelClient,
    model: str,
    prompt: Prompt,
    completion: Completion,
    redactor: Redactor,
) -> list[TapedCall] | NotReusable:
    """Return one live call as a tape keeps it, or why it cannot be reused."""
    parts = _split_prompt(maker, models, model, prompt)
    if isinstance(parts, NotReusable):
        return parts
    reply = _build_adapter().dump_json(completion).decode()
    if redactor.spans(" ".join([reply, *(part.name.name for part in parts)])):
        return NotReusable(Doubt.SECRET_IN_REPLY)
    maker.key_variables.update(models.list_key_variables(model))
    ms = round(completion.latency_ms)
    return [TapedCall(parts, reply, _CONTENT_TYPE, ms=ms, waited_ms=ms)]


def play_completion(player: TapePlayer, models: ModelClient, model: str, prompt: Prompt) -> Completion | None:
    """Return the taped answer to a prompt, or None if the trial has diverged."""
    taped = player.answer(_split_prompt(player, models, model, prompt))
    if taped is None:
        return None
    try:
        return _build_adapter().validate_json(taped.reply)
    except ValueError:
        player.note_doubt(NotReusable(Doubt.FAILED_CALL))
        return None


def _split_prompt(
    taping: Taping, models: ModelClient, model: str, prompt: Prompt
) -> tuple[RequestPart, ...] | NotReusable:
    """Split the request as it is sent, so that another provider, address or wire format changes it too."""
    try:
        url, request = models.preview_request(model, prompt)
        endpoint = find_endpoint(urlsplit(url).path)
        if endpoint and endpoint.wire and endpoint.wire.read_request(request.body).uses_stored_state:
            return NotReusable(Doubt.HIDDEN_STATE, "hosted tools or a stored prompt")
    except (ProviderError, UsageError, *SHAPE_ERRORS):
        return NotReusable(Doubt.FAILED_CALL)
    key_source = [model.partition(":")[0], *models.list_key_variables(model)]
    return taping.splitter.split(ModelRequest(url, request.headers or {}, request.body, True, key_source))


@cache
def _build_adapter() -> TypeAdapter[Completion]:
    return TypeAdapter(Completion)
