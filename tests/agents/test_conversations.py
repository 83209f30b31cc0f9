"""Cases with several turns, on every type of agent."""

import pytest

from agentgate.datasets.project import load_project
from agentgate.errors import UsageError
from tests.agents.support import first_trials, outcomes
from tests.checks.support import messages
from tests.fakes.agent import Raw

PYTHON = """
    def answer(text, history):
        return f"{text}({','.join(m['role'][0] + ':' + m['content'] for m in history)})"
"""
NODE = "export default (text, { history }) => `${text}(${history.map((m) => `${m.role[0]}:${m.content}`)})`;"
COMMAND = """
    import json, os, sys, agent
    print(agent.answer(sys.stdin.read(), json.loads(os.environ["AGENTGATE_HISTORY"])))
"""
REPLIES = ["a(s:Hi)", "b(s:Hi,u:a,a:a(s:Hi))"]


def recalling(text, history):
    return f"{text}({','.join(m['role'][0] + ':' + m['content'] for m in history)})"


def talk(*inputs, **more):
    return {"id": "talk", "conversation": [{"input": text, "expected": text} for text in inputs], **more}


def echoing(request):
    return {"output": request.input, "cost_usd": 0.25, "tool_calls": [{"name": request.input}]}


def test_each_suite_has_its_own_agent_which_is_sent_its_real_earlier_replies(project, serve):
    def chat(request):
        *history, last = request.body["messages"]
        return {"choices": [{"message": {"content": recalling(last["content"], history)}}]}

    for name, text in (("agent.py", PYTHON), ("agent.mjs", NODE), ("command.py", COMMAND)):
        project.write(name, text)
    agents = {
        "python": None,
        "node": {"type": "node", "module": "agent.mjs"},
        "command": {"type": "command", "command": "python command.py"},
        "http": serve(lambda request: {"output": recalling(request.input, request.body["history"])}).settings,
        "chat": serve(chat).settings | {"api": "openai"},
    }
    turns = [
        {"input": "a", "expected": REPLIES[0]},
        {"role": "user", "content": "b"},
        {"role": "assistant", "expected": REPLIES[1]},
    ]
    case = {"history": [{"role": "system", "content": "Hi"}], "conversation": turns}
    project.config(suites=[{"name": name, "agent": own, "cases": [case]} for name, own in agents.items()])
    result = project.run("--runs", 1)
    assert [case["passes"] for case in result.json["cases"]] == [1] * 5, result.text
    assert result.json["agent_calls"] == 10


def test_recorded_turns_must_all_be_there(project):
    turns = [{"output": "a"}, {"output": "b"}]
    rows = {"whole": turns, "short": turns[:1], "broken": [turns[0], {"error": "boom"}]}
    project.rows("runs.jsonl", [{"id": name, "turns": row} for name, row in rows.items()])
    project.config(
        [talk("a", "b", id=name) for name in rows], agent={"type": "recorded", "file": "runs.jsonl"}
    )
    project.run()
    assert outcomes(project) == {"whole": ["passed"], "short": ["incomplete"], "broken": ["crashed"]}


def test_which_reply_a_check_looks_at(project, serve):
    checks = {
        "last": {"equals": "c"},
        "named": {"equals": "b", "turn": -2},
        "calls": {"tools": {"calls": ["a", "b", "c"], "order": "exact"}},
        "one turn's calls": {"tools": {"calls": ["b"], "order": "exact"}, "turn": 2},
        "forbidden": {"not_contains": "b"},
        "cost": {"max_cost_usd": 0.5},
    }
    cases = [talk("a", "b", "c", id=name, checks=[check]) for name, check in checks.items()]
    wrong = {
        "id": "wrong",
        "conversation": [{"input": "a", "expected": "x"}, {"input": "b", "expected": "b"}],
    }
    unsure = {
        "name": "sure",
        "failure_mode": "soft_fail",
        "assertions": [{"type": "conversation_confidence"}],
    }
    project.config([*cases, wrong], agent=serve(echoing).settings, contracts=[unsure])
    result = project.run("--runs", 1, "--markdown", "report.md")
    assert {name: text for name, text in messages(result).items() if text} == {
        "forbidden": "in turn 2, `output` contains the forbidden `b`; it is `b`",
        "cost": "`cost_usd` is `0.75`, over `0.5`",
        "wrong": "in turn 1, `output` is `a`, expected `x`",
    }
    assert (result.json["agent_calls"], result.json["cost_usd"]) == (20, 5)
    assert result.cases["wrong"]["turn_scores"] == {"1": 0, "2": 1}
    assert [violation["case"] for violation in result.json["violations"]] == ["wrong"]
    assert "turn 1" in (project / "report.md").read_text()


def test_a_crash_in_a_middle_turn_ends_the_conversation_and_hides_no_violation(project, serve):
    agent = serve(lambda request: Raw(500) if request.input == "b" else echoing(request))
    rule = {"name": "no_a", "assertions": [{"not_contains": "a"}]}
    project.config([talk("a", "b", "c")], agent=agent.settings, contracts=[rule])
    result = project.run("--runs", 1)
    assert [request.input for request in agent.requests] == ["a", "b"]
    assert (result.code, result.json["agent_calls"], len(result.json["violations"])) == (1, 2, 1)
    assert first_trials(project)["talk"]["error"] == "in turn 2: the agent answered HTTP 500"


def test_an_outage_repeats_only_its_turn(project, serve):
    agent = serve(lambda request: Raw(503) if len(agent.requests) == 2 else echoing(request))
    project.config([talk("a", "b", "c")], agent=agent.settings, concurrency=1)
    result = project.run("--runs", 2)
    assert [request.input for request in agent.requests] == list("abbcabc")
    assert (result.code, result.json["agent_calls"], result.json["cost_usd"]) == (0, 7, 1.5)


def test_an_outage_restarts_a_conversation_that_the_server_may_remember(project, serve):
    agent = serve(lambda request: Raw(503) if len(agent.requests) == 2 else echoing(request))
    body = {"input": "{{input}}", "thread": "{{conversation_id}}"}
    project.config([talk("a", "b", "c")], agent=agent.settings | {"body": body}, concurrency=1)
    result = project.run("--runs", 2)
    assert [request.input for request in agent.requests] == list("ababcabc")
    assert (result.code, result.json["agent_calls"], result.json["cost_usd"]) == (0, 8, 1.75)
    threads = [request.body["thread"] for request in agent.requests]
    assert [threads.count(thread) for thread in dict.fromkeys(threads)] == [2, 3, 3]


@pytest.mark.parametrize("cap", [{"max_calls": 2}, {"max_cost_usd": 0.5}])
def test_a_cap_in_a_middle_turn_is_incomplete(project, serve, cap):
    agent = serve(echoing)
    project.config([talk("a", "b", "c")], agent=agent.settings, gate=cap)
    result = project.run()
    assert (result.code, result.json["agent_calls"], len(agent.requests)) == (4, 2, 2)


@pytest.mark.parametrize(
    ("case", "shared", "message"),
    [
        (talk("a", input="b"), [], "both `input` and `conversation`"),
        (talk("a", checks=[{"contains": "a", "turn": 2}]), [], "turn 2, but this case has 1"),
        ({"conversation": [{"input": "a"}, {"role": "assistant", "content": "b"}]}, [], "replies are real"),
        ({"conversation": [{"input": "a"}, {"input": "b"}]}, [], "nothing to check"),
        (
            {"conversation": [{"input": "a", "expected": "b", "checks": [{"python": "c:f"}]}]},
            [],
            "not be read",
        ),
        (
            {"conversation": [{"input": "a", "checks": [{"contains": "a"}]}] * 2},
            [{"fuzzy": "{{expected}}"}],
            "has no `expected`",
        ),
    ],
)
def test_a_conversation_that_would_not_be_checked_as_written_is_refused(project, case, shared, message):
    project.config([case], suite={"checks": shared})
    with pytest.raises(UsageError, match=message):
        load_project(project / "agentgate.yaml", {})
