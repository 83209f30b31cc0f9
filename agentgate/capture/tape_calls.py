"""Tapes the model calls that were captured in a live turn, and answers those of a played turn."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from agentgate.canonical import Json
from agentgate.capture import tape_keys, tape_replies
from agentgate.capture.completeness import find_blind_spot
from agentgate.capture.http_messages import remove_query_credentials
from agentgate.capture.parsed_calls import ParsedCall
from agentgate.capture.recording import RecordedStep
from agentgate.capture.redaction import shows_secret
from agentgate.capture.tape_values import substitute_in_response
from agentgate.capture.turns import CapturedCall, Miss, ProcessChannel, TurnCapture
from agentgate.llm.endpoints import EndpointKind, find_endpoint
from agentgate.llm.providers.registry import PROVIDERS
from agentgate.llm.tapes.comparison import list_digests
from agentgate.llm.tapes.request_parts import ModelRequest
from agentgate.llm.tapes.taping import TapeMaker, TapePlayer, Taping
from agentgate.records.tape import Doubt, NotReusable, RequestPart, TapedCall
from agentgate.redact import Redactor

# Besides completions and embeddings, these neither read nor change anything that a provider keeps.
_STATELESS_PATH = re.compile(
    r"(?:/models(?:/[^/:]+)?|/moderations|/count[_-]tokens|:countTokens|/responses/input_tokens"
    r"|:embedContent|/api/(?:embeddings|tags|show|version))/?$"
)

_Parts = tuple[RequestPart, ...]


def answer_call(player: TapePlayer, channel: ProcessChannel, call: CapturedCall) -> RecordedStep | Miss:
    """Return the step that answers a model call from the tape. A miss means that the trial has diverged."""
    taped = None if player.divergence else player.answer(_split_request(player, channel, call))
    if taped is None:
        return Miss.LEFT_TAPE
    if taped.key_variables and _find_key_variables(channel, call).isdisjoint(taped.key_variables):
        player.note_doubt(NotReusable(Doubt.OTHER_KEY, taped.key_variables[0]))
        return Miss.LEFT_TAPE
    try:
        response = tape_replies.restore_response(taped, _get_body(call))
    except ValueError:
        player.note_doubt(NotReusable(Doubt.FAILED_CALL))
        return Miss.LEFT_TAPE
    response = substitute_in_response(response, {mark: text for text, mark in player.placeholders.items()})
    player.splitter.note_reply(taped.reply)
    call.paced = player.paced
    call.taped_headers = taped.headers
    return RecordedStep(
        kind="model",
        name=call.name,
        request=call.request(),
        response=response,
        ms=taped.ms,
        events_ms=taped.events_ms,
    )


def tape_turn(
    maker: TapeMaker,
    channel: ProcessChannel,
    turn: TurnCapture,
    calls: Sequence[ParsedCall],
    redactor: Redactor,
) -> list[TapedCall] | NotReusable:
    """Return a live turn's model calls as a tape keeps them, or why they cannot be reused."""
    if doubt := find_unseen_calls(channel, turn):
        return doubt
    taped: list[TapedCall] = []
    failed: list[list[str]] = []
    busy_until = 0.0
    for parsed in calls:
        call = parsed.call
        if call.kind != "model":
            continue
        parts = _split_request(maker, channel, call)
        if isinstance(parts, NotReusable):
            return parts
        if _gave_agent_nothing(parsed):
            failed.append(list_digests(parts))
            continue
        ended = call.ended or call.began + call.ms / 1000
        waited_ms = round(max(ended - max(call.began, busy_until), 0) * 1000)
        busy_until = max(busy_until, ended)
        result = _tape_call(parsed, parts, waited_ms, redactor, maker.placeholders)
        if isinstance(result, NotReusable):
            return result
        key_variables = _find_key_variables(channel, call)
        taped.append(replace(result, key_variables=tuple(sorted(key_variables))))
        # A failure that a retry made good is left out, so a play needs neither the error nor the back-off.
        failed = [digests for digests in failed if digests != list_digests(parts)]
        maker.splitter.note_reply(result.reply)
        maker.key_variables |= key_variables
    if failed:
        return NotReusable(Doubt.FAILED_CALL)
    names = {part.name.name for call in taped for part in call.parts}
    return NotReusable(Doubt.SECRET_IN_REPLY) if redactor.spans(" ".join(names)) else taped


def find_unseen_calls(channel: ProcessChannel, turn: TurnCapture) -> NotReusable | None:
    """Return how the agent may have called a model that is on no tape, even inside a wrapped tool."""
    if channel.tape_doubt:
        return channel.tape_doubt
    if turn.ambiguous or not (channel.has_listener or channel.has_proxied_calls):
        return NotReusable(Doubt.NOT_OBSERVED)
    programs = [child.program for child in channel.list_unheard_children(turn)]
    programs += [name for token, name in channel.tool_programs.items() if token not in channel.heard_children]
    if programs:
        return NotReusable(Doubt.UNREAD_TRAFFIC, PurePosixPath(programs[0]).name)
    return NotReusable(Doubt.NOT_OBSERVED) if find_blind_spot(channel, turn) else None


def _split_request(taping: Taping, channel: ProcessChannel, call: CapturedCall) -> _Parts | NotReusable:
    outgoing = call.outgoing
    if outgoing is None:
        return NotReusable(Doubt.OTHER_ENDPOINT, "a WebSocket")
    if call.unrecordable:
        return NotReusable(Doubt.FAILED_CALL)
    path = str(call.request()["path"]).partition("?")[0]
    endpoint = find_endpoint(path, outgoing.method)
    kind = endpoint.kind if endpoint else EndpointKind.UNREAD
    is_inference = kind in (EndpointKind.COMPLETION, EndpointKind.EMBEDDING) and outgoing.method == "POST"
    is_stateless = outgoing.method in ("GET", "POST") and _STATELESS_PATH.search(path)
    body = _get_body(call)
    if not (is_inference or is_stateless) or (outgoing.body and not body):
        return NotReusable(Doubt.OTHER_ENDPOINT, path)
    # A change that stops giving the key, or gives a made-up one, must meet the provider's refusal.
    key_source: list[Json] = sorted(tape_keys.list_sent_keys(outgoing))
    if not (call.name in PROVIDERS and PROVIDERS[call.name].is_cloud):
        key_source.append(bool(_find_key_variables(channel, call)))
    is_conversation = kind is EndpointKind.COMPLETION
    url = remove_query_credentials(outgoing.url)
    model = endpoint.model if endpoint else ""
    return taping.splitter.split(
        ModelRequest(url, outgoing.headers, body, is_conversation, key_source, model)
    )


def _find_key_variables(channel: ProcessChannel, call: CapturedCall) -> set[str]:
    assert call.outgoing is not None
    return tape_keys.find_key_variables(call.outgoing, call.name, channel.environment)


def _gave_agent_nothing(parsed: ParsedCall) -> bool:
    """Whether a call ended in the provider's failure, or was given up, before any of an answer came."""
    if parsed.step is None:
        return not parsed.call.unrecordable
    return parsed.exchange.outage is not None and (parsed.step.response.status or 0) >= 400


def _tape_call(
    parsed: ParsedCall, parts: _Parts, waited_ms: int, redactor: Redactor, placeholders: Mapping[str, str]
) -> TapedCall | NotReusable:
    call, step, exchange = parsed.call, parsed.step, parsed.exchange
    if exchange.request.uses_stored_state:
        return NotReusable(Doubt.HIDDEN_STATE, "hosted tools or a stored prompt")
    if step is None or call.buffer is None or exchange.unread or exchange.outage:
        return NotReusable(Doubt.FAILED_CALL)
    is_json = step.response.body is not None or step.response.events is not None
    if step.response.status != 200 or step.response.end or not is_json:
        return NotReusable(Doubt.FAILED_CALL)
    response, echoed = tape_replies.remove_echo(step.response, _get_body(call))
    # The agent acts on the reply, so one with a mask in it would not be the same trial.
    if shows_secret(response, redactor):
        return NotReusable(Doubt.SECRET_IN_REPLY)
    response = substitute_in_response(response, placeholders)
    received = b"".join(call.buffer.chunks) if response is step.response and not call.buffer.end else None
    reply = tape_replies.format_reply(response, received)
    headers = tape_replies.select_headers(call.buffer.headers, redactor)
    return TapedCall(parts, reply, response.type, echoed, call.ms, waited_ms, step.events_ms, headers)


def _get_body(call: CapturedCall) -> Mapping[str, Json]:
    body = call.request().get("body")
    return body if isinstance(body, dict) else {}
