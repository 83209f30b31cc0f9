"""Slow checks run beside the calls in flight, and give what they would have given on the event loop."""

import os
import random
import re
import signal
import string
import time

from tests.project import echo_cases, finish

LONG_TEXT = "".join(random.Random(0).choices(string.ascii_lowercase + " ", k=20_000))
BACKTRACKS = "^(a|aa)+$"
SLOW_CASES = {
    "fuzzy": (LONG_TEXT, {"fuzzy": LONG_TEXT}, "passed"),
    "unlike": (LONG_TEXT, {"fuzzy": LONG_TEXT[::-1]}, "failed"),
    "regex": ("a" * 25 + "!", {"not_regex": BACKTRACKS}, "passed"),
    "runaway": ("a" * 80 + "!", {"not_regex": BACKTRACKS}, "incomplete"),
    "schema": ([LONG_TEXT] * 20, {"json_schema": {"type": "array", "maxItems": 19}}, "failed"),
    "rubric": (
        LONG_TEXT,
        {"rubric": [{"description": "alike", "auto_check": {"fuzzy": LONG_TEXT}}]},
        "passed",
    ),
}


def test_slow_checks_of_every_kind_get_their_result_from_a_worker(project, serve):
    cases = [{"id": name, "input": name, "checks": [check]} for name, (_, check, _) in SLOW_CASES.items()]
    agent = serve(lambda request: {"output": SLOW_CASES[request.input][0]})
    project.config(cases, agent=agent.settings)
    # The worker must not import from the project.
    project.write("agentgate/__init__.py", "raise SystemExit(9)")
    result = project.cli("--verbose", "run", "--runs", 1)
    outcomes = {case["id"]: case["trials"][0]["outcome"] for case in project.stored()["cases"]}
    assert outcomes == {name: outcome for name, (_, _, outcome) in SLOW_CASES.items()}
    assert [name for name in SLOW_CASES if f"check of case {name} in a worker" not in result.err] == []


def test_calls_go_on_while_a_check_is_slow(project, serve):
    """The search takes a second of CPU, and every other case is answered before it has ended."""

    def answer(request):
        if request.input == "slow":
            return {"output": "a" * 80 + "!"}
        time.sleep(0.02)
        return {"output": "late" if (project / "graded").exists() else request.input}

    slow = {"id": "slow", "input": "slow", "checks": [{"not_regex": BACKTRACKS}, {"process": "touch graded"}]}
    project.config([slow, *echo_cases(8)], agent=serve(answer).settings, concurrency=2)
    result = project.run("--runs", 1)
    assert (sum(case["passes"] for case in result.cases.values()), (project / "graded").exists()) == (8, True)


def test_a_contracts_slow_assertion_gets_its_result_from_a_worker(project, serve):
    agent = serve(lambda request: {"output": "a" * 25 + "!"})
    contract = {"name": "plain", "assertions": [{"regex": BACKTRACKS}]}
    project.config([{"id": "c0", "input": "c0"}], agent=agent.settings, contracts=[contract])
    result = project.cli("--verbose", "run", "--runs", 1)
    assert (result.code, "check of case c0 in a worker" in result.err) == (1, True), result.text


def test_a_slow_checks_process_that_dies_is_an_error_from_which_the_run_resumes(project, serve):
    agent = serve(lambda request: {"output": "a" * 80 + "!" if request.input == "slow" else request.input})
    slow = {"id": "slow", "input": "slow", "checks": [{"not_regex": BACKTRACKS}]}
    project.config([*echo_cases(2), slow], agent=agent.settings, concurrency=1)
    process = project.start("--verbose", "run", "--runs", 1)
    worker = next(found[1] for line in process.stderr if (found := re.search(r"as process (\d+)", line)))
    os.kill(int(worker), signal.SIGKILL)
    result = finish(process)
    assert (result.code, "signal 9" in result.err, "agent's process" in result.err) == (3, True, False)
    assert project.run("--runs", 1, "--resume").cases["c1"]["passes"] == 1
    assert [request.input for request in agent.requests] == ["c0", "c1", "slow", "slow"]


def test_quick_checks_start_no_process(project, serve):
    checks = [{"fuzzy": "c0", "threshold": 0.1}, {"regex": "^(c|d)+[0-9]$"}, {"not_contains": "x"}]
    agent = serve(lambda request: {"output": request.input})
    project.config(echo_cases(5), agent=agent.settings, suite={"checks": checks})
    result = project.cli("--verbose", "run", "--runs", 1)
    assert (result.code, "as process" in result.err) == (0, False), result.text
