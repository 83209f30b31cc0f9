"""Time the history's commands with 1,000 runs stored, and what saving adds to a large run.

python -m benchmarks.history [--runs 1000] [--cases 100] [--large 10000]

Each figure is the fastest of five invocations of the real command line, start-up included.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from agentgate.api.local_store import history_record
from agentgate.api.stored_runs import find_run
from agentgate.store.runs import compress_run
from benchmarks.speed.work import Timing, timed

_REPEATS = 5
_AGENT = "def answer(text):\n    return f'Your order {text} was refunded to the card that you paid with.'\n"


def write_project(folder: Path, cases: int, *, history: bool = True) -> Path:
    folder.mkdir()
    (folder / "agent.py").write_text(_AGENT)
    rows = (json.dumps({"id": f"case-{number}", "input": str(number)}) for number in range(cases))
    (folder / "cases.jsonl").write_text("\n".join(rows))
    suite = {"name": "main", "cases": "cases.jsonl", "checks": [{"contains": "refunded"}]}
    agent = {"type": "python", "function": "agent:answer"}
    config = {"version": 1, "agent": agent, "suites": [suite], "history": history, "concurrency": 2}
    (folder / "agentgate.yaml").write_text(json.dumps(config))
    return folder


def invoke(folder: Path, arguments: str) -> Timing:
    return timed([sys.executable, "-m", "agentgate", *arguments.split()], folder)


def report(label: str, measure: Callable[[int], Timing]) -> float:
    best = min(map(measure, range(_REPEATS)))
    print(f"{label:<34}{best.seconds:6.2f} s {best.cpu:6.2f} s CPU {best.megabytes:5.0f} MB")
    return best.cpu


def fill(folder: Path, runs: int) -> None:
    """One real run, saved again under new ids."""
    for arguments in ("baseline", "history tag frozen", "run"):
        invoke(folder, arguments)
    stored = find_run(None, folder)
    against = stored.baseline()
    decision = stored.decision(against)
    for number in range(runs - 2):
        decision.run.id = f"20270101T000000Z-{number:06x}"
        stored.history.save(history_record(decision, compress_run(decision.run), against))
    print(f"{len(stored.history.entries()):,} runs take {stored.history.size() / 2**20:.1f} MB")


def commands(folder: Path, runs: int) -> None:
    for number in range(_REPEATS):
        run = json.loads((folder / ".agentgate/latest.json").read_bytes()) | {"id": f"imported-{number}"}
        (folder / f"{number}.json").write_text(json.dumps(run))
    for arguments in (
        "--version",
        "history",
        "history --limit 0 --json",
        "history show 000001",
        "history trend",
        "history trend --window 200",
        "history tag t{} 000001",
        "history untag t{}",
        "history import {}.json",
        "compare 000001 --baseline frozen",
        "drift 000001 --against frozen --latency-rise 1000",
    ):
        label = arguments.replace("{}", "N").partition(" --latency")[0]
        report(label, lambda number, words=arguments: invoke(folder, words.format(number)))
    report("history prune, a tenth", lambda n: invoke(folder, f"history prune --keep {runs * (9 - n) // 10}"))


def saving(root: Path, cases: int) -> None:
    times = []
    for history in (False, True):
        folder = write_project(root / f"large-{history}", cases, history=history)
        invoke(folder, "baseline")
        label = f"run, {cases:,} cases, history {'on' if history else 'off'}"
        times.append(report(label, lambda _, folder=folder: invoke(folder, "run")))
    print(f"With the history, a run takes {times[1] / times[0]:.2f} times the processor time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("runs", 1000), ("cases", 100), ("large", 10_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_project(Path(scratch) / "small", asked.cases)
        fill(folder, asked.runs)
        commands(folder, asked.runs)
        saving(Path(scratch), asked.large)


if __name__ == "__main__":
    main()
