"""A shop whose agent changes a file, and helpers that look at what a run left behind."""

import time
from pathlib import Path

AGENT = """\
import json

def answer(text, trial):
    file = trial.workspace / "shop.json"
    shop = json.loads(file.read_text())
    shop["orders"][text]["status"] = "refunded"
    shop["refunds"] += 1
    file.write_text(json.dumps(shop))
    (trial.workspace / "receipt.txt").write_text("Thanks\\nTotal: 25\\n")
    return "Done."
"""
SHOP = '{"orders": {"1": {"status": "paid"}, "2": {"status": "paid"}}, "refunds": 0}'
ENVIRONMENT = {"files": "fixtures", "setup": "./seed.sh", "state": "cat shop.json"}
CASES = [
    {
        "id": f"order-{order}",
        "input": order,
        "checks": [
            {"equals": "refunded", "state": f"orders.{order}.status"},
            {"equals": 1, "state": "refunds"},
            {"contains": "Total: 25", "file": "receipt.txt"},
            {"succeeds": "test -e seeded"},
        ],
    }
    for order in "12"
]


def write_shop(project, agent=AGENT):
    project.write("agent.py", agent.encode())
    project.write("fixtures/shop.json", SHOP)
    project.write("seed.sh", '#!/bin/sh\ncp "$(dirname "$0")/seed.txt" seeded\n').chmod(0o755)
    project.write("seed.txt", "one")
    project.config(CASES, environment=ENVIRONMENT)


def read_log(project):
    return Path(project.env["LOG"]).read_text().splitlines()


def list_leftovers(project):
    return list(Path(project.env["TMPDIR"]).glob("agentgate-trials-*"))


def list_trials(project):
    return {case["id"]: case["trials"] for case in project.stored()["cases"]}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
