"""Bedrock's binary streams are stored as JSON, masked, and replayed so that botocore reads them."""

import base64
import json
import random

import pytest
from botocore.eventstream import EventStreamBuffer

from agentgate.capture.recording import RecordedEvent, RecordedResponse, RecordedStep
from agentgate.capture.redaction import redact_step
from agentgate.capture.streams import ResponseBuffer, pieces
from agentgate.redact import Redactor
from tests.fakes.providers import aws

SECRET = "a-secret-of-some-length"
HALVES = (f"It is {SECRET[:9]}", f"{SECRET[9:]}.")


def store(data, secrets=()):
    buffer = ResponseBuffer(200, aws.EVENT_STREAM, end="")
    buffer.add(data, 5)
    step = RecordedStep(kind="model", name="bedrock", request={}, response=buffer.read()[0])
    return redact_step(step, Redactor(secrets)).response


def read_with_botocore(data):
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    return [(message.headers, json.loads(message.payload)) for message in buffer]


def test_botocore_reads_a_replayed_stream_as_it_read_the_original():
    data = b"".join(
        [
            aws.event("contentBlockDelta", {"delta": {"text": "é\u2028"}, "contentBlockIndex": 0}),
            aws.chunk('{"an agent\'s":   "answer"}'),
            aws.exception("throttlingException", "Slow down."),
        ]
    )
    assert read_with_botocore(b"".join(pieces(store(data)))) == read_with_botocore(data)


def test_random_padding_is_not_stored():
    first, second = (store(aws.event("messageStart", {"role": "assistant", "p": it})) for it in ("a", "abc"))
    assert first == second


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: aws.event("contentBlockDelta", {"delta": {"text": text}, "contentBlockIndex": 1}),
        lambda text: aws.chunk({"type": "content_block_delta", "index": 0, "delta": {"text": text}}),
        aws.chunk,
    ],
)
def test_a_secret_that_is_split_between_events_is_masked(wrap):
    replayed = read_with_botocore(b"".join(pieces(store(b"".join(map(wrap, HALVES)), [SECRET]))))
    text = str([base64.b64decode(it["bytes"]) if "bytes" in it else it for _, it in replayed])
    assert "It is [masked]" in text
    assert "secret" not in text
    assert "length" not in text


def test_a_damaged_stream_never_reads_as_a_whole_one():
    frames = [aws.chunk({"number": number}) for number in range(3)]
    data = b"".join(frames)
    choose = random.Random(15)
    for _ in range(300):
        at = choose.randrange(1, len(data))
        flipped = store(data[:at] + bytes([data[at] ^ choose.randrange(1, 256)]) + data[at + 1 :])
        assert flipped.events is None
        cut = store(data[:at])
        assert len(cut.events) == at // len(frames[0])
        assert cut.end == ("broken" if at % len(frames[0]) else "")


@pytest.mark.parametrize("data", [None, {}, {"error": {}}, {"chunk": {"text": 1}}])
def test_an_event_that_could_not_be_replayed_is_refused_when_it_is_loaded(data):
    with pytest.raises(ValueError, match="each event of a binary stream"):
        RecordedResponse(status=200, type=aws.EVENT_STREAM, events=(RecordedEvent(data=data),))
