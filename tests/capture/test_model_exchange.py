"""One request and its response are read whole, in every wire format, or are marked as unread."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.capture.model_exchange import read
from agentgate.capture.recording import RecordedEvent, RecordedResponse, RecordedStep
from agentgate.llm.endpoints import EndpointKind, find_endpoint, is_model_request
from agentgate.net.errors import ErrorKind
from agentgate.redact import Redactor
from tests.fakes.providers.streams import chunk

CHAT, RESPONSES, MESSAGES, OLLAMA = "/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"
GEMINI, INTERACTIONS = "/v1beta/models/m:generateContent", "/v1beta/interactions"


def exchange(path, reply, end="", **request):
    """Read a 200 whose body is `reply`, or whose events are if it is a list."""
    content = {"body": reply}
    if isinstance(reply, list):
        events = (RecordedEvent(text=it) if isinstance(it, str) else RecordedEvent(data=it) for it in reply)
        content = {"events": tuple(events)}
    response = RecordedResponse(status=200, end=end, **content)
    sent = {"method": "POST", "path": path, "body": {"model": "m", **request}}
    return read(RecordedStep(kind="model", name="openai", request=sent, response=response), {}, Redactor())


def summarize(found):
    assert (found.unread, found.outage) == ("", None)
    return [(call.id, call.name, call.args) for call in found.calls]


def function(name, arguments="{}", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def chat(*messages):
    return {"choices": [{"message": message, "finish_reason": "stop"} for message in messages]}


def chat_stream(*pieces):
    return [*(chunk({"tool_calls": [piece]}) for piece in pieces), chunk({}, "tool_calls"), "data: [DONE]"]


def output(*items, **fields):
    return {"id": "resp_1", "status": "completed", "output": list(items), **fields}


def message(*blocks, **fields):
    return {"content": list(blocks), "stop_reason": "end_turn", **fields}


def candidate(*parts, **fields):
    return {"candidates": [{"content": {"parts": list(parts)}, "finishReason": "STOP", **fields}]}


PAY_ITEM = {"type": "function_call", "call_id": "1", "name": "pay", "arguments": "{}"}
PAY_BLOCK = {"type": "tool_use", "id": "1", "name": "pay", "input": {}}
PAY_PART = {"functionCall": {"id": "1", "name": "pay"}}
PAY_STEP = {"type": "function_call", "id": "1", "name": "pay", "arguments": {}}
PAY_DONE = {"type": "response.output_item.done", "output_index": 0, "item": PAY_ITEM}
COMPLETED = {"type": "response.completed", "response": output()}
PAY_BLOCK_EVENTS = [
    {"type": "message_start", "message": message()},
    {"type": "content_block_start", "index": 0, "content_block": PAY_BLOCK},
    {"type": "content_block_stop", "index": 0},
]
PAY_STEP_EVENTS = [{"event_type": "step.start", "index": 0, "step": PAY_STEP}]
INTERACTION_END = {"event_type": "interaction.completed", "interaction": {"status": "requires_action"}}


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (CHAT, chat({"content": "hi"}, {"tool_calls": [function("pay", id="1")]})),
        (CHAT, chat_stream(function("p", "", id="1", index=0), function("ay", index=0))),
        (RESPONSES, [PAY_DONE, COMPLETED]),
        (RESPONSES, [PAY_DONE, COMPLETED | {"response": output(PAY_ITEM | {"id": "another"})}]),
        (MESSAGES, [*PAY_BLOCK_EVENTS, ": keep-alive", {"type": "message_stop"}]),
        (MESSAGES, [*PAY_BLOCK_EVENTS, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]),
        (MESSAGES, [{"type": "message_start", "message": message(PAY_BLOCK)}, {"type": "message_stop"}]),
        (GEMINI, [candidate({"text": "hi"}), candidate(PAY_PART, index=1)]),
        (INTERACTIONS, {"status": "requires_action", "steps": [PAY_STEP]}),
        (INTERACTIONS, [*PAY_STEP_EVENTS, INTERACTION_END]),
        (OLLAMA, [{"message": {"tool_calls": [function("pay", {}, id="1")]}}, {"done": True}]),
    ],
)
def test_a_call_is_read_once_wherever_the_format_puts_it(path, reply):
    assert summarize(exchange(path, reply)) == [("1", "pay", {})]


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        (CHAT, chat({"tool_calls": [function("pay"), {"type": "new"}]})),
        (CHAT, chat({"tool_calls": [function("pay")], "new_calls": [{}]})),
        (CHAT, chat({"tool_calls": [function("pay")], "content": [{"type": "new"}]})),
        (CHAT, [{"type": "new"}, *chat_stream(function("pay"))]),
        (CHAT, ['data: {"choices": [', *chat_stream(function("pay"))]),
        (CHAT, chat_stream(function("pay", index=0), {"type": "new", "index": 0})),
        (RESPONSES, output({"type": "new"}, PAY_ITEM)),
        (RESPONSES, output({"type": "message", "content": [{"type": "new"}]}, PAY_ITEM)),
        (RESPONSES, output(PAY_ITEM, status="in_progress")),
        (RESPONSES, [PAY_DONE, {"type": "response.new.done"}, COMPLETED]),
        (RESPONSES, [PAY_DONE, {"no": "type"}, COMPLETED]),
        (RESPONSES, output(PAY_ITEM, "misshapen")),
        (MESSAGES, message({"type": "new"}, PAY_BLOCK)),
        (MESSAGES, message({"type": "tool_use"}, PAY_BLOCK)),
        (MESSAGES, [*PAY_BLOCK_EVENTS, {"type": "new"}, {"type": "message_stop"}]),
        (GEMINI, candidate({"new": {}}, PAY_PART)),
        (INTERACTIONS, {"status": "completed", "steps": [{"type": "new_call"}, PAY_STEP]}),
        (INTERACTIONS, [*PAY_STEP_EVENTS, {"event_type": "new"}, INTERACTION_END]),
    ],
)
def test_what_is_unknown_makes_an_exchange_unread_and_keeps_its_calls(path, reply):
    found = exchange(path, reply)
    assert found.unread
    assert [call.name for call in found.calls] == ["pay"]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["pay", "look"]), st.dictionaries(st.text(max_size=3), st.text(max_size=5))
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["counted", "zero", "none"]),
    st.sampled_from(["first", "every", "none"]),
    st.integers(1, 9),
)
def test_streamed_calls_are_told_apart_however_a_server_numbers_them(calls, indexes, ids, size):
    pieces = []
    for number, (name, arguments) in enumerate(calls):
        text = json.dumps(arguments)
        index = {"counted": {"index": number}, "zero": {"index": 0}, "none": {}}[indexes]
        for start in range(0, len(text), size):
            piece = function("" if start else name, text[start : start + size], **index)
            if ids == "every" or (ids == "first" and not start):
                piece["id"] = f"call_{number}"
            pieces.append(piece)
    assert [call[1:] for call in summarize(exchange(CHAT, chat_stream(*pieces)))] == calls


def test_old_and_custom_calls_are_read_and_broken_arguments_are_marked():
    custom = {"id": "1", "type": "custom", "custom": {"name": "sql", "input": "drop"}}
    found = exchange(CHAT, chat({"tool_calls": [custom, function("pay", '{"a": '), function("pay", "[]")]}))
    assert [(call.args, call.invalid_args) for call in found.calls] == [
        ({"input": "drop"}, False),
        ('{"a": ', True),
        ("[]", True),
    ]
    deltas = [{"name": "pay", "arguments": '{"a"'}, {"arguments": ": 1}"}]
    old = [*(chunk({"function_call": delta}) for delta in deltas), chunk({}, "function_call")]
    assert summarize(exchange(CHAT, old)) == [("", "pay", {"a": 1})]
    [cut] = exchange(CHAT, [chunk({"tool_calls": [function("pay", "")]}, "length")]).calls
    assert cut.invalid_args


def test_arguments_that_vertex_streams_value_by_value_are_joined():
    pieces = [
        {"name": "pay", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].name", "stringValue": "A"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.to[0].name", "stringValue": "da"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.amount", "numberValue": 5}]},
    ]
    found = exchange(GEMINI, [candidate({"functionCall": piece}) for piece in pieces])
    assert summarize(found) == [("", "pay", {"to": [{"name": "Ada"}], "amount": 5})]


MCP = {"type": "mcp_call", "id": "1", "name": "pay", "arguments": "{}"}
SERVER_USE = {"type": "server_tool_use", "id": "1", "name": "bash_code_execution", "input": {}}
SERVER_ERROR = {"type": "bash_code_execution_tool_result_error", "error_code": "unavailable"}
PYTHON = {"index": 0, "type": "python", "arguments": "{}"}


@pytest.mark.parametrize(
    ("path", "tool", "reply", "name", "failed"),
    [
        (
            RESPONSES,
            {"type": "web_search_preview"},
            output({"type": "web_search_call", "id": "1"}),
            "web_search_preview",
            False,
        ),
        (
            RESPONSES,
            {"type": "file_search"},
            output({"type": "file_search_call", "status": "failed"}),
            "file_search",
            True,
        ),
        (RESPONSES, {"type": "mcp"}, output(MCP | {"error": "down"}), "pay", True),
        (
            RESPONSES,
            {"type": "shell"},
            output({"type": "shell_call", "call_id": "1"}, {"type": "shell_call_output", "call_id": "1"}),
            "shell",
            False,
        ),
        (
            MESSAGES,
            {"type": "code_execution_20250825"},
            message(
                SERVER_USE,
                {"type": "bash_code_execution_tool_result", "tool_use_id": "1", "content": SERVER_ERROR},
            ),
            "code_execution",
            True,
        ),
        (
            GEMINI,
            {"codeExecution": {}},
            candidate(
                {"executableCode": {"code": "1/0"}}, {"codeExecutionResult": {"outcome": "OUTCOME_FAILED"}}
            ),
            "code_execution",
            True,
        ),
        (
            GEMINI,
            {"googleSearch": {}},
            candidate(
                {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB"}},
                {"toolResponse": {"toolType": "GOOGLE_SEARCH_WEB"}},
                groundingMetadata={"webSearchQueries": ["q"]},
            ),
            "google_search",
            False,
        ),
        (
            GEMINI,
            {"retrieval": {}},
            [candidate(groundingMetadata={"groundingChunks": [{"retrievedContext": {}}]})],
            "retrieval",
            False,
        ),
        (
            INTERACTIONS,
            {"type": "url_context"},
            {
                "status": "completed",
                "steps": [
                    {"type": "url_context_call", "id": "1"},
                    {"type": "url_context_result", "call_id": "1", "is_error": True},
                ],
            },
            "url_context",
            True,
        ),
        (
            CHAT,
            {"type": "code_interpreter"},
            [
                chunk({"executed_tools": [PYTHON]}),
                chunk({"executed_tools": [PYTHON | {"output": "2"}]}, "stop"),
            ],
            "code_interpreter",
            False,
        ),
    ],
)
def test_a_hosted_tool_is_a_call_with_its_own_result(path, tool, reply, name, failed):
    found = exchange(path, reply, tools=[tool])
    [call] = found.calls
    assert (call.name, call.hosted, bool(call.result.error), found.unread) == (name, True, failed, "")


def test_an_approval_request_is_only_asked_for_and_a_refusal_is_its_error():
    [asked] = exchange(RESPONSES, output(MCP | {"type": "mcp_approval_request"})).calls
    assert (asked.name, asked.hosted, asked.result) == ("pay", False, None)
    refusal = {"type": "mcp_approval_response", "approval_request_id": "1", "approve": False}
    [result] = exchange(RESPONSES, output(), input=[refusal]).results
    assert (result.call_id, result.error) == ("1", "the call was not approved")


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("An error occurred while running the tool.", True),
        ("Error: ValueError('no')\n Please fix your mistakes.", True),
        ("Card declined\n\nFix the errors and try again.", True),
        ("Invalid input for tool pay: not a number", True),
        ('{"error": "declined"}', True),
        ('{"type": "text", "text": "Error executing tool pay: declined"}', True),
        ('{"error": null}', False),
        ('{"error": 0.02, "estimate": 5}', False),
        ("Errors found: 0. Error: is how a bad line begins.", False),
    ],
)
def test_a_frameworks_words_for_an_exception_are_an_error(text, failed):
    messages = [
        {"tool_calls": [function("pay", id="1")]},
        {"role": "tool", "tool_call_id": "1", "content": text},
    ]
    [result] = exchange(CHAT, chat({}), messages=messages).results
    assert (result.name, result.value, bool(result.error)) == ("pay", text, failed)


def test_results_without_ids_answer_calls_by_name_and_order():
    asked = [{"function_call": {"name": name, "args": {"n": n}}} for n, name in enumerate(["a", "b", "a"])]
    answers = [("b", {"result": 1}), ("a", {"error": "no"}), ("a", {"result": 2})]
    answered = [{"functionResponse": {"name": name, "response": value}} for name, value in answers]
    found = exchange(GEMINI, candidate(), contents=[{"role": "model", "parts": asked}, {"parts": answered}])
    assert [call.result.value for call in found.request.history] == [answers[n][1] for n in (1, 0, 2)]
    assert [result.error for result in found.results] == ["", "no", ""]


def test_a_request_continues_only_its_own_conversation():
    question = {"role": "user", "content": "hi"}
    first = exchange(RESPONSES, output(PAY_ITEM), input=[question])
    later = [{"previous_response_id": "resp_1"}, {"input": [PAY_ITEM]}, {"input": [question, question]}]
    apart = [{"previous_response_id": "resp_2"}, {"input": [question]}, {"input": "judge this"}]
    assert all(exchange(RESPONSES, output(), **request).continues(first) for request in later)
    assert not any(exchange(RESPONSES, output(), **request).continues(first) for request in apart)


@pytest.mark.parametrize(
    ("names", "description", "choice", "is_output"),
    [
        (["final_result"], "The final response which ends this conversation", "auto", True),
        (["pay", "final_result"], "A refund.", "required", True),
        (["final_result"], "Closes the account.", "auto", False),
        (["final_result", "answer"], "Closes the account.", "required", False),
    ],
)
def test_a_name_alone_makes_no_output_tool(names, description, choice, is_output):
    tools = [{"type": "function", "function": {"name": name, "description": description}} for name in names]
    found = exchange(CHAT, chat({"tool_calls": [function("final_result")]}), tools=tools, tool_choice=choice)
    assert (len(found.output_calls), len(found.calls)) == (is_output, not is_output)


def test_compaction_advisors_and_hour_long_cache_writes_are_counted():
    own = {"input_tokens": 10, "output_tokens": 5, "cache_creation_input_tokens": 40}
    own["cache_creation"] = {"ephemeral_1h_input_tokens": 30}
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "advisor_message", "model": "large", "input_tokens": 7, "output_tokens": 1},
        {"type": "message", **own},
    ]
    tokens = exchange(MESSAGES, message(usage=own | {"iterations": iterations})).tokens
    assert [(it.model, it.input, it.output, it.cache_written_1h) for it in tokens] == [
        ("openai:m", 180_000, 3500, 0),
        ("openai:large", 7, 1, 0),
        ("openai:m", 50, 5, 30),
    ]


def failed_with(code):
    return [
        {"type": "response.failed", "response": output(status="failed", error={"code": code, "message": "x"})}
    ]


@pytest.mark.parametrize(
    ("path", "reply", "kind"),
    [
        (RESPONSES, failed_with("server_error"), ErrorKind.UNAVAILABLE),
        (RESPONSES, failed_with("rate_limit_exceeded"), ErrorKind.RATE_LIMITED),
        (RESPONSES, failed_with("insufficient_quota"), ErrorKind.QUOTA),
        (RESPONSES, failed_with("invalid_prompt"), None),
        (RESPONSES, [{"type": "error", "code": "server_error", "message": "x"}], ErrorKind.UNAVAILABLE),
        (RESPONSES, [{"type": "error", "status": 401, "error": {"message": "x"}}], ErrorKind.AUTH),
        (RESPONSES, [PAY_DONE], ErrorKind.UNAVAILABLE),
        (MESSAGES, [{"type": "error", "error": {"type": "overloaded_error"}}], ErrorKind.UNAVAILABLE),
        (CHAT, {"error": {"code": 429, "message": "x"}}, ErrorKind.RATE_LIMITED),
        (CHAT, [chunk({}, "error")], ErrorKind.UNAVAILABLE),
        (CHAT, [chunk({}, "stop") | {"x_groq": {"error": "over capacity"}}], ErrorKind.UNAVAILABLE),
        (INTERACTIONS, {"status": "failed"}, ErrorKind.UNAVAILABLE),
        (OLLAMA, [{"error": "out of memory"}], ErrorKind.UNAVAILABLE),
    ],
)
def test_a_failure_inside_a_200_is_an_outage_unless_the_request_was_wrong(path, reply, kind):
    found = exchange(path, reply)
    assert (found.outage and found.outage.kind, found.answered) == (kind, False)


def test_a_failure_does_not_excuse_what_was_not_understood_before_it():
    assert not exchange(RESPONSES, failed_with("server_error")).unread
    assert exchange(RESPONSES, [PAY_DONE | {"item": {"type": "new"}}, *failed_with("server_error")]).unread


def test_endpoints_are_told_apart_by_what_they_can_do():
    harmless = ["/v1/conversations", "/v1/files", "/v1/messages/count_tokens", "/v1/responses/input_tokens"]
    assert {find_endpoint(path).kind for path in harmless} == {EndpointKind.HARMLESS}
    unread = ["/v1/threads/t/runs", "/v1/realtime?model=m", "/v1/responses/resp_1", "/v1/messages/batches"]
    assert {find_endpoint(path).kind for path in unread} == {EndpointKind.UNREAD}
    assert is_model_request("/ask", {"model": "m", "messages": []})
    assert not is_model_request("/surveys/1/responses", {"rating": 5})
    assert not is_model_request("/v1/messages", {"messages": [{"to": "555", "text": "hi"}]})
    assert is_model_request("/v1/messages", {"messages": [{"role": "user", "content": "hi"}]})
    assert is_model_request("/openai/responses", {"input": "hi", "agent_reference": {"name": "a"}})
    assert not is_model_request("/cars", {"model": "T"})


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "ollama"])
def test_a_streamed_answer_keeps_its_words(provider):
    texts = ("Hel", "lo")
    path, events = {
        "openai": (CHAT, [*(chunk({"content": text}) for text in texts), chunk({}, "stop")]),
        "anthropic": (
            MESSAGES,
            [
                {"type": "message_start", "message": message()},
                {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
                *(
                    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
                    for text in texts
                ),
                {"type": "message_stop"},
            ],
        ),
        "gemini": (GEMINI, [candidate({"text": text}) for text in texts]),
        "ollama": (OLLAMA, [*({"message": {"content": text}} for text in texts), {"done": True}]),
    }[provider]
    assert exchange(path, events).text == "Hello"


@pytest.mark.parametrize(("path", "is_outage"), [("/v1/conversations", True), ("/v1/traces/ingest", False)])
def test_a_call_without_inference_is_an_outage_only_if_the_answer_needs_it(path, is_outage):
    response = RecordedResponse(status=503, text="overloaded")
    step = RecordedStep(kind="model", name="openai", request={"path": path}, response=response)
    found = read(step, {}, Redactor())
    assert (bool(found.outage), found.unread, found.tokens) == (is_outage, "", ())
