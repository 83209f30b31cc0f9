"""Times the history commands with 1,000 stored runs, and what saving to the history adds to a large run.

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
from agentgate.store.runs import pack_run
from benchmarks.speed.harness import Timing, time_process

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


def time_command(folder: Path, arguments: str) -> Timing:
    return time_process([sys.executable, "-m", "agentgate", *arguments.split()], folder)


def report_fastest(label: str, measure: Callable[[int], Timing]) -> float:
    """Print the fastest of the attempts, and return its CPU time. `measure` gets the attempt's number."""
    best = min(map(measure, range(_REPEATS)))
    print(f"{label:<34}{best.seconds:6.2f} s {best.cpu:6.2f} s CPU {best.megabytes:5.0f} MB")
    return best.cpu


def fill_history(folder: Path, runs: int) -> None:
    """Fill the history by saving one real run many times, under new ids."""
    for arguments in ("baseline", "history tag frozen", "run"):
        time_command(folder, arguments)
    stored = find_run(None, folder)
    baseline = stored.baseline()
    decision = stored.decide(baseline)
    for number in range(runs - 2):
        decision.run.id = f"20270101T000000Z-{number:06x}"
        stored.history.save(history_record(decision, pack_run(decision.run), baseline))
    print(f"{len(stored.history.list_entries()):,} runs take {stored.history.size() / 2**20:.1f} MB")


def time_history_commands(folder: Path, runs: int) -> None:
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
        report_fastest(label, lambda number, words=arguments: time_command(folder, words.format(number)))
    report_fastest(
        "history prune, a tenth",
        lambda n: time_command(folder, f"history prune --keep {runs * (9 - n) // 10}"),
    )


def time_saving(root: Path, cases: int) -> None:
    times = []
    for history in (False, True):
        folder = write_project(root / f"large-{history}", cases, history=history)
        time_command(folder, "baseline")
        label = f"run, {cases:,} cases, history {'on' if history else 'off'}"
        times.append(report_fastest(label, lambda _, folder=folder: time_command(folder, "run")))
    print(f"With the history, a run takes {times[1] / times[0]:.2f} times the processor time.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("runs", 1000), ("cases", 100), ("large", 10_000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_project(Path(scratch) / "small", options.cases)
        fill_history(folder, options.runs)
        time_history_commands(folder, options.runs)
        time_saving(Path(scratch), options.large)


if __name__ == "__main__":
    main()
