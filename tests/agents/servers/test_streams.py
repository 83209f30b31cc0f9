"""Streams and text in a server's own format, and every way in which a stream can fail to finish."""

import itertools
import json
import random
import time

from agentgate.agents.base import AgentError, AgentRequest
from agentgate.agents.servers.ag_ui import AgUiApi
from agentgate.agents.servers.ai_sdk import AiSdkApi
from agentgate.agents.servers.base import ApiOptions, ServerTurn
from agentgate.agents.servers.events import read_events
from agentgate.agents.servers.openai import OpenAiApi
from agentgate.agents.servers.streamed_reply import StreamedReply
from agentgate.errors import Place
from agentgate.net.http import HttpResponse
from agentgate.records.case import Case
from tests.agents.support import first_trials, outcomes, trials
from tests.fakes.agent import Raw

SSE = {"Content-Type": "text/event-stream"}
NDJSON = {"Content-Type": "application/x-ndjson"}
TEXT = {"Content-Type": "text/plain; charset=utf-8"}
ANSWER = "Hi 42\nthere ✓"
PIECES = ["Hi", " 42", "\nthere ✓"]
DELETE = {"name": "delete", "args": {"id": 1}}


def encode_sse(*events):
    """An event is its data, or its name and its data."""
    frames = []
    for event in events:
        name, data = event if isinstance(event, tuple) else ("", event)
        lines = (data if isinstance(data, str) else json.dumps(data)).split("\n")
        frames.append(f"event: {name}\r\n" * bool(name) + "".join(f"data: {line}\r\n" for line in lines))
    return "".join(f"{frame}\r\n" for frame in frames).encode()


def sse(*events):
    return Raw(200, encode_sse(*events), SSE)


def ndjson(*lines, headers=NDJSON):
    return Raw(200, "".join(json.dumps(line) + "\n" for line in lines).encode(), headers)


def break_off(body, headers=SSE):
    """The connection closes after one HTTP chunk, without the last one."""
    return Raw(200, iter([b"%x\r\n%s\r\n" % (len(body), body)]), headers | {"Transfer-Encoding": "chunked"})


def run_replies(project, serve, replies, checks=({"equals": ANSWER},), **settings):
    agent = serve(lambda request: replies[request.path.partition("?case=")[2].replace("%20", " ")])
    cases = [{"id": name, "input": name, "checks": checks} for name in replies]
    settings = agent.settings | {"url": agent.url + "?case={{input}}"} | settings
    project.config(cases, agent=settings, concurrency=1)
    return project.run("--runs", 1)


def assert_crashes(project, words_by_case):
    found = first_trials(project)
    for name, words in words_by_case.items():
        assert (name, found[name]["outcome"]) == (name, "crashed")
        assert words in found[name]["error"], name


def test_the_usual_streams_and_plain_text_need_no_settings(project, serve):
    tokens = [{"type": "token", "content": piece} for piece in PIECES]
    status = {"type": "status", "content": "Thinking"}
    replies = {
        "text": Raw(200, ANSWER.encode(), TEXT),
        "unlabelled text": Raw(200, ANSWER.encode()),
        "envelope as text": Raw(200, {"output": ANSWER}, TEXT),
        "no marker": sse(*PIECES),
        "lines as json": ndjson(*tokens, headers={"Content-Type": "application/json"}),
        "raw": sse(*PIECES, "[DONE]"),
        "quoted": sse(
            ("metadata", {"run_id": "1"}), *(("data", json.dumps(it)) for it in PIECES), ("end", "")
        ),
        "named": sse(("status", "Thinking"), *(("token", it) for it in PIECES), ("done", "ok")),
        "typed": sse(status, *tokens, {"type": "tool_end", "output": "x", "error": "y"}, {"type": "done"}),
        "repeated at the end": sse(*tokens, {"type": "done", "content": ANSWER}),
        "final": sse({"delta": "Let me look"}, {"type": "final", "answer": ANSWER}),
        "envelope": sse(
            {"delta": "Hi"}, {"output": ANSWER, "usage": {"input_tokens": 3, "output_tokens": 1}}
        ),
        "roles": sse({"role": "tool", "content": "x"}, {"role": "assistant", "content": ANSWER}, "[DONE]"),
        "comments": Raw(200, b": ping\n\n" + encode_sse(*PIECES, "[DONE]")),
        "ollama": ndjson(*({"message": {"content": it}, "done": False} for it in PIECES), {"done": True}),
    }
    result = run_replies(project, serve, replies)
    assert outcomes(project) == {name: ["passed"] for name in replies}, result.text
    assert first_trials(project)["envelope"]["usage"]["input_tokens"] == 3


def test_a_stream_that_does_not_finish_is_a_crash_whatever_it_had_said(project, serve):
    whole = encode_sse(*PIECES)
    bad = {
        "first reply breaks": (break_off(whole), "connection broke"),
        "only closes": (Raw(200, iter([whole]), SSE), "only by closing"),
        "text breaks": (break_off(ANSWER.encode(), TEXT), "connection broke"),
        "text only closes": (Raw(200, iter([ANSWER.encode()]), TEXT), "nothing shows that it is whole"),
        "half an event": (Raw(200, encode_sse({"delta": ANSWER}) + b'data: {"del', SSE), "not whole JSON"),
        "half a line": (Raw(200, ndjson({"delta": ANSWER}).body + b'{"del', NDJSON), "not JSON"),
        "half an envelope": (Raw(200, b'{"output": "Hi', TEXT), "not JSON"),
        "page": (Raw(200, b"<!DOCTYPE html><p>Log in", {"Content-Type": "text/html"}), "a web page"),
        "error event": (sse(*PIECES, ("error", "boom"), "[DONE]"), "reported an error: boom"),
        "error object": (sse(*PIECES, {"error": {"message": "429 boom", "code": 500}}, "[DONE]"), "boom"),
        "error status": (sse(*PIECES, {"status": "error", "message": "boom"}, "[DONE]"), "boom"),
        "unknown": (sse({"kind": "x", "words": ANSWER}, "[DONE]"), "agent.reply.output"),
        "usual marker missing": (sse(*PIECES), "ends the server's other streams"),
        "endless": (Raw(200, itertools.repeat(whole * 5000), SSE), "larger than 10 MB"),
        "too many": (Raw(200, b"data: a\n\n" * 200_001, SSE), "more than 200,000 events"),
    }
    run_replies(project, serve, {name: reply for name, (reply, _) in bad.items()})
    assert_crashes(project, {name: words for name, (_, words) in bad.items()})


def test_a_stream_that_trickles_on_times_out(project, serve):
    def trickle():
        while True:
            yield encode_sse("a")
            time.sleep(0.05)

    run_replies(project, serve, {"slow": Raw(200, trickle(), SSE)}, timeout=0.5)
    assert_crashes(project, {"slow": "no answer within 0.5 s"})


def test_an_error_with_the_status_of_an_outage_is_retried(project, serve):
    limited = encode_sse("Hi", {"error": {"message": "slow down", "status": 429}})
    replies = iter([Raw(200, limited, SSE), break_off(limited), sse(*PIECES, "[DONE]")])
    project.config(
        [{"id": "a", "input": "a", "expected": ANSWER}], agent=serve(lambda _: next(replies)).settings
    )
    assert project.run("--runs", 1).code == 0
    assert outcomes(project) == {"a": ["outage", "outage", "passed"]}


def test_reply_paths_and_a_named_end_fit_any_stream(project, serve):
    words = [{"kind": "say", "out": {"words": piece}} for piece in PIECES]
    call = {"kind": "tool", **DELETE}
    replies = {
        "quiet": sse(*words, {"used": 5}, ("bye", {"used": 9})),
        "deletes": sse(call, *words, ("bye", "")),
        "unfinished": sse(*words, "[DONE]"),
    }
    paths = {"output": "out.words", "tool_calls": "$[?@.kind == 'tool']", "input_tokens": "$.used"}
    checks = [{"equals": ANSWER}, {"tools": {"never": ["delete"]}}]
    run_replies(project, serve, replies, checks, reply=paths, stream_end="bye")
    assert outcomes(project) == {"quiet": ["passed"], "deletes": ["failed"], "unfinished": ["crashed"]}
    assert first_trials(project)["quiet"]["usage"]["input_tokens"] == 9


def test_a_call_before_the_break_is_kept_and_a_call_without_a_result_was_only_asked_for(project, serve):
    call = [{"type": "TOOL_CALL_CHUNK", "toolCallId": "1", "toolCallName": "delete", "delta": '{"id": 1}'}]
    snapshot = [
        {"id": "u", "role": "user", "content": "?"},
        {"id": "a", "role": "assistant", "toolCalls": [{"id": "1", "function": {"name": "delete"}}]},
        {"id": "t", "role": "tool", "toolCallId": "1", "content": "", "error": "locked"},
        {"id": "b", "role": "assistant", "content": "It is locked"},
    ]
    finished = {"type": "RUN_FINISHED"}
    said = {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": "Hi"}
    replies = {
        "breaks": break_off(encode_sse(*call)),
        "asks": sse(*call, finished),
        "snapshot": sse({"type": "MESSAGES_SNAPSHOT", "messages": snapshot}, finished),
        "unknown": sse(said, {"type": "TOOL_RAN"}, finished),
        "cancelled": sse(said, finished | {"outcome": {"type": "cancelled"}}),
        "misshapen": sse(said | {"delta": 5}, finished),
    }
    result = run_replies(project, serve, replies, [{"tools": {"never": ["delete"]}}], api="ag-ui")
    assert result.cases["breaks"]["tool_calls"][0]["args"] == {"id": 1}
    assert result.cases["asks"]["tool_calls"][0]["seen"] == "asked"
    assert result.cases["snapshot"]["tool_calls"][0]["error"] == "locked"
    assert trials(project)["unknown"][0]["outcome"] == "incomplete"
    assert_crashes(project, {"breaks": "connection broke", "cancelled": "cancelled", "misshapen": "shape"})


def test_no_stream_that_is_cut_before_its_end_marker_gives_an_answer():
    generator = random.Random(20)
    request = AgentRequest(Case("s", "c", ("?",), {}, Place("f")), "id")

    def read(api_type, body):
        api = api_type(ApiOptions(None, None, None, stream=True, stream_end=None))
        turn = ServerTurn(request, {}, {}, StreamedReply(()), is_delimited=True)
        turn.sent = api.build_body(turn)
        try:
            events = read_events(HttpResponse(200, {"content-type": "text/event-stream"}, body))
            return api.read_stream(events, turn).reply.output
        except AgentError:
            return None

    for _ in range(20):
        pieces = ["a", *("".join(generator.choices('a "\n\u2028é:', k=3)) for _ in range(3))]
        streams = {
            OpenAiApi: [
                *({"choices": [{"delta": {"content": it}}]} for it in pieces),
                {"choices": [{"delta": {}, "finish_reason": "stop"}]},
            ],
            AgUiApi: [
                *({"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": it} for it in pieces),
                {"type": "RUN_FINISHED"},
            ],
            AiSdkApi: [
                *({"type": "text-delta", "id": "0", "delta": it} for it in pieces),
                {"type": "finish"},
                "[DONE]",
            ],
        }
        for api_type, events in streams.items():
            body = encode_sse(*events)
            assert read(api_type, body) == "".join(pieces)
            for length in generator.sample(range(len(body.rstrip())), 30):
                assert read(api_type, body[:length]) is None
