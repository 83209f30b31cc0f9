"""Times `agentgate validate`, as a whole process, on large case files.

python -m benchmarks.load_cases [--repeats N]
"""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.harness import time_process

SMALL = 10_000
LARGE = 100_000
CONFIG = "version: 1\nagent: {{type: command, command: cat}}\nsuites: [{{name: main, cases: {}}}]\n"
SHAPES = {
    "expected": lambda n: {"expected": f"Refunded order {n}"},
    "contains, regex": lambda n: {"contains": f"order {n}", "regex": rf"(?i)refund(ed)? \$\d+ for {n}\b"},
}


def write_project(folder, suffix, shape, number):
    rows = [
        {"id": f"case-{n}", "input": f"Please refund my order {n}, which came late.", **SHAPES[shape](n)}
        for n in range(number)
    ]
    with (folder / f"cases.{suffix}").open("w", newline="") as file:
        if suffix == "csv":
            table = csv.DictWriter(file, list(rows[0]))
            table.writeheader()
            table.writerows(rows)
        else:
            for row in rows:
                checks = [{kind: row.pop(kind)} for kind in ("contains", "regex") if kind in row]
                if checks:
                    row["checks"] = checks
                print(json.dumps(row), file=file)
    (folder / "agentgate.yaml").write_text(CONFIG.format(f"cases.{suffix}"))


def measure(folder, number):
    return time_process(
        [sys.executable, "-m", "agentgate", "validate"], folder, f"is valid: {number:,} cases"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    repeats = parser.parse_args().repeats
    print(f"| File | Checks | {SMALL:,}: CPU s | {LARGE:,}: CPU s | Ratio | Clock s | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for suffix in ("jsonl", "csv"):
        for shape in SHAPES:
            best = {}
            for number in (SMALL, LARGE):
                with tempfile.TemporaryDirectory() as folder:
                    write_project(Path(folder), suffix, shape, number)
                    best[number] = min(
                        (measure(folder, number) for _ in range(repeats)), key=lambda timing: timing.cpu
                    )
            small = best[SMALL]
            large = best[LARGE]
            figures = (
                f"{small.cpu:.2f} | {large.cpu:.2f} | {large.cpu / small.cpu:.1f}"
                f" | {large.seconds:.2f} | {large.megabytes:.0f}"
            )
            print(f"| {suffix.upper()} | {shape} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
