"""Runs the real command line on an agent that uses the openai SDK, against the loopback model."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.reuse.conversations import summarize
from benchmarks.reuse.model import Row, TauModel, list_turns, name_turn

_AGENT = Path(__file__).with_name("agent.py")
_WRITING_TOOLS = [
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
]
_COMMENT = ("import json", "import json  # A comment.")
_HARMLESS_CODE = ("import json", "import json\nimport re")
_INPUT_EDITS = {
    "The prompt": ('WORLD["prompt"]', 'WORLD["prompt"] + "Be brief."'),
    "The model": ('"gpt-4o"', '"gpt-4o-2024-11-20"'),
    "A tool's description": ("Calls {name}.", "Runs {name}."),
    "A parameter": ("TEMPERATURE = 1.0", "TEMPERATURE = 0.9"),
}
# Each changed input sends every case live, which takes long, so those runs are limited to a few cases.
_CASES_FOR_INPUT_EDITS = 2


@dataclass(frozen=True)
class MeasuredRun:
    """One command's report, with the requests that reached the model and the time that it took."""

    report: dict[str, Any]
    model_calls: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.report['verdict']}, {self.model_calls:,} model calls"


class AirlineProject:
    """A git repository with the agent, and one case for each task."""

    def __init__(self, folder: Path, tasks: Sequence[Sequence[Row]], model: TauModel) -> None:
        self._folder = folder
        self._model = model
        self._environment = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "OPENAI_BASE_URL": model.url,
            "OPENAI_API_KEY": "sk-" + "0" * 40,
        }
        self._write_files(tasks)
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for command in (["init", "-q", "-b", "main"], ["add", "-A"], ["commit", "-q", "-m", "Add the agent"]):
            subprocess.run(["git", *identity, *command], cwd=folder, env=self._environment, check=True)

    def run(self, edit: tuple[str, str], *arguments: str) -> MeasuredRun:
        """Run a command with one replacement made in the agent's source."""
        source = _AGENT.read_text(encoding="utf-8")
        assert edit[0] in source
        (self._folder / "agent.py").write_text(source.replace(*edit), encoding="utf-8")
        calls_before, started = self._model.calls, time.monotonic()
        command = [sys.executable, "-m", "agentgate", *arguments, "--json"]
        done = subprocess.run(
            command, cwd=self._folder, env=self._environment, stdout=subprocess.PIPE, check=False
        )
        return MeasuredRun(
            json.loads(done.stdout), self._model.calls - calls_before, time.monotonic() - started
        )

    def _write_files(self, tasks: Sequence[Sequence[Row]]) -> None:
        rows = [row for task in tasks for row in task]
        world = {
            "prompt": rows[0]["messages"][0]["content"],
            "tools": sorted({tool for row in rows for tool in summarize(row).tools}),
            "after": {
                name_turn(row, number): following
                for row in rows
                for number, (_, following) in enumerate(list_turns(row))
            },
        }
        cases = [
            {
                "id": f"task-{row['task']}",
                "input": row["instruction"],
                "expected": [{"name": it["name"], "args": it["kwargs"]} for it in row["expected_calls"]],
            }
            for row, *_ in tasks
        ]
        checks = [
            {"tools": {"calls": "{{expected}}", "order": "exact", "only": _WRITING_TOOLS}},
            {"field": "output.status", "equals": "done"},
        ]
        config = {
            "version": 1,
            "agent": {"type": "python", "function": "agent:answer", "timeout": 300},
            "reuse": {"hosts": ["127.0.0.1"]},
            "prices": {"openai:gpt-4o": {"input": 2.5, "output": 10}},
            "suites": [{"name": "airline", "cases": "cases.json", "checks": checks}],
        }
        for name, content in (("world.json", world), ("cases.json", cases), ("agentgate.yaml", config)):
            (self._folder / name).write_text(json.dumps(content), encoding="utf-8")
        (self._folder / "agent.py").write_bytes(_AGENT.read_bytes())
        (self._folder / ".gitignore").write_text("__pycache__\n", encoding="utf-8")


def measure_real_runs(folder: Path, tasks: Sequence[Sequence[Row]]) -> Iterator[tuple[str, str]]:
    """Yield the rows of the table, each a change and what became of it."""
    with TauModel(tasks) as model:
        try:
            yield from _measure(AirlineProject(folder, tasks, model), model, tasks)
        finally:
            model.shutdown()


def _measure(
    project: AirlineProject, model: TauModel, tasks: Sequence[Sequence[Row]]
) -> Iterator[tuple[str, str]]:
    baseline = project.run(("", ""), "baseline")
    yield "The first baseline", str(baseline)

    model.is_down = True
    yield "A comment, during an outage", str(project.run(_COMMENT, "run", "--base", "main"))
    merge = project.run(
        _COMMENT, "baseline", "--baseline", ".agentgate/baseline.json", "--out", ".agentgate/next"
    )
    yield "Its merge, during the outage", str(merge)

    best = max(range(len(tasks)), key=lambda index: baseline.report["cases"][index]["passes"])
    condition = f"instruction == {tasks[best][0]['instruction']!r}"
    bug = project.run(
        ('"status": "done"', f'"status": "lost" if {condition} else "done"'), "run", "--base", "main"
    )
    named = [case for reason in bug.report["reasons"] for case in reason["cases"]]
    yield f"A bug after the model, in task-{tasks[best][0]['task']}", f"{bug}; named: {', '.join(named)}"
    model.is_down = False

    users = Counter(tool for rows in tasks for tool in {it for row in rows for it in summarize(row).tools})
    tool = min(sorted(users), key=lambda name: abs(users[name] - len(tasks) / 3))
    edited = project.run(("return result", f"return result + ' ' * (tool == {tool!r})"), "run")
    yield f"The result of `{tool}`, which {users[tool]} cases can use", f"{edited}: {_quote(edited)}"

    few = [part for rows in tasks[:_CASES_FOR_INPUT_EDITS] for part in ("--case", f"task-{rows[0]['task']}")]
    for title, edit in _INPUT_EDITS.items():
        edited = project.run(edit, "run", *few)
        yield f"{title}, on {_CASES_FOR_INPUT_EDITS} cases", f"{edited}: {_quote(edited)}"

    model.seconds = 1.0
    yield from measure_wall_time(project)


def measure_wall_time(project: AirlineProject) -> Iterator[tuple[str, str]]:
    """The baseline is measured again, since a change to the code plays some tapes at their recorded speed."""
    project.run(("", ""), "baseline")
    live = project.run(_COMMENT, "run", "--live")
    for title, edit in (("A comment", _COMMENT), ("A harmless change to the code", _HARMLESS_CODE)):
        replayed = project.run(edit, "run")
        times = f"{replayed.seconds:.0f} s against {live.seconds:.0f} s with `--live`"
        yield f"{title}, with 1 s model calls", f"{times}: {replayed.seconds / live.seconds:.2f} of the time"


def _quote(run: MeasuredRun) -> str:
    return str(run.report["reuse"]["message"])
