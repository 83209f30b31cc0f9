"""Prints the tables in docs/reuse.md. The first is of real runs, and the other two are simulated."""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.reuse.conversations import FILE, read_rows, read_tasks
from benchmarks.reuse.real_runs import measure_real_runs
from benchmarks.reuse.simulated_runs import measure_detection, measure_history

_PARTS = ("real", "detection", "history")


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reuse", description=__doc__)
    parser.add_argument("--only", choices=_PARTS, help="print one table")
    parser.add_argument("--cases", type=int, default=12, help="tasks in the real runs, of 50")
    parser.add_argument("--pull-requests", type=int, default=200, help="in the history, and in each row")
    parser.add_argument("--data", type=Path, default=FILE, help="tau-bench's conversations")
    options = parser.parse_args()
    if not options.data.is_file():
        parser.error(f"{options.data} is not here")
    parts = [options.only] if options.only else _PARTS
    tasks = read_tasks(options.data)
    if "real" in parts:
        rows = read_rows(options.data)
        chosen = rows[:: max(1, len(rows) // options.cases)][: options.cases]
        title = f"Real runs of the command line, on {len(chosen)} tasks"
        with tempfile.TemporaryDirectory() as folder:
            print_table(title, ["What changes", "Result"], measure_real_runs(Path(folder), chosen))
    if "detection" in parts:
        title = f"Simulated on the product's gate code: how many of {options.pull_requests} are not green"
        columns = ["What changes", "Reuse", "`--live`", "Difference"]
        print_table(title, columns, measure_detection(tasks, options.pull_requests))
    if "history" in parts:
        title = f"Simulated on the product's gate code: a history of {options.pull_requests} pull requests"
        columns = ["Gate", "Model calls", "Times fewer"]
        print_table(title, columns, measure_history(tasks, options.data, options.pull_requests))


main()
