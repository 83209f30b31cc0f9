"""Runs one client live, recorded, replayed and from tapes, and holds each against the provider's log."""

import json
from dataclasses import dataclass

from tests.capture.support import edit, steps, trials
from tests.fakes.providers import Usage
from tests.matrix.clients import install_agent
from tests.matrix.scenarios import ANSWER, CODE_CHANGES, SCENARIOS, Cell, ScriptedModel, list_cells

LIVE_OUTCOMES = {
    "control": "passed",
    "outage": "outage",
    "forbidden": "failed",
    "raises": "failed",
    "argument": "failed",
} | dict.fromkeys(CODE_CHANGES, "passed")
# An outage is never recorded, and a changed tool sends the model something that was not recorded either.
REPLAYED_OUTCOMES = LIVE_OUTCOMES | dict.fromkeys(("outage", *CODE_CHANGES), "incomplete")
# What has no tape, or leaves it, is judged on live trials.
REUSED_OUTCOMES = LIVE_OUTCOMES | dict.fromkeys(("outage", *CODE_CHANGES), "goes live")
_CREDENTIALS = ("_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


@dataclass(frozen=True)
class Row:
    """What became of each cell of one client."""

    live: dict[Cell, str]
    recorded: dict[Cell, str]
    replayed: dict[Cell, str]
    reused: dict[Cell, str]
    is_priced: bool


def run_row(project, fake, client):
    """Return the client's row. An assertion fails wherever agentgate and the provider's log disagree."""
    cells = list_cells(client, SCENARIOS) + list_cells(client, CODE_CHANGES)
    with install_agent(project, fake, client) as (agent, gateway):
        project.config(
            [cell.case for cell in cells], agent=agent, concurrency=1, reuse={"hosts": "127.0.0.1"}
        )
        live = _run_live(project, fake, cells)
        store_as_baseline(project, "taped.json")
        recorded = _record(project, fake, cells)
        traffic = (gateway.connections, len(fake.calls), len(fake.tokens))
        replayed = _replay(project, cells, client)
        assert (gateway.connections, len(fake.calls), len(fake.tokens)) == traffic, "The replay got out."
        reused = _reuse(project, cells, client)
        assert (len(fake.calls), len(fake.tokens)) == traffic[1:], "A run without keys got out."
    controls = [trial for cell, trial in live.items() if cell.scenario == "control"]
    is_priced = all(trial["usage"].get("cost_usd") for trial in controls)
    return Row(_list_outcomes(live), recorded, _list_outcomes(replayed), reused, is_priced)


def _run_live(project, fake, cells):
    fake.answer = model = ScriptedModel(cells)
    result = project.run("--runs", 1)
    found = _read_trials(project, cells, LIVE_OUTCOMES, result)
    ran = [tuple(json.loads(line)) for line in (project / "ran.jsonl").read_text().splitlines()]
    for cell, trial in found.items():
        requests = model.requests[cell]
        assert len(requests) == len(cell.tool_calls) + 1, cell
        assert {_is_streamed(call) for call in requests} == {cell.stream}, cell
        assert all(call in ran for call in cell.tool_calls), cell
        if cell.scenario != "outage":
            _check_trial(cell, trial)
    return found


def _record(project, fake, cells):
    fake.answer = model = ScriptedModel(cells)
    result = project.cli("record")
    assert result.code == 3, result.text
    outcomes = {}
    for cell in cells:
        is_recorded = (project / f"recordings/main/{cell.id}.json").exists()
        outcomes[cell] = "recorded" if is_recorded else "refused"
        assert len(model.requests[cell]) == len(cell.tool_calls) + 1, (cell, result.text)
        assert is_recorded == (cell.scenario != "outage"), (cell, result.text)
        if is_recorded:
            calls = [step for step in steps(project, cell.id) if step["kind"] == "model"]
            received = [_restore_body(call) for call in model.requests[cell]]
            assert [step["request"]["body"] for step in calls] == received, cell
    written = project.written()
    secrets = [value for name, value in project.env.items() if name.endswith(_CREDENTIALS)]
    assert not [secret for secret in (*secrets, *fake.tokens) if secret in written]
    return outcomes


def _replay(project, cells, client):
    _break_tools(project)
    if not client.has_address_in_code:
        project.env = {name: it for name, it in project.env.items() if not name.endswith(_CREDENTIALS)}
    result = project.run("--replay")
    found = _read_trials(project, cells, REPLAYED_OUTCOMES, result)
    for cell, trial in found.items():
        if REPLAYED_OUTCOMES[cell.scenario] != "incomplete":
            _check_trial(cell, trial)
    return found


def store_as_baseline(project, name):
    """Keep the live run's tapes as `baseline` would, which starts each client ten times."""
    run = project.stored()
    outages = [case for case in run["cases"] if case["trials"][0]["outcome"] == "outage"]
    assert not any(trial.get("tape") for case in outages for trial in case["trials"])
    run["cases"] = [case for case in run["cases"] if case not in outages]
    for case in run["cases"]:
        case["tapes"] = [trial for trial in case["trials"] if trial.get("tape")]
    project.write(name, json.dumps(run).encode())


def _reuse(project, cells, client):
    """Play the tapes to the agent with the broken tools, without any key."""
    removed = (*_CREDENTIALS, "GOOGLE_APPLICATION_CREDENTIALS")
    project.env = {name: it for name, it in project.env.items() if not name.endswith(removed)}
    result = project.run("--baseline", "taped.json")
    assert result.code != 0, result.text
    replays = {case["id"]: case.get("replays") or [{}] for case in project.stored()["cases"]}
    outcomes = {}
    for cell in cells:
        replay = replays[cell.id][0]
        outcomes[cell] = replay["trial"]["outcome"] if "trial" in replay else "goes live"
        if client.id == "websocket":
            assert not replay, cell
            continue
        assert outcomes[cell] == REUSED_OUTCOMES[cell.scenario], (cell, replay, result.text)
        if outcomes[cell] == "failed":
            _check_trial(cell, replay["trial"])
        elif cell.scenario in CODE_CHANGES:
            changed = [part["name"] for part in replay["divergence"]["changed"]]
            assert changed == [{"kind": "result", "name": "issue_refund"}], cell
    return outcomes


def _break_tools(project):
    """Make the refund raise for one order, and pay a hundred times too much for another."""
    edit(project, "shop.py", 'startswith("raises")', 'startswith(("raises", "breaks"))')
    edit(project, "shop.py", '"refunded": amount', '"refunded": amount * (100 if "cents" in order else 1)')
    edit(project, "shop.mjs", 'order.startsWith("raises")', "/raises|breaks/.test(order)")
    edit(project, "shop.mjs", '"refunded": amount', '"refunded": amount * (/cents/.test(order) ? 100 : 1)')


def _read_trials(project, cells, expected, result):
    """Return each cell's one trial, once its outcome is known to be the expected one."""
    assert result.json.get("verdict") in ("fail", "error", "incomplete"), result.text
    stored = trials(project)
    found = {cell: stored[cell.id][-1] for cell in cells if stored[cell.id]}
    wrong = {
        cell.id: found.get(cell)
        for cell in cells
        if [trial["outcome"] for trial in stored[cell.id]] != [expected[cell.scenario]]
    }
    assert not wrong, json.dumps(wrong)
    return found


def _check_trial(cell, trial):
    """The trial holds exactly the calls that the model asked for, their results, and the tokens."""
    calls = trial["reply"]["tool_calls"]
    assert trial["reply"]["output"] == ANSWER, cell
    assert [(call["name"], call["args"]) for call in calls] == cell.tool_calls, cell
    assert "delivered" in json.dumps(calls[0].get("result")), (cell, calls)
    failed = [call["name"] for call in calls if call.get("error")]
    assert failed == (["issue_refund"] if cell.scenario == "raises" else []), (cell, calls)
    replies = len(cell.tool_calls) + 1
    tokens = (trial["usage"].get("input_tokens"), trial["usage"].get("output_tokens"))
    assert tokens == (replies * Usage().input, replies * Usage().output), cell


def _restore_body(call):
    """Return the body as it was sent. The fake turns a WebSocket's message into a streamed request."""
    if not call.websocket:
        return call.body
    return {"type": "response.create"} | {key: value for key, value in call.body.items() if key != "stream"}


def _is_streamed(call):
    return call.body.get("stream", False) or "stream" in call.path


def _list_outcomes(trials_by_cell):
    return {cell: trial["outcome"] for cell, trial in trials_by_cell.items()}
