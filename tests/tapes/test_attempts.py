"""Attempts to get a false green out of tapes, through the command line. Each must end in live trials."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

from tests.capture.support import edit
from tests.fakes.providers import Say
from tests.project import PYTHON_AGENT
from tests.tapes.attempts import DIVERGES, HAS_NO_TAPE, PLAYS, build_model
from tests.tapes.support import install_agents, list_cases

CHANGES = {"type": "python", "function": "changes:answer"}
LISTED = {"hosts": ["127.0.0.1"]}


def store_baseline(project, fake, cases, **config):
    install_agents(project)
    project.env |= fake.env | fake.cloud_env
    project.config(cases, **{"agent": CHANGES, "concurrency": 1, "reuse": LISTED} | config)
    project.baseline("--out", "base.json")
    fake.calls.clear()


def run_change(project):
    """Return the result, and the cases that had live trials."""
    project.write("changed", "")
    result = project.run("--baseline", "base.json", "--markdown", "comment.md")
    return result, {case["id"] for case in project.stored()["cases"] if case.get("trials")}


def test_every_case_whose_model_input_may_have_changed_runs_live_and_no_other(project, fake):
    fake.answer = build_model(fake)
    store_baseline(project, fake, list_cases(*PLAYS, *DIVERGES, *HAS_NO_TAPE))
    result, live = run_change(project)
    assert (result.code, live) == (0, {*DIVERGES, *HAS_NO_TAPE}), result.text
    fake.answer = lambda call: Say("worse", [("get_order", {})] if call.text == "Use a tool." else ())
    assert run_change(project)[0].code == 1
    written = project.written()
    assert "agentgate-tape" in written and fake.keys["openai"] not in written
    assert written.count("careful assistant") == (project / "changes.py").read_text().count(
        "careful assistant"
    )


def test_what_differs_on_every_run_is_named_and_a_mask_helps_only_once_it_is_merged(project, fake):
    fake.answer = build_model(fake)
    cases = list_cases("clock", "random-id")
    store_baseline(project, fake, cases, replay={"masks": r"\d{19}"})
    assert run_change(project)[1] == {"random-id"}
    assert "differs on every run: the result of `get_order`" in (project / "comment.md").read_text()
    project.config(cases, agent=CHANGES, reuse=LISTED, replay={"masks": [r"\d{19}", "id-[0-9a-f]{32}"]})
    assert run_change(project)[1] == {"clock", "random-id"}


def test_a_gateway_whose_config_the_change_edits_is_asked_even_if_the_change_lists_it(project, fake):
    project.write("gateway.json", json.dumps({"gpt-4o-mini": "done"}))
    fake.answer = lambda call: json.loads((project / "gateway.json").read_text())[call.model]
    store_baseline(project, fake, list_cases("parallel"), reuse={})
    edit(project, "gateway.json", "done", "a smaller model's answer")
    for reuse in ({}, LISTED):
        project.config(list_cases("parallel"), agent=CHANGES, reuse=reuse)
        result, _ = run_change(project)
        assert (result.code, result.cases["parallel"]["status"]) == (1, "blocking"), result.text


RARE_PATH = """
    from changes import *

    def answer(text):
        if ask(f"Which way for {text}?") != "rare":
            return "done"
        return {
            "code": lambda: pick("done by hand", "broken"),
            "prompt": lambda: ask("hi", system=pick("Be brief.", "Be rude.")),
            "stored": lambda: read_response(respond(input="hi", prompt={"id": "pmpt_1"})),
        }[text]()
"""


def test_a_change_on_a_path_that_one_trial_in_ten_takes_is_noticed(project, fake):
    asked = Counter()

    def answer(call):
        asked[call.text] += 1
        return "rare" if call.text.startswith("Which way") and asked[call.text] == 4 else "done"

    fake.answer = answer
    project.write("agent.py", RARE_PATH)
    store_baseline(project, fake, list_cases("code", "prompt", "stored"), agent=PYTHON_AGENT)
    result, live = run_change(project)
    assert (result.code, result.cases["code"]["status"]) == (1, "blocking"), result.text
    assert live == {"prompt", "stored"}


def test_a_forged_or_stale_tape_is_not_played(project, fake):
    fake.answer = build_model(fake)
    store_baseline(project, fake, list_cases("request-ids", "call-ids", "parallel", "reordered", "in-tool"))
    baseline = project.stored("base.json")
    tapes = {case["id"]: [trial["tape"] for trial in case["tapes"]] for case in baseline["cases"]}
    now = datetime.now(UTC)
    forgeries = {
        "parallel": {"content": tapes["reordered"][0]["content"]},
        "reordered": {"content": f"{'0' * 32}:100"},
        "in-tool": {"made": (now - timedelta(days=8)).isoformat()},
        "call-ids": {"made": (now + timedelta(days=2)).isoformat()},
    }
    for case, forgery in forgeries.items():
        for tape in tapes[case]:
            tape |= forgery
    project.write("base.json", json.dumps(baseline).encode())
    result, live = run_change(project)
    assert (result.code, live) == (0, set(forgeries)), result.text
