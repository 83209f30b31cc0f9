"""Helpers for the tests of agent types."""

import subprocess
import time

from tests.project import PYTHON_AGENT

COMMAND_AGENT = {"type": "command", "command": ["python", "command.py"]}
IN_A_PROCESS = {"python": PYTHON_AGENT, "command": COMMAND_AGENT}


def process_agent(project, kind, body):
    """The settings of an agent of this kind that runs `answer(text)` with this body."""
    project.agent(body)
    project.write("command.py", "import sys, agent\nprint(agent.answer(sys.stdin.read()))")
    return IN_A_PROCESS[kind]


def lenient_cases(names):
    """Cases that almost any text passes, so only a crash or an outage can fail them."""
    return [{"id": name, "input": name, "checks": [{"not_contains": "As an AI"}]} for name in names]


def trials(project):
    return {case["id"]: case.get("trials", []) for case in project.stored()["cases"]}


def outcomes(project):
    return {name: [trial["outcome"] for trial in made] for name, made in trials(project).items()}


def first_trials(project):
    return {name: made[0] for name, made in trials(project).items() if made}


def wait_until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)


def assert_all_ended(file):
    """The processes whose ids the agent wrote down are gone, or dead and waiting to be reaped."""
    ids = file.read_text().split()
    assert ids

    def ended():
        states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(ids)], capture_output=True, text=True)
        return all(state.startswith("Z") for state in states.stdout.split())

    wait_until(ended)
