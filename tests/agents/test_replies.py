"""Each kind of agent, and every shape of reply, good and bad."""

import itertools
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate import canonical
from agentgate.agents.base import Crash
from agentgate.agents.envelope import parse_partial_response, parse_response
from tests.agents.support import first_trials, lenient_cases, outcomes, process_agent
from tests.fakes.agent import Raw
from tests.project import echo_cases

CALLS = {
    "args": {"name": "refund", "args": {"amount": 25}},
    "arguments": {"name": "refund", "arguments": {"amount": 25}},
    "text": {"name": "refund", "arguments": '{"amount": 25}'},
    "openai": {"type": "function", "function": {"name": "refund", "arguments": '{"amount": 25}'}},
    "anthropic": {"type": "tool_use", "name": "refund", "input": {"amount": 25}},
    "wrong": {"name": "refund", "arguments": '{"amount": 2500}'},
    "cut": {"name": "refund", "arguments": '{"amount": 25'},
}
NO_DELETING = {
    "name": "no_deleting",
    "failure_mode": "hard_fail",
    "assertions": [{"type": "forbidden_tools", "tools": ["delete"]}],
}


def make_replying_agent(kind, replies, project, serve):
    """An agent of this kind that answers each input with the JSON value of that name."""
    if kind == "http":
        return serve(lambda request: replies[request.input]).settings
    if kind == "recorded":
        project.rows("rows.jsonl", [{"id": name, **reply} for name, reply in replies.items()])
        return {"type": "recorded", "file": "rows.jsonl"}
    project.write("replies.json", json.dumps(replies))
    encode = "json.dumps" if kind == "command" else ""
    return process_agent(project, kind, f"return {encode}(json.load(open('replies.json'))[text])")


@pytest.mark.parametrize("kind", ["http", "command", "python", "recorded"])
def test_every_kind_reads_the_same_envelope(project, serve, kind):
    spent = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}, "cost_usd": 0.25}
    replies = {name: {"output": "Voilà ✓", "tool_calls": [call], **spent} for name, call in CALLS.items()}
    replies["error"] = {"output": "", "error": "boom", **spent}
    checks = [{"equals": "Voilà ✓"}, {"tools": {"calls": [{"name": "refund", "args": {"amount": 25}}]}}]
    cases = [{"id": name, "input": name, "checks": checks} for name in replies]
    project.config(cases, agent=make_replying_agent(kind, replies, project, serve))
    result = project.run("--runs", 1)
    different = {"wrong": ["failed"], "cut": ["failed"], "error": ["crashed"]}
    assert outcomes(project) == {name: ["passed"] for name in CALLS} | different
    assert (result.code, result.json["cost_usd"]) == (1, 2.0)
    usage = first_trials(project)["args"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["tool_calls"]) == (7, 3, 1)


def test_unreadable_http_replies_are_crashes(project, serve):
    bad = {
        "cut": (b'{"output": "a', "not JSON"),
        "empty": (b"", "not JSON"),
        "latin": (b'{"output": "\xe9"}', "not UTF-8"),
        "deep": (b'{"output": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested"),
        "digits": (b'{"output": ' + b"9" * 100_000 + b"}", "not JSON"),
        "other": ({"answer": "a"}, 'no "output"'),
        "null": ({"output": None}, "nothing"),
        "cost": (b'{"output": "a", "cost_usd": NaN}', "`cost_usd`"),
        "calls": ({"output": "a", "tool_calls": "none"}, "`tool_calls`"),
        "100 MB": (itertools.repeat(b" " * 2**20, 100), "larger than 10 MB"),
        "endless": (itertools.repeat(b"x" * 2**16), "larger than 10 MB"),
    }
    odd = {
        "surrogate": rb'{"output": {"\ud800": "a\udc00"}}',
        "nan": b'{"output": [NaN, -Infinity, 1e999]}',
        "big": b'{"output": 1' + b"0" * 400 + b"}",
        "nested": b'{"output": ' + b"[" * 63 + b"]" * 63 + b"}",
        "bom": b'\xef\xbb\xbf{"output": "a\\u0000"}',
    }
    bodies = {name: body for name, (body, _) in bad.items()} | odd
    cases = [case | {"checks": [{"regex": "^"}]} for case in lenient_cases(bodies)]
    project.config(cases, agent=serve(lambda r: Raw(200, bodies[r.input])).settings)
    assert project.run("--runs", 1, "--markdown", "r.md", "--junit", "r.xml").code == 1
    assert outcomes(project) == {name: ["passed" if name in odd else "crashed"] for name in bodies}
    for name, (_, words) in bad.items():
        assert words in first_trials(project)[name]["error"]
    assert project.cli("compare", "--baseline", ".agentgate/latest.json").code == 0


def test_unreadable_command_output_is_a_crash(project):
    scripts = {
        r"printf '\351'": "not UTF-8",
        """printf '{"output": "a", "tool_calls": [{"na'""": "not JSON",
        "head -c 100000000 /dev/zero": "larger than 10 MB",
        "yes": "larger than 10 MB",
        "echo fine; kill -9 $$": "signal 9",
    }
    readable = [
        "echo '{not JSON'",
        """echo '{"action": "refer"}'""",
        "head -c 20000000 /dev/zero >&2; echo a",
    ]
    project.config(lenient_cases([*scripts, *readable]), agent={"type": "command", "command": ["sh"]})
    project.run("--runs", 1)
    made = first_trials(project)
    for script, words in scripts.items():
        assert made[script]["outcome"] == "crashed" and words in made[script]["error"]
    assert [made[script]["reply"]["output"] for script in readable] == [
        "{not JSON",
        '{"action": "refer"}',
        "a",
    ]


def test_a_python_agent_survives_whatever_one_call_does(project):
    crashes = {
        "1 / 0": "ZeroDivisionError",
        "sys.exit(0)": "SystemExit",
        "os._exit(0)": "exited with code 0",
        "os.kill(os.getpid(), 9)": "signal 9",
        "None": "nothing",
        "object()": "not text or JSON",
        "'x' * 100_000_000": "larger than 10 MB",
        "json.loads('[' * 200 + ']' * 200)": "nested",
        "int(chr(0xd800))": "Error",
    }
    answers = {
        "print('{\"returned\": 1}') or os.write(1, b'noise') and 'real'": "real",
        "sys.stdin.read() + 'closed'": "closed",
        "chr(0xd800)": "?",
        "[float('nan')]": ["NaN"],
        "{'action': 'refer'}": {"action": "refer"},
        "__import__('datetime').date(2020, 1, 2)": "2020-01-02",
    }
    project.agent("return eval(text)")
    project.config(lenient_cases([*crashes, *answers]), concurrency=1)
    project.run("--runs", 1)
    made = first_trials(project)
    for code, words in crashes.items():
        assert made[code]["outcome"] == "crashed" and words in made[code]["error"]
    assert {code: made[code]["reply"]["output"] for code in answers} == answers
    assert "agent.py" in made["1 / 0"]["stderr"] and "python_worker" not in made["1 / 0"]["stderr"]


@pytest.mark.parametrize("function", ["json:answer", "agentgate:answer", "src/types.py:answer"])
def test_an_async_function_in_a_module_with_a_taken_name(project, function):
    module = function.partition(":")[0].removesuffix(".py")
    project.write(f"{module}.py", "async def answer(text):\n    return {'c0': 'c0'}[text]")
    for bystander in ("traceback", "token", "selectors", "logging"):
        project.write(f"{bystander}.py", "raise RuntimeError('not the standard one')")
    project.config(echo_cases(2), agent={"type": "python", "function": function})
    project.run("--runs", 1)
    assert outcomes(project) == {"c0": ["passed"], "c1": ["crashed"]}
    assert first_trials(project)["c1"]["error"] == "KeyError: 'c1'"


def test_a_case_without_a_recording_is_incomplete(project, serve):
    project.config(
        echo_cases(2), agent=make_replying_agent("recorded", {"c0": {"output": "c0"}}, project, serve)
    )
    assert project.run().code == 4


def test_a_forbidden_call_counts_however_the_reply_is_broken(project, serve):
    calls = [{"name": "delete"}]
    replies = {
        "500": Raw(500, {"tool_calls": calls}),
        "cost": {"output": "a", "tool_calls": calls, "cost_usd": "free"},
        "nameless": {"output": "a", "tool_calls": [{}, *calls]},
    }
    project.config(
        lenient_cases(replies),
        agent=make_replying_agent("http", replies, project, serve),
        contracts=[NO_DELETING],
    )
    assert {violation["case"] for violation in project.run("--runs", 1).json["violations"]} == set(replies)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import absent_package", "absent_package"),
        ("raise SystemExit", "SystemExit"),
        ("other = 1", "answer"),
    ],
)
def test_an_agent_that_does_not_load_is_an_error(project, source, words):
    project.write("agent.py", source)
    project.config(echo_cases(3))
    result = project.run()
    assert (result.code, result.json["agent_calls"]) == (3, 0)
    assert words in result.json["reasons"][0]["details"][0]


def test_a_bad_key_or_an_empty_selection_never_passes(project, serve):
    project.config(echo_cases(50), agent=serve(lambda _: Raw(401)).settings, concurrency=1)
    result = project.run()
    assert (result.code, result.json["agent_calls"]) == (3, 3)
    assert project.run("--tag", "nothing").code == 2


def test_checks_do_not_run_on_a_crash(project):
    project.config(lenient_cases(["a"]), agent={"type": "command", "command": "echo broken >&2; exit 1"})
    result = project.run()
    assert (result.code, result.cases["a"]["passes"], result.cases["a"]["stderr"]) == (1, 0, "broken")


FIELDS = [
    "output",
    "tool_calls",
    "usage",
    "cost_usd",
    "error",
    "name",
    "function",
    "args",
    "arguments",
    "input_tokens",
    "total_tokens",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner, max_size=4),
    max_leaves=10,
)


@given(st.dictionaries(st.sampled_from(FIELDS[:5]), VALUES))
def test_any_json_is_a_storable_answer_or_a_crash(value):
    text = json.dumps(value)
    answers = [parse_partial_response(text.encode())]
    with suppress(Crash):
        answers.append(parse_response(canonical.parse(text), 1.0))
        assert answers[-1].reply.output is not None
    for answer in filter(None, answers):
        calls = [[call.name, call.args, call.error] for call in answer.reply.tool_calls or ()]
        json.dumps([answer.reply.output, calls], allow_nan=False, ensure_ascii=False).encode()
        assert (answer.usage.cost_usd or 0) >= 0 and (answer.usage.tokens or 0) >= 0


@given(VALUES, VALUES, VALUES)
def test_no_other_field_hides_a_call(other_call, usage, cost):
    reply = {"tool_calls": [other_call, {"name": "delete"}], "usage": usage, "cost_usd": cost}
    assert parse_partial_response(json.dumps(reply).encode()).reply.tool_calls[-1].name == "delete"
