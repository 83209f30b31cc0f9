"""What the action does for the merge queue, tags, other branches and `pull_request_target`."""

import pytest

from tests.action.scenario import BASELINE, BREAK, EVIDENCE, HARMLESS, VERDICT, agent


def test_the_merge_queue_gets_a_status_and_no_comment(gated):
    queued = gated.merge(gated.commit(BREAK, "change"))
    step = gated.run(queued, "merge_group", inputs={"run-base": "false"})
    assert (step.result, step.statuses) == ((1, "fail"), {VERDICT: "failure"}), step.log
    assert "1 case regressed" in step.summary and list(step.artifacts) == ["agentgate-run"]
    assert not gated.hub.state.comments


@pytest.mark.parametrize("ref", ["refs/tags/main", "refs/heads/change"])
def test_tags_and_other_branches_are_evaluated_and_store_no_baseline_or_status(gated, ref):
    step = gated.run(gated.commit(BREAK, "change"), ref=ref, inputs={"run-base": "false"})
    assert step.result == (1, "fail") and "1 case regressed" in step.summary
    assert list(step.artifacts) == ["agentgate-run"] and not gated.hub.state.statuses


def test_a_baseline_branch_never_overwrites_the_verdict_of_its_pull_request(gated):
    pull = gated.pull(HARMLESS)
    step = gated.run(pull.head_sha, ref="refs/heads/change-1", inputs={"baseline-branches": "x\nchange-*"})
    assert step.result == (0, "pass") and list(step.artifacts) == [BASELINE, EVIDENCE]
    assert step.statuses == {f"{VERDICT} (baseline)": "success"}


def test_pull_request_target_runs_neither_setup_nor_the_agent(gated, tmp_path):
    ran = tmp_path / "ran"
    pull = gated.pull({"agent.py": agent(f"open('{ran}', 'w')")})
    step = gated.run(pull, "pull_request_target", checkout=pull.head_sha, inputs={"setup": f"touch {ran}"})
    assert step.result == (2, "error") and "pull_request_target" in step.commands("error")[0].message
    assert not ran.exists() and not gated.hub.requests
