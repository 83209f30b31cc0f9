"""The fast ways to read and write JSON give what the standard library and pydantic give."""

import json
import random
import struct
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from agentgate import canonical, limits
from agentgate.agents.envelope import parse_response
from agentgate.record import field_names
from agentgate.records.blob import BlobUnavailable
from agentgate.records.reply import Reply, ToolCall, Usage
from agentgate.records.stored_reply import StoredReply, encode_reply, load_without_results
from agentgate.records.trial import Outcome, Trial
from agentgate.store.blobs import BlobSpool


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[18446744073709551616, -9223372036854775809, 1" + "0" * 400 + "]", [2**64, -(2**63) - 1, 10**400]),
        ("[NaN, Infinity, -Infinity, 1e999, 1e-999]", ["NaN", "Infinity", "-Infinity", "Infinity", 0.0]),
        ('["\\ud800", "\\udc00x", "\\ud83d\\ude00", "\\u0000"]', ["?", "?x", "😀", "\0"]),
        ('{"\ud800": 1}', {"?": 1}),
        ('{"a": 1, "b": 2, "a": 3}', {"a": 3, "b": 2}),
        (" [1.0, 1E2, -0, -0.0, true] ", [1.0, 100.0, 0, -0.0, True]),
    ],
    ids=range(6),
)
def test_unusual_values_are_read_exactly(text, value):
    assert repr(canonical.parse(text)) == repr(value)


@pytest.mark.parametrize(
    "text", ["", "[1,]", '"\x01"', "01", "1 2", "\ufeff1", "1.", "1" * 5000], ids=range(8)
)
def test_what_is_not_json_gets_the_standard_message(text):
    with pytest.raises(ValueError) as expected:
        json.JSONDecoder().decode(text)
    with pytest.raises(ValueError) as raised:
        canonical.parse(text)
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("innermost", ["[]", "{}", '{"a": "b"}', "[NaN]"])
@pytest.mark.parametrize(("opening", "closing"), [("[0, ", "]"), ('{"a": ', "}")])
def test_nesting_is_refused_just_past_the_limit(opening, closing, innermost):
    def nest(levels):
        return opening * (levels - 1) + innermost + closing * (levels - 1)

    assert canonical.parse(nest(limits.MAX_NESTING))
    for levels in (limits.MAX_NESTING + 1, 100_000):
        with pytest.raises(ValueError, match="nested more than 64 levels"):
            canonical.parse(nest(levels))


def test_numbers_are_read_to_the_last_bit():
    rng = random.Random(0)
    floats = [value for (value,) in struct.iter_unpack("d", rng.randbytes(80_000)) if abs(value) < 1e308]
    long_ones = [
        f"{rng.getrandbits(rng.randrange(1, 120))}.{rng.getrandbits(70)}e{rng.randrange(-340, 260)}"
        for _ in floats
    ]
    integers = [sign * (2**bits + near) for sign in (1, -1) for bits in range(50, 70) for near in (-1, 0, 1)]
    integers += [rng.randrange(-(10**21), 10**21) // 10 ** rng.randrange(4) for _ in floats]
    text = f"[{json.dumps(floats)}, {json.dumps(integers)}, {', '.join(long_ones)}]"
    assert repr(canonical.parse(text)) == repr(json.loads(text))


@pytest.mark.parametrize(
    "text",
    ['{"a": 1, "a": 2}', '{"b": {"a": "x:y", "a": ":"}}', '{"a": 1, "a": "\\u003A"}', '{"a": NaN, "a": 1}'],
)
def test_arguments_with_two_values_for_a_key_are_refused(text):
    with pytest.raises(ValueError, match="two values"):
        canonical.parse_arguments(text)


def test_arguments_may_repeat_a_key_with_the_same_value():
    assert canonical.parse_arguments('{"a": "1:2", "a": "1:2"}') == {"a": "1:2"}


def test_a_call_reads_the_same_with_a_key_that_means_nothing():
    rng = random.Random(0)
    values = [None, "", "a", 0, 7, {}, {"a": 1}, {"b": 2}, '{"c": 3}', [1]]
    for _ in range(500):
        keys = rng.sample(["args", "arguments", "result", "id"], rng.randrange(5))
        entry = {"name": "refund", **{key: rng.choice(values) for key in keys}}
        response = parse_response({"tool_calls": [entry, entry | {"colour": "red"}]}, None)
        plain, unusual = response.reply.tool_calls
        assert repr(plain) == repr(unusual)


def join_parts(reply):
    return b"{%b}" % b",".join(part[1:-1] for part in encode_reply(reply))


def test_a_reply_is_written_as_pydantic_writes_it():
    call = ToolCall("refund", {"n": 10**30, "é": [1.5, None]}, 'a\n"\x00😀', "failed", "ran", 2)
    calls = (call, ToolCall("lookup", None), ToolCall("count", {}, 0))
    full = Reply({"a": 1.0}, calls, calls[:1], calls[1:], "unseen")
    written = json.loads(join_parts(full))
    assert tuple(written) == field_names(Reply)
    assert (*written["tool_calls"][0], "id") == field_names(ToolCall)
    for reply in (full, Reply(None), Reply("", ())):
        assert join_parts(reply) == TypeAdapter(Reply).dump_json(reply, exclude_defaults=True)


def test_a_stored_reply_can_be_loaded_without_its_results():
    call = ToolCall("refund", {"result": 10**30}, {"text": "long " * 500}, "failed", "ran", 2)
    spool = BlobSpool()

    loaded = load_without_results(spool.put_reply(Reply({"result": 1}, (call,), gap="unseen")))

    assert loaded == Reply({"result": 1}, (replace(call, result=None),), gap="unseen")
    assert load_without_results(spool.put_reply(Reply("long " * 500))) == Reply("long " * 500)
    for content in (b'{"output": 1, "tool_calls": [1]}', b'{"tool_calls": []}', b"{,}"):
        with pytest.raises(BlobUnavailable, match="not a reply"):
            load_without_results(StoredReply(stored=(spool.put(content),)))


def test_a_trial_that_lists_one_blob_in_many_turns_is_not_loaded():
    reply = BlobSpool().put_reply(Reply("a" * limits.MB))
    assert len(Trial(Outcome.FAILED, Usage(), reply=reply, earlier=(reply,) * 2).replies) == 3
    with pytest.raises(BlobUnavailable, match="64 MB together"):
        list(Trial(Outcome.FAILED, Usage(), reply=reply, earlier=(reply,) * 100).replies)
