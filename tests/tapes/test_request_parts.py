"""Requests in every format, split into parts: no change is missed, and hidden state is found."""

import json
import random
from copy import deepcopy

import pytest

from agentgate.llm.tapes.comparison import find_changes, list_digests
from agentgate.llm.tapes.encoding import decode_tape, encode_tape
from agentgate.llm.tapes.request_parts import ModelRequest, RequestSplitter
from agentgate.records.tape import Doubt, NotReusable, Tape, TapedCall

OPENAI = "https://api.openai.com/v1/responses"
SCHEMA = {"type": "object", "properties": {"url": {"type": "string"}, "file_id": {"type": "string"}}}
TOOL = {"name": "get_order", "description": "Looks it up.", "parameters": SCHEMA}
ARGUMENTS = {"url": "https://shop.invalid/1", "file_id": "7"}
BODIES = {
    "https://api.openai.com/v1/chat/completions": {
        "model": "small",
        "temperature": 0.5,
        "tools": [{"type": "function", "function": TOOL}, {"type": "function", "function": {"name": "pay"}}],
        "messages": [
            {"role": "system", "content": "RULES"},
            {"role": "user", "content": "hi"},
            {
                "role": "assistant",
                "tool_calls": [{"id": "ID", "function": {"name": "get_order", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "ID", "content": "RESULT"},
        ],
    },
    OPENAI: {
        "model": "small",
        "instructions": "RULES",
        "tools": [{"type": "function", **TOOL}],
        "input": [
            {"role": "user", "content": "hi"},
            {"type": "function_call", "call_id": "ID", "name": "get_order", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "ID", "output": "RESULT"},
        ],
    },
    "https://api.anthropic.com/v1/messages": {
        "model": "small",
        "system": [{"type": "text", "text": "RULES"}],
        "tools": [TOOL],
        "messages": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "ID", "name": "get_order", "input": ARGUMENTS}],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "ID", "content": "RESULT"},
                    {"type": "text", "text": "hi"},
                ],
            },
        ],
    },
    "https://generativelanguage.googleapis.com/v1beta/models/small:generateContent": {
        "systemInstruction": {"parts": [{"text": "RULES"}]},
        "generationConfig": {"temperature": 0.5, "seed": 1},
        "tools": [{"functionDeclarations": [TOOL]}],
        "contents": [
            {
                "role": "model",
                "parts": [{"functionCall": {"id": "ID", "name": "get_order", "args": ARGUMENTS}}],
            },
            {"parts": [{"functionResponse": {"id": "ID", "name": "get_order", "response": {"a": "RESULT"}}}]},
        ],
    },
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/small/converse": {
        "system": [{"text": "RULES"}],
        "toolConfig": {"tools": [{"toolSpec": TOOL}], "toolChoice": {"auto": {}}},
        "messages": [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": "ID", "name": "get_order"}}]},
            {
                "role": "user",
                "content": [{"toolResult": {"toolUseId": "ID", "content": [{"text": "RESULT"}]}}],
            },
        ],
    },
}


def split(url, body, headers=None, splitter=None):
    return (splitter or RequestSplitter((), ())).split(ModelRequest(url, headers or {}, body))


def rewrite(body, old, new):
    return json.loads(json.dumps(body).replace(old, new))


def list_containers(value):
    children = value.values() if isinstance(value, dict) else value
    nested = (child for child in children if isinstance(child, dict | list))
    return [value, *(container for child in nested for container in list_containers(child))]


def mutate(body, rng):
    """Change, add, remove or move one value anywhere in a body."""
    body = deepcopy(body)
    container = rng.choice(list_containers(body))
    keys = list(container) if isinstance(container, dict) else list(range(len(container)))
    value = rng.choice([None, 0, 1, True, "", "x", [], {}, [1], {"type": "text"}])
    action = rng.choice(["change", "remove", "move", "add"]) if keys else "add"
    key = rng.choice(keys or [0])
    if action == "change":
        container[key] = value
    elif action == "remove":
        del container[key]
    elif isinstance(container, list):
        container.append(container.pop(key) if action == "move" else value)
    elif action == "move" and container is not body and container is not body.get("generationConfig"):
        container[key] = container.pop(key)
    else:
        container["added"] = value
    return body


@pytest.mark.parametrize(("url", "body"), BODIES.items())
def test_every_change_to_a_body_changes_a_digest_whatever_was_split_before(url, body):
    rng, used = random.Random(19), RequestSplitter((), ())
    original = split(url, body)
    for _ in range(600):
        changed = mutate(body, rng)
        split(url, body, splitter=used)
        parts = split(url, changed, splitter=used)
        assert parts == split(url, changed)
        if json.dumps(changed) != json.dumps(body) and not isinstance(parts, NotReusable):
            assert list_digests(parts) != list_digests(original), changed
            assert find_changes(original, parts)


@pytest.mark.parametrize(("url", "body"), BODIES.items())
def test_each_format_names_its_parts_alike(url, body):
    def name_changes(old, new):
        parts = split(url.replace(old, new), rewrite(body, old, new))
        return [str(part.name.describe()) for part in find_changes(split(url, body), parts)]

    assert name_changes("RESULT", "other") == ["the result of `get_order`"]
    assert name_changes("RULES", "other") == ["the system prompt"]
    assert name_changes("Looks", "Sets") == ["the tool `get_order`"]
    assert name_changes("small", "large") == ["the model"]
    assert name_changes("ID", "made-up") == []


def test_results_that_are_swapped_between_calls_that_only_the_server_holds_differ():
    def send_results(*ids):
        splitter = RequestSplitter((), ())
        splitter.note_reply('{"id": "resp_1"}')
        results = [
            {"type": "function_call_output", "call_id": it, "output": str(number)}
            for number, it in enumerate(ids)
        ]
        return split(OPENAI, {"input": results, "previous_response_id": "resp_1"}, splitter=splitter)

    assert find_changes(send_results("a", "b"), send_results("b", "a"))


def _send_part(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    "body",
    [
        _send_part({"type": "image", "source": {"type": "url", "url": "https://a.invalid/b.png"}}),
        _send_part({"type": "document", "source": {"type": "file", "file_id": "file_1"}}),
        _send_part({"type": "input_image", "image_url": "HTTPS://a.invalid/b.png"}),
        _send_part({"type": "input_file", "file_url": "https://a.invalid/b.pdf"}),
        _send_part({"type": "tool_result", "content": [{"source": {"url": "https://a.invalid/b.png"}}]}),
        _send_part({"image": {"source": {"s3Location": {"uri": "s3://a/b"}}}}),
        {"contents": [{"parts": [{"fileData": {"fileUri": "gs://a/b"}}]}]},
        {"systemInstruction": {"parts": [{"file_data": {"file_uri": "files/b"}}]}},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]},
        {"cachedContent": "cachedContents/1"},
        {"extra_body": {"google": {"cached_content": "cachedContents/1"}}},
        {"data_sources": [{"type": "azure_search"}]},
        {"guardrailConfig": {"guardrailVersion": "DRAFT"}},
        {"web_search_options": {}},
        {"model": "@preset/support"},
        {"model": "arn:aws:bedrock:us-east-1:1:prompt/ABC"},
    ],
    ids=json.dumps,
)
def test_a_request_that_points_to_what_a_server_keeps_is_in_doubt(body):
    assert split(OPENAI, body).doubt is Doubt.HIDDEN_STATE


@pytest.mark.parametrize(
    ("origin", "is_reused"),
    [
        ("https://api.openai.com", True),
        ("https://shop.openai.azure.com", True),
        ("https://europe-west4-aiplatform.googleapis.com", True),
        ("https://llm.internal:8443", True),
        ("http://a.models.invalid:81", True),
        ("http://api.openai.com", False),
        ("https://api.openai.com:8443", False),
        ("https://api.openai.com.shop.invalid", False),
        ("https://llm.internal", False),
        ("http://127.0.0.1:11434", False),
    ],
)
def test_only_hosted_providers_and_listed_hosts_are_reused(origin, is_reused):
    splitter = RequestSplitter(("LLM.internal:8443", "*.models.invalid"), ())
    parts = split(f"{origin}/v1/responses", {"input": "hi"}, splitter=splitter)
    assert isinstance(parts, tuple) == is_reused


def test_a_mask_covers_a_header_or_a_parameter_only_if_it_matches_its_name_too():
    def list_changes(*masks):
        requests = [({"seed": day}, {"anthropic-beta": f"tools-2026-01-0{day}"}) for day in (1, 2)]
        parts = [split(OPENAI, *request, RequestSplitter((), masks)) for request in requests]
        return [part.name.name for part in find_changes(*parts)]

    assert list_changes(r"\d+") == ["seed", "anthropic-beta"]
    assert list_changes(r"seed: \d+") == ["anthropic-beta"]


def test_a_stored_tape_reads_as_it_was_and_a_damaged_one_is_refused():
    calls = tuple(TapedCall(split(url, body), "{}", "application/json") for url, body in BODIES.items())
    tape = Tape((calls, ()), "masks", ("OPENAI_API_KEY",))
    data = encode_tape(tape)
    assert decode_tape(data) == tape
    edits = [
        (b'"version":1', b'"version":2'),
        (b'"parts":[0,', b'"parts":[999,'),
        (b'"parts":[0,', b'"parts":[-1,'),
        (b'["address"', b'["other"'),
        (b"application/json", rb"a\r\nb: c"),
        (data, data[:-9]),
        (data, b"[]"),
    ]
    for old, new in edits:
        with pytest.raises(ValueError):
            decode_tape(data.replace(old, new))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"metadata": {"try": "1"}}, {"metadata": {"try": 1}}),
        ({"metadata": {"question": "short"}}, {"metadata": {"question": "long" * 200}}),
        ({"safety_identifier": "a" * 64}, {"safety_identifier": "a" * 65}),
        (BODIES[OPENAI], rewrite(BODIES[OPENAI], '"ID"', '"get_order:1"')),
        (BODIES[OPENAI], rewrite(BODIES[OPENAI], '"ID"', json.dumps("a" * 41))),
    ],
)
def test_a_label_or_a_call_id_that_a_provider_may_refuse_is_a_change(before, after):
    assert find_changes(split(OPENAI, before), split(OPENAI, after))
