"""Which baseline a change is compared with, and what happens when there is none."""

import json
from pathlib import Path

import pytest

from tests.action.scenario import BASELINE, BREAK, ECHO, HARMLESS, VERDICT, agent, config
from tests.fakes.github.state import PERMISSIONS
from tests.project import Project

NO_BASE = {"run-base": "false"}


def test_the_report_says_when_there_is_no_baseline(scenario):
    scenario.commit(ECHO)
    step = scenario.run(scenario.pull(HARMLESS), inputs=NO_BASE)
    assert step.result == (0, "pass")
    assert (
        "no baseline to compare" in scenario.comment() and "No baseline is stored yet" in scenario.comment()
    )


@pytest.mark.parametrize(
    ("trouble", "words"),
    [("403", "`actions: read`"), ("5xx", "503"), ("corrupt", "digest"), ("newer", "Upgrade agentgate")],
)
def test_a_failed_baseline_lookup_is_an_error_and_not_a_missing_baseline(
    gated, echo_baseline, trouble, words
):
    if trouble == "5xx":
        # A wait beyond the retry budget ends the retries at once.
        gated.hub.fail("GET .*/actions/artifacts$", 503, times=9, headers={"Retry-After": "3600"})
    elif trouble == "corrupt":
        gated.baseline.archive = gated.baseline.archive[:-9]
    elif trouble == "newer":
        gated.store(gated.main, json.dumps(json.loads(echo_baseline) | {"version": 99}).encode())
    permissions = PERMISSIONS | ({"actions": "none"} if trouble == "403" else {})
    step = gated.run(gated.pull(HARMLESS), permissions=permissions, inputs={"setup": "touch ran"})
    assert (step.result, step.statuses) == ((3, "error"), {VERDICT: "error"})
    assert words in gated.comment() and not (step.workspace / "ran").exists()


def test_a_push_replaces_a_corrupt_baseline_and_fails_when_it_cannot_store(gated):
    gated.baseline.archive = b"damaged"
    gated.hub.state.quota_full = True
    step = gated.run(gated.commit(HARMLESS))
    assert "measured from the start" in step.warnings
    assert step.result == (3, "error") and "quota" in step.summary
    assert (step.workspace / step.outputs["run-file"]).exists()


def test_the_baseline_comes_from_the_nearest_trusted_ancestor_of_the_merge(gated):
    gated.pull(HARMLESS)
    nearest = gated.commit({"a": ""})
    gated.hub.add_artifact(gated.hub.add_run(nearest), BASELINE, gated.baseline.archive)
    gated.baseline.archive = b"too old to be read"
    anchor = gated.commit({"b": ""})
    pull = gated.pull(BREAK)
    assert pull.base_sha == gated.main
    for untrusted in (
        {"fork": True},
        {"event": "pull_request"},
        {"branch": "x"},
        {"path": ".github/workflows/x.yml"},
    ):
        gated.store(anchor, b"untrusted", **untrusted)
    gated.store(gated.commit({"c": ""}), b"too new")
    step = gated.run(pull, inputs=NO_BASE)
    assert step.result == (1, "fail"), step.log
    assert "1 commit behind" in gated.comment()


def test_an_expired_baseline_is_measured_on_demand(gated):
    gated.baseline.expired = True
    step = gated.run(gated.pull(BREAK))
    assert step.result == (1, "fail"), step.log
    for words in ("1 case regressed", "has expired", "measured on the base commit", gated.main[:7]):
        assert words in gated.comment()
    assert BASELINE not in step.artifacts


def test_drift_since_the_baseline_does_not_block_when_the_base_commit_fails_too(scenario, echo_baseline):
    drifting = agent("if text == os.environ['PROVIDER_FORGOT']: return 'wrong'")
    scenario.store(scenario.commit(ECHO | {"agent.py": drifting}), echo_baseline)
    pull = scenario.pull(HARMLESS)
    private = scenario.hub.serve_git(scenario.origin.folder)
    job = scenario.job(pull, env={"PROVIDER_FORGOT": "c1"})
    Project(job.env["GITHUB_WORKSPACE"]).git("remote", "set-url", "origin", private)
    step = scenario.execute(job)
    assert (step.result, step.statuses) == ((0, "pass"), {VERDICT: "success"}), step.log
    assert "Drift: `c1`" in scenario.comment()
    assert {request.reply.status for request in scenario.hub.requests if request.service == "git"} == {200}

    job = scenario.job(pull, env={"PROVIDER_FORGOT": "c1"})
    Path(job.env["GITHUB_WORKSPACE"], "built.bin").touch()
    assert scenario.execute(job).result == (1, "fail")
    assert "an earlier step wrote `built.bin`" in scenario.comment()


def test_the_pull_request_that_adds_the_gate_only_lists_failures(scenario):
    scenario.commit(HARMLESS)
    step = scenario.run(scenario.pull(ECHO | BREAK))
    assert step.result == (0, "pass"), step.log
    assert "adds the gate" in scenario.comment() and "`c2`" in scenario.comment()


def test_a_moved_config_is_not_a_new_gate(gated):
    gated.baseline.expired = True
    pull = gated.pull(BREAK | {"agentgate.yaml": None, "agentgate.yml": config()})
    assert gated.run(pull, inputs={"config": "."}).result == (1, "fail")


def test_a_checkout_below_the_workspace_is_not_a_new_gate(scenario):
    scenario.commit(ECHO)
    step = scenario.run(scenario.pull(BREAK), path="app", inputs={"config": "app/agentgate.yaml"})
    assert step.result == (1, "fail") and "1 case regressed" in scenario.comment(), step.log


def test_a_checkout_of_the_head_is_compared_with_its_merge_base(gated):
    gated.pull(BREAK)
    gated.store(gated.commit(HARMLESS), b"not in the head")
    pull = gated.pull({"a": ""})
    gated.store(pull.head_sha, b"the head's own")
    step = gated.run(pull, checkout=pull.head_sha, inputs=NO_BASE)
    assert step.result == (1, "fail") and "behind" not in gated.comment(), step.log


def test_a_commit_made_by_an_earlier_step_is_still_the_change(gated):
    job = gated.job(gated.pull(BREAK), inputs=NO_BASE)
    Project(job.env["GITHUB_WORKSPACE"]).commit("Format")
    assert gated.execute(job).result == (1, "fail") and "1 case regressed" in gated.comment()


def test_a_newer_test_merge_is_compared_with_its_own_base(gated, echo_baseline):
    pull = gated.pull(BREAK)
    gated.store(gated.commit(HARMLESS), echo_baseline)
    gated.baseline.archive = b"too old to be read"
    assert gated.run(pull, checkout=gated.merge(pull.head_sha), inputs=NO_BASE).result == (1, "fail")


@pytest.mark.parametrize("event", ["pull_request", "merge_group"])
def test_a_checkout_of_main_is_not_taken_for_the_change(gated, event):
    pull = gated.pull(BREAK)
    target = pull if event == "pull_request" else pull.merge_sha
    step = gated.run(target, event, checkout=gated.commit(HARMLESS))
    assert (step.result, step.statuses) == ((2, "error"), {VERDICT: "error"})
    assert "Remove `ref:`" in step.summary


def test_a_drop_on_main_fails_once_is_listed_and_can_be_accepted(gated):
    broke = gated.commit(BREAK)
    drop = gated.run(broke)
    assert drop.result == (1, "fail") and BASELINE in drop.artifacts, drop.log
    assert "the input `accept`" in drop.summary
    assert drop.statuses == {f"{VERDICT} (baseline)": "failure"}

    later = gated.commit({"a": ""})
    step = gated.run(later, "schedule")
    assert step.result == (0, "pass") and "still broken" in step.summary and BASELINE in step.artifacts

    pull = gated.pull(HARMLESS)
    assert gated.run(pull).result == (0, "pass")
    assert f"broken since `{broke[:7]}`" in gated.comment()

    assert gated.run(later, "workflow_dispatch", inputs={"accept": "c2"}).result == (0, "pass")
    assert gated.run(pull).result == (0, "pass")
    assert "broken since" not in gated.comment() and "1 known failure" in gated.comment()
