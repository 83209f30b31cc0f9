"""A cap that prevents a needed trial makes the run incomplete."""

import time

import pytest

from tests.agents.support import outcomes
from tests.fakes.agent import Raw
from tests.project import echo_cases


@pytest.mark.parametrize(
    ("gate", "code", "calls"),
    [({"max_calls": 5}, 4, 5), ({"max_calls": 20}, 0, 20), ({"max_cost_usd": 1}, 4, 10)],
)
def test_a_cap_is_never_passed_even_by_calls_in_flight(project, serve, gate, code, calls):
    server = serve(lambda request: {"output": request.input, "cost_usd": 0.1})
    project.config(echo_cases(20), agent=server.settings, gate=gate)
    assert (project.run().code, len(server.requests)) == (code, calls)


def test_the_cost_of_a_crash_counts(project, serve):
    server = serve(lambda _: Raw(500, {"error": "boom", "cost_usd": 0.5}))
    project.config(echo_cases(20), agent=server.settings, gate={"max_cost_usd": 1})
    assert (project.run().code, len(server.requests)) == (4, 2)


def test_a_cost_cap_with_unknown_cost_stops_after_one_reply(project, serve):
    server = serve(lambda request: {"output": request.input})
    project.config(echo_cases(20), agent=server.settings, gate={"max_cost_usd": 1})
    result = project.cli("run")
    assert (result.code, len(server.requests)) == (4, 1)
    assert "cost_usd" in result.out and "gate.max_calls" in result.out


def test_the_deadline_keeps_finished_trials(project, serve):
    def answer(request):
        time.sleep(30 if request.input == "c1" else 0)
        return {"output": request.input}

    project.config(echo_cases(2), agent=serve(answer).settings, gate={"deadline": 2})
    result = project.run()
    assert result.code == 4 and "gate.deadline" in result.out
    assert outcomes(project) == {"c0": ["passed"], "c1": []}
