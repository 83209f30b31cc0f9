"""Sierra's published tau-bench airline runs (MIT), as a project with a `recorded` agent."""

import json

from tests.project import shared

WRITES = [
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
]


def runs():
    path = shared("trajectories/tau-bench-airline-gpt-4o.jsonl")
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def write_project(project, rows, name="id"):
    """One case for each row, called by its field `name`, and the row as its recorded answer."""
    cases = [
        {"id": row[name], "input": row["instruction"], "expected": row["expected_calls"]} for row in rows
    ]
    project.rows("cases.jsonl", cases)
    project.rows("answers.jsonl", [row | {"id": row[name]} for row in rows])
    check = {"tools": {"calls": "{{expected}}", "order": "exact", "only": WRITES}}
    project.config(
        agent={"type": "recorded", "file": "answers.jsonl"},
        suites=[{"name": "airline", "cases": "cases.jsonl", "checks": [check]}],
    )
