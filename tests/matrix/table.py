"""Writes the table in docs/what-is-seen.md from a run of the matrix: `python -m tests.matrix.table`."""

import tempfile
from pathlib import Path

from tests.fakes.providers import FakeProviders
from tests.matrix.clients import CLIENTS
from tests.matrix.columns import run_row
from tests.matrix.scenarios import CODE_CHANGES, SCENARIOS
from tests.oracles import ROOT
from tests.project import Project

PAGE = ROOT / "docs" / "what-is-seen.md"
_TITLES = ["Client", "Address in", "Priced", *SCENARIOS.values(), "Tool edited after recording", "Reuse"]
_REUSE_GROUPS = (["control"], ["forbidden", "raises", "argument"], ["outage", *CODE_CHANGES])
HEADER = [f"| {' | '.join(_TITLES)} |", f"|{'---|' * len(_TITLES)}"]


def format_row(client, row):
    columns = (row.live, row.recorded, row.replayed)
    cells = [
        client.title,
        "code" if client.has_address_in_code else "variable",
        "yes" if row.is_priced else "no",
        *(" / ".join(_join_outcomes(column, [scenario]) for column in columns) for scenario in SCENARIOS),
        _join_outcomes(row.replayed, CODE_CHANGES),
        " / ".join(_join_outcomes(row.reused, scenarios) for scenarios in _REUSE_GROUPS),
    ]
    return f"| {' | '.join(cells)} |"


def _join_outcomes(column, scenarios):
    return " or ".join(sorted({outcome for cell, outcome in column.items() if cell.scenario in scenarios}))


def split_page():
    """Return the page's lines before the table, in it, and after it."""
    lines = PAGE.read_text(encoding="utf-8").splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("| Client |"))
    end = lines.index("", start)
    return lines[:start], lines[start:end], lines[end:]


def write_page():
    table = list(HEADER)
    for client in CLIENTS.values():
        with tempfile.TemporaryDirectory() as folder, FakeProviders() as fake:
            table.append(format_row(client, run_row(Project(Path(folder) / "project"), fake, client)))
        print(table[-1], flush=True)
    before, _, after = split_page()
    PAGE.write_text("\n".join([*before, *table, *after, ""]), encoding="utf-8")


if __name__ == "__main__":
    write_page()
