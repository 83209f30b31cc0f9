"""Matching, framing, masking and the file format, on generated input."""

import copy
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate import canonical
from agentgate.capture import recording, spans, streams
from agentgate.capture.cassette import RequestMatcher
from agentgate.capture.model_exchange import read
from agentgate.capture.recording import RecordedEvent, RecordedResponse, RecordedStep
from agentgate.capture.redaction import redact_step
from agentgate.errors import UsageError
from agentgate.redact import Redactor

TEXT = st.text(max_size=12)
KEYS = (
    st.sampled_from(["choices", "delta", "message", "type", "content", "output", "usage", "error", "index"])
    | TEXT
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=3)
CUTS = st.lists(st.integers(0, 200), max_size=8)


def split_at(whole, cuts):
    return [whole[start:end] for start, end in itertools.pairwise([0, *sorted(cuts), None])]


def key(body, masks=()):
    return RequestMatcher(masks).key("model", "openai", {"path": "/chat/completions", "body": body})


def chat(call_id="call_a", arguments='{"a": 1, "user": "x"}', said="Hi"):
    call = {"id": call_id, "type": "function", "function": {"name": "pay", "arguments": arguments}}
    return {
        "model": "m",
        "messages": [
            {"role": "user", "content": said},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": arguments},
        ],
        "tools": [{"function": {"name": "pay", "description": "Pays.", "parameters": {"id": "a"}}}],
        "tool_choice": "auto",
        "max_tokens": 10,
    }


def test_spelling_ids_and_redacted_text_do_not_matter():
    respelled = chat("call_b", '{"user":"x","a":1.0}', [{"type": "text", "text": "Hi"}]) | {"user": "u-17"}
    assert key(dict(reversed(respelled.items()))) == key(chat())
    days = [chat(said=f"Today is {day}.") for day in ("2027-01-02", "2028-11-30")]
    assert key(days[0]) != key(days[1])
    assert key(days[0], [r"\d{4}-\d\d-\d\d"]) == key(days[1], [r"\d{4}-\d\d-\d\d"])


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return [path]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for name, item in items for leaf in leaves(item, (*path, name))]


@pytest.mark.parametrize("path", leaves(chat()), ids=lambda path: ".".join(map(str, path)))
def test_any_other_change_is_a_miss(path):
    holder = changed = copy.deepcopy(chat())
    for name in path[:-1]:
        holder = holder[name]
    holder[path[-1]] = (
        str(holder[path[-1]]).replace('"x"', '"y"') if "{" in str(holder[path[-1]]) else "other"
    )
    assert key(changed) != key(chat())


@given(OBJECTS, OBJECTS)
def test_tool_arguments_match_exactly_when_they_are_equal(left, right):
    keys = {key(chat(arguments=json.dumps(arguments))) for arguments in (left, right)}
    assert (len(keys) == 1) == canonical.json_equal(left, right)


@given(st.lists(OBJECTS, max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), CUTS)
def test_a_stream_reads_the_same_however_it_is_cut_and_after_a_replay(datas, end, is_sse, cuts):
    frame = f"event: e{end}data: {{}}{end}{end}" if is_sse else f"{{}}{end}"
    data = "".join(
        frame.format(json.dumps({"it": [it, "\u2028"]}, ensure_ascii=False)) for it in datas
    ).encode()

    def captured(chunks):
        capture = streams.ResponseBuffer(200, streams.SSE if is_sse else streams.NDJSON, end="")
        for ms, chunk in enumerate(chunks):
            capture.add(chunk, ms)
        return capture.read()

    response, times = captured(split_at(data, cuts))
    assert [event.data["it"][0] for event in response.events] == datas
    assert list(times) == sorted(times)
    assert captured(streams.pieces(response))[0] == response


@given(TEXT, TEXT, CUTS)
def test_a_secret_is_redacted_wherever_a_stream_cuts_it(before, after, cuts):
    mask, text = Redactor(["canary-0f9e8d7c6b5a"]), f"{before}canary-0f9e8d7c6b5a{after}" * 2
    events = tuple(
        RecordedEvent(data={"delta": {"text": piece}}) for piece in split_at(text, [n // 3 for n in cuts])
    )
    step = RecordedStep(
        kind="model", name="m", request={}, response=RecordedResponse(status=200, events=events)
    )
    assert "".join(event.data["delta"]["text"] for event in redact_step(step, mask).response.events) == mask(
        text
    )


@given(OBJECTS, VALUES)
def test_a_recording_reads_back_as_it_was_written(request, result):
    steps = (
        RecordedStep(
            kind="tool",
            name="t",
            request=request | {"long": "x" * 99},
            response=RecordedResponse(result=result),
        ),
    )
    assert recording.decode(recording.encode(steps), "file") == steps


@given(VALUES)
def test_any_other_file_is_refused_with_a_message(value):
    with pytest.raises(UsageError):
        recording.decode(json.dumps({"format": recording.FORMAT, "version": 1, "steps": [value]}), "file")


@given(
    st.sampled_from(
        ["/chat/completions", "/responses", "/v1/messages", "/models/m:generateContent", "/api/chat"]
    ),
    st.sampled_from([200, 400, 429]),
    st.lists(OBJECTS, min_size=1, max_size=3),
    st.booleans(),
)
def test_a_misshapen_reply_yields_no_tool_call_and_no_exception(path, status, datas, streamed):
    body = {"events": tuple(RecordedEvent(data=data) for data in datas)} if streamed else {"body": datas[0]}
    request = {"path": path, "body": {"model": "m", "tools": [{}]}}
    step = RecordedStep(
        kind="model", name="openai", request=request, response=RecordedResponse(status=status, **body)
    )
    exchange = read(step, {}, Redactor())
    assert not exchange.answered or (exchange.calls, exchange.tokens) == ((), (None,))


@given(st.binary(max_size=40), st.sampled_from(["application/json", "application/x-protobuf"]))
def test_broken_spans_are_refused(data, kind):
    with pytest.raises(ValueError):
        spans.decode(b"\xff" * 11 + data, kind, "")
