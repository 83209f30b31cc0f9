"""How many workers live, which of them gets a trial, and in which order trials start."""

import json
import shutil
import threading
import time
from collections import Counter

import pytest

from tests.project import PYTHON_AGENT, echo_cases

# Each process logs its start with the number of such processes that are alive, and then each call.
LOGGING_MODULE = """
    import json, os, time

    def log(*entry):
        with open(os.environ["LOG"] + "." + __name__, "a") as file:
            file.write(json.dumps([os.getpid(), *entry]) + "\\n")

    def is_alive(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    log("born", None)
    pids = {json.loads(line)[0] for line in open(os.environ["LOG"] + "." + __name__)}
    log("start", sum(map(is_alive, pids)))

    def answer(text, history=None):
        log("call", [text, SIDE])
        return text if SIDE != "broken" else "no"

    def check(trial):
        return True

    check0 = check1 = check2 = check3 = check4 = check5 = check
    SIDE = "base"
"""
LOGGING_NODE_MODULE = """
    import { appendFileSync, readFileSync } from "node:fs";
    const file = process.env.LOG + ".agent";
    const log = (...entry) => appendFileSync(file, JSON.stringify([process.pid, ...entry]) + "\\n");
    const isAlive = (pid) => { try { return process.kill(pid, 0); } catch { return false; } };
    log("born", null);
    const pids = new Set(readFileSync(file, "utf8").trim().split("\\n").map((line) => JSON.parse(line)[0]));
    log("start", [...pids].filter(isAlive).length);
    export default (text) => (log("call", [text, ""]), text);
"""


@pytest.fixture
def read_log(project, tmp_path_factory):
    """Return a function that lists the process id and the value of each logged event of one kind."""
    folder = tmp_path_factory.mktemp("log")
    project.env["LOG"] = str(folder / "log")
    project.write("agent.py", LOGGING_MODULE)

    def read(kind, module="agent"):
        entries = map(json.loads, (folder / f"log.{module}").read_text().splitlines())
        return [(pid, value) for pid, logged_kind, value in entries if logged_kind == kind]

    return read


@pytest.mark.parametrize("kind", ["python", "unobserved", "node"])
def test_the_agents_of_all_suites_share_the_concurrency(project, read_log, kind):
    agent = PYTHON_AGENT
    if kind == "node":
        if not shutil.which("node"):
            pytest.skip("Node is not installed")
        project.write("agent.mjs", LOGGING_NODE_MODULE)
        agent = {"type": "node", "module": "agent.mjs"}
    suites = [
        {"name": f"s{number}", "cases": echo_cases(12), "agent": agent | {"env": {"SUITE": str(number)}}}
        for number in range(6)
    ]
    project.config(suites=suites, concurrency=3, observe={"enabled": kind != "unobserved"})
    assert project.run("--runs", 1).code == 0
    alive = [count for _, count in read_log("start")]
    assert max(alive) <= 3
    # Each is started to see that it loads, half are started again, and the last ones may get helpers.
    assert len(alive) <= 6 + 3 + 4


def test_the_checkers_of_all_suites_share_the_concurrency(project, read_log):
    project.write("checker.py", LOGGING_MODULE)
    suites = [
        {"name": f"s{number}", "cases": echo_cases(12), "checks": [{"python": f"checker:check{number}"}]}
        for number in range(6)
    ]
    project.config(suites=suites, concurrency=2)
    assert project.run("--runs", 1).code == 0
    alive = [count for _, count in read_log("start", "checker")]
    assert (max(alive), len(alive) <= 6 + 2 * 6) == (2, True)


def test_checkers_that_every_trial_calls_are_not_started_again(project, read_log):
    project.write("checker.py", LOGGING_MODULE)
    checks = [{"python": f"checker:check{number}"} for number in range(4)]
    project.config(echo_cases(40), suite={"checks": checks}, concurrency=2)
    assert project.run("--runs", 1).code == 0
    assert len(read_log("start", "checker")) <= 5


@pytest.mark.parametrize(("concurrency", "observed"), [(1, True), (3, True), (3, False)])
def test_no_worker_gets_a_case_twice_and_few_are_started(project, read_log, concurrency, observed):
    project.config(echo_cases(40), concurrency=concurrency, observe={"enabled": observed})
    assert project.run("--runs", 6).code == 0
    calls = [(pid, text) for pid, (text, _) in read_log("call")]
    assert len(calls) == len(set(calls)) == 240
    alive = [count for _, count in read_log("start")]
    assert max(alive) <= concurrency
    assert len(alive) <= 6 + 2 * (concurrency - 1)


def test_the_turns_of_a_conversation_stay_in_their_worker(project, read_log):
    turns = [{"input": text, "expected": text} for text in ("first", "second", "third")]
    project.config([{"id": "chat", "conversation": turns}], concurrency=2)
    assert project.run("--runs", 3).code == 0
    assert list(Counter(pid for pid, _ in read_log("call")).values()) == [3, 3, 3]


def test_a_memoised_slip_is_not_repeated_into_a_regression(project):
    project.write(
        "agent.py",
        """
        import functools, os

        @functools.cache
        def answer(text):
            for slip in ("slip", "slip-in-order") if text == "c2" else ():
                is_due = slip == "slip" or answer.cache_info().currsize == 2
                if is_due and os.path.exists(slip):
                    os.remove(slip)
                    return "no"
            return text
        """,
    )
    project.config(echo_cases(3), concurrency=1)
    project.baseline()
    project.write("slip", "")
    project.write("slip-in-order", "")
    result = project.run()
    assert (result.code, list(project.folder.glob("slip*"))) == (0, []), result.text


def test_the_head_and_the_base_share_the_concurrency_and_advance_together(project, read_log):
    project.config(echo_cases(30), concurrency=4)
    base = project.commit()
    project.write("agent.py", LOGGING_MODULE.replace('SIDE = "base"', 'SIDE = "broken"'))
    assert project.run("--base", base).code == 1
    assert max(count for _, count in read_log("start")) <= 4
    calls = [(pid, text) for pid, (text, _) in read_log("call")]
    assert len(calls) == len(set(calls))
    assert {side for _, (_, side) in read_log("call")} == {"base", "broken"}


@pytest.mark.parametrize("known_from", ["baseline", "run"])
def test_a_slow_case_starts_first_and_is_recorded_in_its_place(project, serve, known_from):
    def answer(request):
        started.append(request.input)
        if request.input == "c11":
            time.sleep(0.5)
        return {"output": request.input}

    started = []
    project.config(echo_cases(12), agent=serve(answer).settings, concurrency=2)
    assert project.cli(known_from).code == 0
    if known_from == "baseline":
        # The baseline is enough, and a damaged file is passed over.
        project.write(".agentgate/latencies.json", '[1, [["main", "c0", NaN')
    started.clear()
    result = project.run("--runs", 1)
    assert "c11" in started[:2]
    assert (result.code, list(result.cases)) == (0, [f"c{number}" for number in range(12)])


def test_slow_cases_that_start_first_and_time_out_are_not_a_hanging_agent(project, serve):
    def answer(request):
        if int(request.input[1:]) % 3 == 0:
            over.wait(delay)
        return {"output": request.input}

    over = threading.Event()
    delay = 0.5
    project.config(echo_cases(30), agent=serve(answer).settings | {"timeout": 1.5}, concurrency=10)
    project.baseline()
    delay = 60
    try:
        result = project.run("--runs", 1)
    finally:
        over.set()
    assert sum(case["passes"] for case in result.cases.values()) == 20, result.text
