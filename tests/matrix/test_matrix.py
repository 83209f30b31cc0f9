"""Real clients, broken on purpose: no sabotage is green, and the docs say what was measured."""

import pytest

from tests.matrix.clients import CLIENTS
from tests.matrix.columns import run_row
from tests.matrix.table import HEADER, format_row, split_page

STALE = "docs/what-is-seen.md is stale. Run `python -m tests.matrix.table`."


@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_only_the_healthy_agent_passes_live_recorded_replayed_and_reused(project, fake, client):
    row = run_row(project, fake, client)
    assert format_row(client, row) in split_page()[1], STALE


def test_the_docs_list_these_clients_and_no_others():
    table = split_page()[1]
    assert table[:2] == HEADER, STALE
    assert [line.split(" | ")[0] for line in table[2:]] == [f"| {it.title}" for it in CLIENTS.values()], STALE
