"""What an agent is sent: messages, images, history and placeholders."""

import shutil

import pytest

from tests.agents.support import first_trials, lenient_cases

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "Bye"},
]
IMAGE = "data:image/png;base64,QUJD"
PARTS = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": IMAGE}}]


def build_cases(**inputs):
    return [{"id": name, "input": value, "expected": "ok"} for name, value in inputs.items()]


def test_a_chat_endpoint_gets_messages_and_parts_as_such(project, serve):
    agent = serve(lambda _: {"choices": [{"message": {"content": "ok"}}]})
    cases = build_cases(messages=MESSAGES, parts=PARTS, data=[{"type": "order", "id": 1}])
    project.config(cases, agent=agent.settings | {"api": "openai"}, concurrency=1)
    assert project.run("--runs", 1).code == 0
    assert [request.body["messages"] for request in agent.requests] == [
        MESSAGES,
        [{"role": "user", "content": PARTS}],
        [{"role": "user", "content": '[{"type": "order", "id": 1}]'}],
    ]


def test_placeholders_are_filled_in_the_url_and_the_headers(project, serve):
    agent = serve(lambda _: {"output": "ok"})
    settings = {
        "url": agent.url + "/{{conversation_id}}?q={{input}}",
        "headers": {"X-Session": "s-{{ conversation_id }}"},
    }
    cases = [{"id": "a", "conversation": [{"input": "a&b"}, {"input": "a&b", "expected": "ok"}]}]
    project.config(cases, agent=agent.settings | settings, concurrency=1)
    assert project.run("--runs", 2).code == 0
    ids = [request.headers["x-session"].removeprefix("s-") for request in agent.requests]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert [request.path for request in agent.requests] == [f"/chat/{it}?q=a%26b" for it in ids]
    for wrong in ({"url": agent.url + "/{{thread}}"}, {"headers": {"X-Session": "{{thread}}"}}):
        project.config(cases, agent=agent.settings | wrong)
        assert "unknown placeholder `thread`" in project.cli("run").text


@pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")
def test_a_node_agent_always_gets_its_history(project):
    project.write("agent.mjs", "export default (input, { history }) => `${history.length}`;")
    project.config([{"input": "?", "expected": "0"}], agent={"type": "node", "module": "agent.mjs"})
    assert project.run("--runs", 1).code == 0


@pytest.mark.parametrize(
    ("parameter", "given"), [("history", "[]"), ("*, history", "[]"), ("history=None", "None")]
)
def test_a_python_agent_that_requires_a_history_gets_one(project, parameter, given):
    project.write("agent.py", f"def answer(text, {parameter}):\n    return f'got {{history}}'")
    project.config([{"input": "?", "expected": f"got {given}"}])
    assert project.run("--runs", 1).code == 0


def test_stdout_in_which_the_answer_is_not_found_is_not_graded_whole(project):
    scripts = {
        """echo '{"other": "a"}'""": "add the path",
        """echo Loading; echo '{"output": "a", "tool_calls": []}'""": "print logs to stderr",
    }
    agent = {"type": "command", "command": ["sh"], "reply": {"output": ["answer"]}}
    project.config(lenient_cases(scripts), agent=agent)
    project.run("--runs", 1)
    assert all(words in first_trials(project)[script]["error"] for script, words in scripts.items())
    agent["reply"]["output"].append("$")
    project.config(lenient_cases(list(scripts)[:1]), agent=agent)
    assert project.run("--runs", 1).code == 0


def test_a_frameworks_result_is_its_answer_whatever_else_it_holds(project):
    project.write(
        "agent.py",
        """
        from datetime import timedelta
        from types import SimpleNamespace

        def answer(name):
            return {
                "agents": SimpleNamespace(final_output="Lyon", new_items=[object()]),
                "pydantic": SimpleNamespace(output="Lyon", all_messages=list),
                "message": {"role": "assistant", "content": "Lyon", "took": timedelta(seconds=1)},
            }[name]
        """,
    )
    project.config([{"input": name, "expected": "Lyon"} for name in ("agents", "pydantic", "message")])
    assert project.run("--runs", 1).code == 0
