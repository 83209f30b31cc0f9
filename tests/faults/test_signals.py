"""A run that is ended at any moment loses no finished trial, and `--resume` makes only the rest."""

import random
import signal
import threading
import time
from collections import Counter

import pytest

from tests.agents.support import wait_until
from tests.faults.support import wait_for_exit
from tests.project import echo_cases

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
CASES, CONCURRENCY = 24, 3


class StallingAgent:
    """An agent that answers `most` calls and holds the others, until it is released."""

    def __init__(self, serve, most):
        self.most, self.answered, self.held = most, [], 0
        self._lock, self._released = threading.Lock(), threading.Event()
        self.settings = serve(self._answer).settings

    def _answer(self, request):
        with self._lock:
            if self._released.is_set() or len(self.answered) < self.most:
                self.answered.append(request.input)
                return {"output": request.input}
            self.held += 1
        self._released.wait()
        return None

    def end(self, process, number, journals):
        # A worker that asks again has finished its trial; the journal is written before the loop sleeps.
        wait_until(lambda: self.held == CONCURRENCY and count_journaled_trials(journals) >= self.most)
        process.send_signal(number)
        result = wait_for_exit(process)
        self._released.set()
        return result


def count_journaled_trials(project):
    return sum(
        path.read_bytes().count(b'"outcome"') for path in project.folder.glob(".agentgate/unfinished/*")
    )


def interrupt_when_stalled(project, serve, most, number, *arguments):
    agent = StallingAgent(serve, most)
    project.config(echo_cases(CASES), agent=agent.settings, concurrency=CONCURRENCY)
    return agent, agent.end(project.start(*arguments), number, project)


@pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
def test_each_case_is_answered_once_across_a_signal(project, serve, number):
    agent, first = interrupt_when_stalled(
        project, serve, random.Random(number).randrange(1, 20), number, "run"
    )
    assert first.code == (-number if number == signal.SIGKILL else 4)
    again = project.run("--resume")
    assert (again.code, Counter(agent.answered)) == (0, Counter(case["id"] for case in echo_cases(CASES)))
    assert not (project / ".agentgate/unfinished").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_baseline_can_be_resumed(project, serve, number):
    agent, _ = interrupt_when_stalled(project, serve, 40, number, "baseline")
    assert not (project / ".agentgate/baseline.json").exists()
    project.baseline("--resume")
    stored = project.stored(".agentgate/baseline.json")["cases"]
    assert Counter(agent.answered) == {case["id"]: len(case["trials"]) for case in stored}


def test_a_changed_config_is_refused_and_loses_nothing(project, serve):
    agent, _ = interrupt_when_stalled(project, serve, 10, signal.SIGKILL, "run")
    before = (project / "agentgate.yaml").read_bytes()
    project.config(echo_cases(CASES), agent=agent.settings | {"headers": {"x-version": "2"}})
    refused = project.cli("run", "--resume")
    assert (refused.code, "the config or the code differs" in refused.err, len(agent.answered)) == (
        2,
        True,
        10,
    )
    project.write("agentgate.yaml", before)
    assert (project.run("--resume").code, len(agent.answered)) == (0, CASES)


def test_changed_code_is_refused_outside_git_too(project):
    project.config(echo_cases(2), gate={"max_calls": 1})
    project.agent("return text")
    assert project.run().code == 4
    project.agent("return 'broken'")
    assert project.run("--resume").code == 2


def test_a_changed_file_of_the_agent_is_refused_outside_git(project):
    project.rows("answers.jsonl", [{"id": "c0", "output": "c0"}])
    project.config(echo_cases(2), agent={"type": "recorded", "file": "answers.jsonl"})
    assert project.run().code == 4
    project.rows("answers.jsonl", [{"id": "c0", "output": "broken"}])
    assert project.run("--resume").code == 2


def test_another_command_in_between_and_a_torn_record_cost_nothing_more(project, serve):
    agent, _ = interrupt_when_stalled(project, serve, 10, signal.SIGKILL, "run")
    [journal] = (project / ".agentgate/unfinished").iterdir()
    journal.write_bytes(journal.read_bytes() + b'[[10,10,[{"outcome":"pas')
    assert project.run("--case", "c23").code == 0
    assert (project.run("--resume").code, len(agent.answered)) == (0, CASES + 1)


def test_a_baseline_measured_on_the_base_is_not_measured_again(project):
    calls = project.folder.parent / "calls"
    stall = project.write("../stall", "").resolve()
    project.config(echo_cases(4), concurrency=1)
    project.agent(f"""
        with open({str(calls)!r}, "a") as file:
            print(os.getcwd(), file=file)
        if os.path.exists("README.md") and os.path.exists({str(stall)!r}):
            time.sleep(60)
        return text
    """)
    base = project.commit()
    project.write("README.md", "Words.")
    project.commit()
    process = project.start("run", "--base", base)
    wait_until(lambda: calls.exists() and str(project.folder.resolve()) in calls.read_text().split())
    process.kill()
    wait_for_exit(process)
    calls.unlink()
    stall.unlink()
    assert project.run("--base", base, "--resume").code == 0
    assert calls.read_text().split() == [str(project.folder.resolve())] * 4


@pytest.mark.parametrize("seed", range(6))
def test_a_signal_at_a_random_moment_never_passes_what_did_not_run(project, serve, seed):
    chance = random.Random(seed)
    agent = serve(lambda request: time.sleep(0.02) or {"output": request.input.replace("c23", "wrong")})
    project.config(echo_cases(CASES), agent=agent.settings, concurrency=CONCURRENCY)
    process = project.start("run", "--runs", 2, "--out", "run.json")
    wait_until(lambda: agent.requests)
    time.sleep(chance.uniform(0, 0.45))
    process.send_signal(SIGNALS[seed % 3])
    assert wait_for_exit(process).code != 0
    again = project.run("--runs", 2, "--out", "run.json", "--resume")
    assert {name: (case["passes"], case["trials"]) for name, case in again.cases.items()} == {
        f"c{number}": (0 if number == 23 else 2, 2) for number in range(CASES)
    }
    # A run that finished before the signal came is made again in full.
    most_calls = 4 * CASES if "had finished" in again.err else 2 * CASES + CONCURRENCY
    assert (again.code, len(agent.requests) <= most_calls) == (1, True)


def test_resume_with_no_earlier_run_runs_everything(project):
    project.config(echo_cases(2))
    project.agent("return text")
    result = project.run("--resume")
    assert (result.code, result.json["agent_calls"], "nothing to go on from" in result.err) == (0, 2, True)


def test_a_killed_run_leaves_no_key_behind(project, serve):
    canary, release = "canary-0123456789-value", threading.Event()
    agent = serve(lambda it: {"output": f"key {canary}"} if it.input == "c0" else release.wait() and None)
    project.config(echo_cases(2), agent=agent.settings, concurrency=1)
    process = project.start("run", SERVICE_API_KEY=canary)
    wait_until(lambda: count_journaled_trials(project))
    process.kill()
    release.set()
    written = project.written()
    assert ("key [masked]" in written, canary in written, canary in wait_for_exit(process).text) == (
        True,
        False,
        False,
    )


def test_two_runs_at_once_do_not_interfere(project, serve):
    both = threading.Barrier(2, timeout=60)
    agent = serve(lambda request: (request.input == "c5" and both.wait(), {"output": request.input})[1])
    project.config(echo_cases(10), agent=agent.settings, concurrency=1)
    results = [wait_for_exit(process) for process in [project.start("run", "--json") for _ in range(2)]]
    assert [(result.code, result.json["agent_calls"], result.err) for result in results] == [(0, 10, "")] * 2
    assert len(project.cli("history", "list", "--json").json["runs"]) == 2
    assert len(project.stored()["cases"]) == 10
