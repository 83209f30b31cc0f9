"""Which trials `--resume` starts from when the previous command also met a fault."""

import signal
import threading

import pytest

from tests.agents.support import wait_until
from tests.capture.support import plain_agent, record
from tests.fakes.agent import Raw
from tests.fakes.providers import FakeProviders
from tests.faults.support import run_with_limits, wait_for_exit
from tests.faults.test_signals import CASES, interrupt_when_stalled
from tests.project import echo_cases


def echo(request):
    return {"output": request.input, "tool_calls": []}


def forbid(tool, mode):
    return {"name": tool, "failure_mode": mode, "assertions": [{"type": "forbidden_tools", "tools": [tool]}]}


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def test_a_full_disk_does_not_cost_the_trials_of_an_earlier_command(project, serve):
    agent, _ = interrupt_when_stalled(project, serve, 10, signal.SIGKILL, "run")
    cases, settings = echo_cases(CASES), {"agent": agent.settings}
    project.config(cases, **settings, gate={"max_calls": 1})
    assert run_with_limits(project, "run", "--resume", file_bytes=300).code == 4
    project.config(cases, **settings)
    assert project.run("--resume").code == 0
    assert len(agent.answered) <= CASES + 1


def test_an_older_pass_does_not_stand_in_for_a_run_that_could_not_be_stored(project, serve):
    agent = serve(echo)
    project.config(echo_cases(2), agent=agent.settings)
    assert project.run().code == 0
    agent.answer = lambda request: {"output": "wrong"}
    assert run_with_limits(project, "run", file_bytes=300).code == 1
    assert project.run("--resume").code == 1
    assert not (project / ".agentgate/unfinished").exists()


def test_an_older_pass_does_not_stand_in_for_a_run_that_is_still_running(project, serve, release):
    agent = serve(echo)
    project.config(echo_cases(1), agent=agent.settings)
    assert project.run().code == 0
    assert "had finished" in project.run("--resume").err
    agent.answer = lambda request: release.wait() and None
    running = project.start("run")
    wait_until(lambda: len(agent.requests) == 3)
    agent.answer = lambda request: {"output": "wrong"}
    code = project.run("--resume").code
    running.terminate()
    assert (code, wait_for_exit(running).code) == (1, 4)


def test_a_hard_violation_outlasts_retries_that_were_cut_short(project, serve, release):
    both = {"output": "c0", "tool_calls": [{"name": "wipe"}, {"name": "guess"}]}
    agent = serve(lambda request: both if len(agent.requests) == 1 else release.wait() and None)
    contracts = [forbid("wipe", "hard_fail"), forbid("guess", "retry")]
    project.config(echo_cases(1), agent=agent.settings, contracts=contracts)
    running = project.start("run")
    wait_until(lambda: len(agent.requests) == 2)
    running.terminate()
    assert wait_for_exit(running).code == 1
    agent.answer = echo
    again = project.run("--resume")
    assert (again.code, [one["contract"] for one in again.json["violations"]]) == (1, ["wipe"])


@pytest.mark.parametrize("gate", [{}, {"max_calls": 1}], ids=["outage", "cap"])
def test_an_unfinished_trial_that_broke_a_soft_contract_is_run_again(project, serve, gate):
    first = {"output": "a", "tool_calls": [{"name": "guess"}]}
    agent = serve(lambda request: first if request.input == "a" else Raw(401))
    cases = [{"id": "talk", "conversation": [{"input": text, "expected": text} for text in "ab"]}]
    settings = {"agent": agent.settings, "contracts": [forbid("guess", "soft_fail")]}
    project.config(cases, **settings, gate=gate)
    assert project.run().code == (4 if gate else 3)
    project.config(cases, **settings)
    agent.answer = echo
    again = project.run("--resume")
    assert (again.code, len(again.json["violations"])) == (0, 1), again.text


def test_a_replay_mismatch_in_a_known_failure_stays_incomplete(project):
    cases = [
        {"id": "good", "input": "good", "expected": "ok"},
        {"id": "known", "input": "known", "expected": "never", "known_failure": "not built yet"},
    ]
    plain_agent(project, "return chat(text) if text == 'good' else chat(text) + chat('more')", cases)
    with FakeProviders() as fake:
        record(project, fake)
        plain_agent(project, "return chat(text)", cases)
        project.env |= fake.env
        assert [project.run("--replay", *more).code for more in ([], ["--resume"])] == [4, 4]
