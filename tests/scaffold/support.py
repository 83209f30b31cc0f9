"""A real terminal, and a workflow's step as the runner would start it."""

import re
import sys

import pexpect
import yaml

GATE = ".github/workflows/agentgate.yml"


def files_in(project):
    paths = (path for path in project.folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(project.folder).as_posix(): path.read_bytes() for path in paths}


def step_of(project, workflow=GATE):
    [job] = yaml.safe_load((project / workflow).read_bytes())["jobs"].values()
    return job["steps"][-1]


def inputs_of(project, workflow=GATE):
    """Outside a run by hand, an expression on `inputs` is empty."""
    return {name: value for name, value in step_of(project, workflow)["with"].items() if "${{" not in value}


def converse(project, answers, *arguments):
    """Run `init` on a terminal. Each answer follows the question that its first item is found in."""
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
