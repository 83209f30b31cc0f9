"""Compares the CPU time of finding checks that cannot fail with that of loading the same cases.

python -m benchmarks.weak_checks
"""

import tempfile
import time

from agentgate.datasets.project import load_project
from agentgate.datasets.weak_cases import find_weak_cases
from tests.project import Project

SHAPES = {
    "expected": lambda n: {"expected": f"answer {n}."},
    "contains and regex": lambda n: {"checks": [{"contains": f"<{n}>"}, {"regex": rf"order {n}\b"}]},
    "regex alone": lambda n: {"checks": [{"regex": rf"(?i)order {n}\b"}]},
    "tools": lambda n: {"checks": [{"tools": {"calls": [{"name": "refund", "args": {"order": n}}]}}]},
}


def main():
    print(f"{'checks':<20}{'cases':>8}{'load':>9}{'find':>9}")
    for name, shape in SHAPES.items():
        for size in (200, 10_000, 100_000):
            with tempfile.TemporaryDirectory() as folder:
                project = Project(folder)
                project.config("cases.jsonl")
                project.rows("cases.jsonl", ({"input": f"question {n}", **shape(n)} for n in range(size)))
                start = time.process_time()
                loaded = load_project(project / "agentgate.yaml", {})
                loaded_at = time.process_time()
                assert find_weak_cases(loaded.cases, loaded.config) == []
                load_seconds = loaded_at - start
                find_seconds = time.process_time() - loaded_at
                print(f"{name:<20}{size:>8,}{load_seconds:>7.2f} s{find_seconds:>7.2f} s")


if __name__ == "__main__":
    main()
