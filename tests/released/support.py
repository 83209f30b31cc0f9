"""What `make.py` and the tests share: the projects, the scripted models and the commands."""

import itertools
import re
import shutil
from pathlib import Path

from tests.project import Project

HERE = Path(__file__).parent
FIXTURES = HERE / "fixtures"
ONBOARD = (
    "pipeline",
    "onboard",
    "--json",
    "--count",
    "4",
    "--model",
    "openai:desk",
    "--writer",
    "openai:writer",
)

READ_ONLY_COMMANDS = {
    "compare-passing": "compare passing.json --baseline baseline.json",
    "compare-failing": "compare failing.json --baseline baseline.json",
    "compare-interrupted": "compare interrupted.json --baseline baseline.json",
    "history-list": "history list",
    "history-show-tag": "history show v1",
    "trace-show": "trace show trace.json",
    "verify-log": "verify",
    "verify-bundle": "verify bundle.zip --public-key throwaway.key.pub --audit .agentgate/audit",
}
"""Commands that only read stored files. What the release printed for each is in `fixtures/printed/`."""


class ScriptedModels:
    """Answers as the judge, as the writer of cases, and as the model of a `prompt` agent."""

    def __init__(self):
        self._numbers = itertools.count()

    def __call__(self, call):
        if call.model == "judge":
            return {"reason": "It is friendly.", "score": 0.95}
        if wanted := re.search(r"Write (\d+) new cases? of the kind (\S+)\.", call.text):
            return {"cases": [self._draft_case(wanted[2]) for _ in range(int(wanted[1]))]}
        return "billing"

    def _draft_case(self, kind):
        questions = ("Why two invoices?", "Send me a receipt.", "My card was declined.", "Is tax included?")
        turns = [questions[next(self._numbers) % len(questions)]]
        if kind == "multi-turn":
            turns.insert(0, "Hello")
        return {"turns": turns, "checks": [{"type": "equals", "value": "billing"}]}


def copy_project(name, folder):
    """Copy one of the projects beside this file into a new git repository."""
    shutil.copytree(HERE / name, folder, ignore=shutil.ignore_patterns("__pycache__"))
    project = Project(folder)
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.commit()
    return project


def restore(fixtures, project):
    """Copy fixtures into a project. Their `state` folder becomes `.agentgate`, a name that git ignores."""
    shutil.copytree(fixtures, project.folder, ignore=shutil.ignore_patterns("state"), dirs_exist_ok=True)
    if (fixtures / "state").exists():
        shutil.copytree(fixtures / "state", project / ".agentgate", dirs_exist_ok=True)
