"""A cap that prevents a needed trial makes the run incomplete."""

import threading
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


def cost_by_case(request):
    """The first cases cost next to nothing, so they say nothing about the rest."""
    time.sleep(0.02)
    return {"output": request.input, "cost_usd": 0.001 if int(request.input[1:]) < 4 else 0.4}


@pytest.mark.parametrize("has_baseline", [False, True])
def test_dearer_cases_pass_the_cost_cap_by_one_call_at_most(project, serve, has_baseline):
    server = serve(cost_by_case)
    if has_baseline:
        project.config(echo_cases(16), agent=server.settings)
        project.baseline()
    project.config(echo_cases(16), agent=server.settings, gate={"max_cost_usd": 1})

    assert 1 <= project.run().json["cost_usd"] < 1.4


def test_a_change_that_makes_cases_dearer_passes_the_cap_by_one_call_at_most(project, serve):
    server = serve(lambda request: {"output": request.input, "cost_usd": 0.001})
    project.config(echo_cases(16), agent=server.settings, gate={"max_cost_usd": 1})
    project.baseline()
    server.answer = cost_by_case

    result = project.run()

    assert 1 <= result.json["cost_usd"] < 1.4
    assert "gate.max_trial_cost_usd" in result.out


def test_trials_of_bounded_cost_run_side_by_side_under_a_cap(project, serve):
    all_in_flight = threading.Barrier(4, timeout=30)

    def answer(request):
        all_in_flight.wait()
        return cost_by_case(request)

    gate = {"max_cost_usd": 2, "max_trial_cost_usd": 0.5}
    project.config(echo_cases(4), agent=serve(answer).settings, gate=gate)

    assert project.run().json["verdict"] == "pass"


def test_a_very_large_reply_waits_for_a_call_whose_latency_is_limited(project, serve):
    """The order of events shows it: the long reply is graded only after the timed call has ended."""
    long_text = "word " * 120_000

    def answer(request):
        if request.input == "timed":
            time.sleep(1)
            return {"output": f"graded: {(project / 'graded').exists()}"}
        return {"output": long_text}

    timed = {
        "id": "timed",
        "input": "timed",
        "checks": [{"equals": "graded: False"}, {"max_latency_ms": 60_000}],
    }
    slow = {"id": "slow", "input": "slow", "checks": [{"contains": "word"}, {"process": "touch graded"}]}
    project.config([timed, slow], agent=serve(answer).settings)

    assert project.run("--runs", 1).cases["timed"]["passes"] == 1
    assert (project / "graded").exists()


def test_a_history_too_long_for_a_variable_reaches_a_command_in_a_file(project):
    project.write(
        "agent.py",
        """
        import json, os
        file = os.environ.get("AGENTGATE_HISTORY_FILE")
        history = json.loads(open(file).read() if file else os.environ["AGENTGATE_HISTORY"])
        print(len(history), "x" * 70_000)
        """,
    )
    turns = [{"input": "go", "checks": [{"regex": f"^{2 * turn} x"}]} for turn in range(4)]
    project.config(
        [{"id": "long", "conversation": turns}], agent={"type": "command", "command": "python3 agent.py"}
    )

    assert project.run("--runs", 1).cases["long"]["passes"] == 1


def test_a_recorded_row_is_held_to_the_limit_on_a_reply(project):
    project.rows("replies.jsonl", [{"id": "big", "output": "x" * 11 * 2**20}])
    cases = [{"id": "big", "input": "a", "checks": [{"contains": "x"}]}]
    project.config(cases, agent={"type": "recorded", "file": "replies.jsonl"})

    assert project.run().cases["big"]["messages"] == ["the reply is larger than 10 MB"]
