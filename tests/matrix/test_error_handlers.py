"""A tool that raises is seen to fail, whatever its framework is told to send the model instead."""

from dataclasses import replace

from tests.capture.support import trials
from tests.fakes.providers import Say
from tests.matrix.clients import CLIENTS, install_agent

HANDLERS = (
    "failure-function",
    "handle-tool-error",
    "handle-tool-error-async",
    "middleware",
    "retry",
    "caught",
)


def refund_once(call):
    if call.messages[-1]["role"] == "tool":
        return "Done."
    return Say(tool_calls=[("issue_refund", {"order": call.text})])


def test_only_a_tool_whose_last_attempt_raised_fails(project, fake):
    fake.answer = refund_once
    expected = {(handler, "raises"): "failed" for handler in HANDLERS}
    expected |= {(handler, "works"): "passed" for handler in HANDLERS}
    expected |= {("retry", "raises-once"): "passed", ("middleware", "needs-approval"): "passed"}
    checks = [{"tools": {"calls": ["issue_refund"]}}]
    cases = [
        {"id": f"{handler}.{order}", "input": {"handler": handler, "order": order}, "checks": checks}
        for handler, order in expected
    ]
    client = replace(CLIENTS["langchain"], file="error_handlers.py")
    with install_agent(project, fake, client) as (agent, _):
        project.config(cases, agent=agent, concurrency=1)
        project.run("--runs", 1)
    found = {tuple(case.split(".")): trial for case, [trial] in trials(project).items()}
    assert {key: trial["outcome"] for key, trial in found.items()} == expected
    for handler in HANDLERS:
        [call] = found[handler, "raises"]["reply"]["tool_calls"]
        assert "card declined" in call["error"]
