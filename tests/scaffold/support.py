"""Helpers that run `init` in a real terminal and read the workflows that it writes."""

import re
import sys

import pexpect
import yaml

GATE_WORKFLOW = ".github/workflows/agentgate.yml"


def read_files(project):
    paths = (path for path in project.folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(project.folder).as_posix(): path.read_bytes() for path in paths}


def read_gate_step(project, workflow=GATE_WORKFLOW):
    [job] = yaml.safe_load((project / workflow).read_bytes())["jobs"].values()
    return job["steps"][-1]


def read_gate_inputs(project, workflow=GATE_WORKFLOW):
    """Return the step's inputs without the expressions, which are empty unless a person starts the run."""
    return {
        name: value for name, value in read_gate_step(project, workflow)["with"].items() if "${{" not in value
    }


def run_init_in_terminal(project, answers, *arguments):
    """Run `init`, and return its exit code and screen. `answers` pairs part of a question with a reply."""
    command = ["-I", "-m", "agentgate", "init", *arguments]
    terminal = pexpect.spawn(
        sys.executable, command, cwd=project.folder, env=project.env, encoding="utf-8", timeout=120
    )
    screen = ""
    with terminal:
        for question, answer in answers:
            terminal.expect(re.escape(question) + "[^\n]*: ")
            screen += terminal.before + terminal.after
            terminal.send(answer if answer in ("\x03", "\x04") else answer + "\n")
        screen += terminal.read()
    return terminal.exitstatus, screen
