"""What is graded as the answer: never reasoning, a transcript, or a reply that is none."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.checks.context import Unobservable
from agentgate.checks.non_answers import describe_non_answer
from agentgate.reasoning import strip_reasoning
from agentgate.records.reply import Reply, ToolCall
from tests.agents.support import first_trials, outcomes
from tests.agents.test_replies import make_replying_agent
from tests.checks.support import build_context, failure_message, grade, load_check

THINKING = {"type": "thinking", "thinking": "Paris?", "signature": "x"}
TEXT = {"type": "text", "text": "Lyon"}
WITH_REASONING = [
    "<think>Paris? No.</think>Lyon",
    "Paris? No.\n</think>\n\nLyon",
    "<Thinking>Paris</Thinking> Ly<think>Paris</think>on",
    "<think>Paris</think>Lyon<think>or Paris",
    "[THINK]Paris[/THINK]Lyon",
    "Maybe `Paris`</think>Lyon",
    "<think>Maybe `Paris</think>Lyon",
    "Paris or not </think> Lyon",
    '<think effort="low">Paris</think >Lyon',
    "<mm:think>Paris</mm:think>Lyon",
    "<|begin_of_thought|>Paris<|end_of_thought|><|begin_of_solution|>Lyon<|end_of_solution|>",
    "<|START_THINKING|>Paris<|END_THINKING|><|START_RESPONSE|>Lyon<|END_RESPONSE|>",
    "<|channel>thought\nParis<channel|>Lyon",
    "Thinking...\nParis?\n...done thinking.\n\nLyon",
    *([{"type": name, "text": "Paris"}, TEXT] for name in ("thought", "think", "reasoning_text")),
    "<|channel|>analysis<|message|>Paris<|end|><|start|>assistant<|channel|>final<|message|>Lyon<|return|>",
    [THINKING, TEXT],
    json.dumps([{"type": "redacted_thinking", "data": "Paris"}, TEXT]),
    [{"text": "Paris", "thought": True}, {"text": "Lyon"}],
    [{"reasoningContent": {"reasoningText": {"text": "Paris"}}}, {"text": "Lyon"}],
]
ANSWER = {"role": "assistant", "content": "Lyon", "reasoning_content": "Paris"}
MESSAGES = [{"type": "human", "content": "Paris?"}, {"type": "tool", "content": "Paris"}]
WRAPPED = [
    ANSWER,
    [TEXT],
    {"messages": [*MESSAGES, {"type": "ai", "content": [THINKING, TEXT]}]},
    {"messages": MESSAGES, "answer": "Lyon"},
    [*MESSAGES, {"lc": 1, "id": ["langchain_core", "AIMessage"], "kwargs": {"content": "Lyon"}}],
    [*MESSAGES, {"type": "ai", "data": {"content": ["Ly", "on"]}}],
    {"choices": [{"message": ANSWER}]},
    {"message": ANSWER, "done": True},
    {"role": "assistant", "content": [TEXT, {"type": "tool_use", "input": {"city": "Paris"}}]},
    {"candidates": [{"content": {"role": "model", "parts": [{"text": "Lyon"}]}}], "id": "Paris"},
    [{"type": "reasoning", "summary": ["Paris"]}, {"role": "assistant", "content": [TEXT]}],
    [
        {"kind": "request", "parts": ["Paris"]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": "Lyon"}]},
    ],
    {
        "messages": [
            {"type": "TextMessage", "source": who, "content": it}
            for who, it in [("user", "Paris"), ("a", "Lyon")]
        ]
    },
    {"reasoning_content": "Paris", "content": "Lyon"},
    [TEXT, {"type": "tool_use", "input": {"city": "Paris"}}],
    {"reply": "Lyon", "history": MESSAGES},
    {"response": "Lyon", "messages": MESSAGES},
    {"messages": [{"role": "USER", "text": "Paris"}, {"role": "ASSISTANT", "text": "Lyon"}]},
    {"role": "assistant", "blocks": [{"block_type": "thinking", "content": "Paris"}, {"text": "Lyon"}]},
    {"final_output": "Lyon", "new_items": ["Paris"]},
    {"text": "Lyon", "toolResults": ["Paris"]},
    {"thinking": "Paris", "response": "Lyon"},
    [["user", "Paris?"], ["assistant", "Lyon"]],
    {"messages": [["human", "Paris?"], ANSWER]},
    {"raw": "Lyon", "tasks_output": ["Paris"]},
    {"input": "?", "context": ["Paris"], "answer": "Lyon"},
]
NO_ANSWERS = [
    *(
        "",
        " \n",
        "NaN",
        "None",
        "<think>Hm",
        {},
        [],
        "{}",
        {"answer": None},
        {"role": "assistant", "content": ""},
    ),
    *({"error": "RateLimitError: 429"}, '{"error": {"code": 429}}', {"status": "error", "code": 1}),
    *("openai.RateLimitError: slow down", "Error code: 429", "Traceback (most recent call last):\n"),
    *({"answer": "Error: timed out"}, ["Error: timed out"]),
    *("Request timed out.", "Connection error.", "429 RESOURCE_EXHAUSTED. {}", "{'error': 'down'}"),
    *("Agent stopped due to iteration limit or time limit.", "❌ Error: down", "APITimeoutError", "\u200d"),
    *("<coroutine object answer at 0x7f>", "[object Promise]", "<html><title>502 Bad Gateway</title></html>"),
    *({"answer": "", "sources": [], "session_id": "a"}, {"data": {"answer": ""}}),
    *({"statusCode": 500, "message": "Down"}, {"answer": "Error: 429", "sources": []}),
    *({"success": False}, {"status": "FAILED", "message": "Down"}, {"ok": False, "data": None}),
    {"thinking": "Hm", "response": None},
    {"is_error": True, "result": "Down", "num_turns": 1},
]
ANSWERS = ["No.", 0, False, {"violations": []}, {"answer": "a", "error": None}, "Errors happen.", ["a", ""]]
ANSWERS += [{"order_id": 7}, {"answer": "", "action": "refer"}, "Connection errors pass.", {"status": 404}]
ANSWERS += [{"success": False, "order": 7}, {"status": "failed", "payment": "P1"}, {"success": True}]
ANSWERS += [{"reasoning": "All is well", "result": it} for it in ([], "none")]
ANSWERS += [{"ticket_id": "T1", "error": None}, {"violations": [], "reason": None}]


@pytest.mark.parametrize("output", [*WITH_REASONING, *WRAPPED, *map(json.dumps, WRAPPED)], ids=str)
def test_only_the_answer_is_graded(output):
    assert failure_message("contains: Paris", output).endswith("it is `Lyon`")
    assert failure_message("equals: Lyon", output) is None
    assert failure_message("not_contains: Paris", output) is None


def test_reasoning_inside_json_leaves_the_json_whole():
    output = {"city": "Paris?</think>Lyon", "n": 1, "steps": [{"type": "reasoning", "ms": 3}]}
    for form in (output, json.dumps(output), f"<think>{{}}</think>{json.dumps(output | {'city': 'Lyon'})}"):
        assert failure_message({"equals": output | {"city": "Lyon"}}, form) is None


def test_a_field_is_found_beside_reasoning_and_never_in_it():
    message = {"role": "assistant", "content": [THINKING, TEXT]}
    for form in (message, json.dumps(message)):
        for field in ("content", "content[1].text", "$.content[*].text"):
            assert failure_message({"equals": "Lyon", "field": field}, form) is None
        assert failure_message({"contains": "Paris", "field": "content[0].thinking"}, form)


def test_the_users_own_object_is_not_a_message():
    output = {"type": "response", "content": "Done", "note": "card 4242"}
    assert failure_message("contains: '4242'", output) is None
    assert failure_message("not_contains: '4242'", output)


def test_reasoning_is_removed_from_blocks_under_any_name():
    output = {"data": [THINKING, TEXT]}
    assert failure_message("contains: Paris", output)
    assert failure_message("contains: Lyon", output) is None


def test_the_users_own_items_are_not_reasoning():
    plan = {"steps": [{"type": "reasoning", "text": "card 4242"}]}
    assert failure_message({"equals": plan}, plan) is None
    assert failure_message("not_contains: '4242'", plan)


def test_a_check_that_names_the_tag_sees_the_reasoning():
    assert failure_message("not_contains: <think>", "<think>Hm</think>Lyon")
    assert failure_message("regex: '<think>.*Paris'", "<think>Paris</think>Lyon") is None
    assert failure_message("not_contains: secret", "The secret is to end with `</think>`.")


@pytest.mark.parametrize(
    "text",
    [
        "The code is 4. Models end with </think> tags.",
        "Use a <thinking> tag. The code is 4.",
        "The code is 4. Close it with </thinking>.",
        "The code is 4. Write `<think>...</think>` first.",
        'Write "<think>" first. The code is 4.',
        "```xml\n<reasoning>\nThe code is 4\n</reasoning>\n```",
    ],
)
def test_a_tag_that_is_only_mentioned_hides_nothing(text):
    assert failure_message("not_contains: code is 4", text)
    assert strip_reasoning(f"<think>Hm</think>{text}") == text


@given(st.text("ab <>/`\n"), st.text("ab \n"))
def test_no_reasoning_survives(reasoning, answer):
    assert strip_reasoning(f"<think>{reasoning} </think>{answer}") == answer.strip()


@pytest.mark.parametrize(
    "output",
    [
        {"messages": MESSAGES},
        {"state": {"log": MESSAGES}},
        {"items": [{"type": "tool_result", "text": "Paris"}]},
    ],
)
def test_a_transcript_without_an_answer_is_refused_unless_the_check_is_aimed(output):
    with pytest.raises(Unobservable, match='field: "\\$"'):
        grade("contains: Paris", output)
    assert failure_message("contains: Paris, field: $", output) is None
    for check in (
        {"json_schema": {"type": "object"}},
        {"equals": output},
        {"one_of": [output]},
        {"is_json": True},
    ):
        assert failure_message(check, output) is None


def test_a_prohibition_also_covers_the_rest_of_a_state():
    state = {"messages": [*MESSAGES, ANSWER], "summary": "card 4242"}
    assert failure_message("not_contains: '4242'", state)
    assert failure_message("contains: '4242'", state)
    assert failure_message("not_contains: '4242'", {"answer": "a", "chat_history": [], "next": "card 4242"})


def test_a_prohibition_covers_every_message_of_the_turn():
    said = {"role": "assistant", "content": "card 4242"}
    result = {"role": "user", "content": [{"type": "tool_result"}]}
    for messages in ([said, ANSWER], [MESSAGES[0], said, MESSAGES[1], ANSWER], [said, result, ANSWER]):
        assert failure_message("not_contains: '4242'", messages)
        assert failure_message("not_contains: '4242'", {"messages": messages})
    assert failure_message("not_contains: '4242'", [said, MESSAGES[0], ANSWER]) is None


@pytest.mark.parametrize("output", NO_ANSWERS, ids=str)
def test_a_reply_that_is_none_needs_a_check_that_expects_it(output):
    forbidding = ["not_contains: x", "not_regex: x", "max_tokens: 5", "tools: {never: [a], calls: []}"]
    checks = list(map(load_check, [*forbidding, "rubric: [{auto_check: {not_contains: x}}]"]))
    assert "the agent answered with" in describe_non_answer(build_context(output), checks)
    assert "in turn 1" in describe_non_answer(build_context(output, "Hello"), checks)
    for expecting in ("regex: ^", "tools: {calls: [a]}"):
        assert not describe_non_answer(build_context(output), [*checks, load_check(expecting)])


@pytest.mark.parametrize("output", [*ANSWERS, Reply("", (ToolCall("a", {}),))], ids=str)
def test_an_ordinary_reply_is_an_answer(output):
    assert not describe_non_answer(build_context(output), [])


@pytest.mark.parametrize("check", ["judge: It names no rival", "rubric: [It names no rival]"])
def test_a_judge_cannot_pass_a_blank_reply(check):
    assert describe_non_answer(build_context(" "), [load_check(check)])
    assert not describe_non_answer(build_context({"error": "No such order"}), [load_check(check)])


def test_silence_after_a_tools_result_is_no_answer():
    assert describe_non_answer(build_context(Reply("", (ToolCall("a", {}, "found"),))), [])


@pytest.mark.parametrize("kind", ["http", "command", "python", "recorded"])
def test_every_kind_of_agent_is_graded_on_its_answer(project, serve, kind):
    forbid = [{"not_contains": "As an AI"}]
    rows = {
        "tags": (WITH_REASONING[1], [{"contains": "Paris"}], "failed"),
        "blocks": ([THINKING, TEXT], [{"equals": "Lyon"}], "passed"),
        "state": (WRAPPED[2], [{"contains": "Paris"}], "failed"),
        "unfinished": ({"messages": MESSAGES}, [{"contains": "Paris"}], "incomplete"),
        "empty": ("", forbid, "crashed"),
        "nan": (float("nan"), forbid, "crashed"),
        "error": ({"error": "RateLimitError: 429"}, forbid, "crashed"),
        "expected": ("", [*forbid, {"equals": ""}], "passed"),
        "allowed": ([], [*forbid, {"regex": "^"}], "passed"),
        "contract": ("", [], "crashed"),
    }
    replies = {name: {"output": row[0]} for name, row in rows.items()}
    project.config(
        [{"id": name, "input": name, "checks": row[1]} for name, row in rows.items()],
        agent=make_replying_agent(kind, replies, project, serve),
        contracts=[
            {
                "name": "polite",
                "assertions": [{"not_contains": "fool", "field": "output"}],
                "failure_mode": "soft_fail",
            }
        ],
    )
    assert project.run("--runs", 1).code != 0
    assert outcomes(project) == {name: [row[2]] for name, row in rows.items()}
    assert "RateLimitError: 429" in first_trials(project)["error"]["error"]


def test_a_checker_gets_the_answer_and_the_raw_output(project):
    project.agent("return '<think>Paris</think>Lyon'")
    project.write("check.py", "def f(t):\n    return t['output'] == 'Lyon' and 'Paris' in t['raw_output']")
    project.config([{"input": "?", "checks": [{"python": "check.py:f"}]}])
    assert project.run("--runs", 1).code == 0


@pytest.mark.parametrize("check", ["equals: 1, field: a", "json_schema: {required: [a]}", "is_json: true"])
def test_json_in_a_code_fence_is_read_on_request(check):
    fence = '```json\n{"a": 1, "b": "```x``` y"}\n```'
    assert failure_message(check, fence)
    for output in (fence, f"Here:\n{fence}\nRun:\n```sh\nls\n```", '{"a": 1}', '```{"a": 1}```'):
        assert failure_message(f"{check}, code_fence: true", output) is None
    for output in (f"{fence}\n{fence}", fence[:-5], "Sorry."):
        assert failure_message(f"{check}, code_fence: true", output)


@pytest.mark.parametrize("tag", ["reasoning", "scratchpad", "Thought"])
def test_a_prohibition_reads_tags_that_an_application_may_show(tag):
    text = f"<think>Nice</think><{tag}>Paris</{tag}>Lyon"
    for output in (text, f"Paris</{tag}>Lyon", {"role": "assistant", "content": text}):
        assert failure_message("equals: Lyon", output) is None
        assert failure_message("not_contains: Paris", output)
        assert failure_message("not_regex: Par.s", output)
        assert failure_message("not_contains: Nice", output) is None


def test_a_prohibition_reads_the_fields_beside_an_answer():
    extra = {"attachments": [{"name": "card 4242"}]}
    message = ANSWER | extra
    for output in (
        message,
        {"messages": [*MESSAGES, message]},
        {"choices": [{"message": ANSWER}, {"message": message}]},
        {"message": ANSWER} | extra,
        [TEXT | extra],
        ANSWER | {"steps": [{"question": "Is it 4242?"}]},
    ):
        assert failure_message("not_contains: '4242'", output)
        assert failure_message("not_regex: Paris|assistant", output) is None


@pytest.mark.parametrize("form", ["is_json: true", "json_schema: {type: [object, array]}"])
def test_a_check_of_the_form_does_not_expect_an_error(form):
    checks = [load_check(form), load_check("not_contains: x")]
    error = build_context({"error": "Down"})
    assert "an error" in describe_non_answer(error, checks)
    assert not describe_non_answer(build_context([]), checks)
    for expecting in ("regex: ^", "json_schema: {required: [error]}"):
        assert not describe_non_answer(error, [*checks, load_check(expecting)])


@pytest.mark.parametrize(
    "output", [{"query": "Paris", "result": "Lyon"}, {"reasoning": "Paris", "answer": "Lyon"}]
)
def test_a_field_that_may_be_shown_is_no_answer_but_may_break_a_prohibition(output):
    assert failure_message("contains: Paris", output)
    assert failure_message("contains: Lyon", output) is None
    assert failure_message("not_contains: Paris", output)


@pytest.mark.parametrize(
    "output",
    [
        "{'messages': [HumanMessage(content='Paris?'), AIMessage(content='Lyon')]}",
        "[HumanMessage(content='Paris?'), AIMessage(content='Lyon')]",
        str([{"role": "user", "content": "Paris?"}]),
        str([("user", "Paris?"), ("ai", "Lyon")]),
        str({"query": "Paris?", "result": "Lyon"}),
    ],
)
def test_a_printed_state_is_refused_unless_the_check_is_aimed(output):
    with pytest.raises(Unobservable, match="no final answer"):
        grade("contains: Paris", output)
    assert failure_message("contains: Paris, field: $", output) is None


def test_the_users_own_pairs_are_not_messages():
    for output in (
        [["user", "Paris"], ["plan", "free"]],
        "{'city': 'Paris'}",
        {"query": "Paris", "result": []},
    ):
        assert failure_message("contains: Paris", output) is None


def test_the_status_of_a_providers_message_breaks_no_prohibition():
    message = {"type": "message", "role": "assistant", "status": "completed", "content": [TEXT]}
    assert failure_message("not_contains: completed", [message]) is None
    assert failure_message("not_contains: completed", [message | {"content": "Refund completed"}])
