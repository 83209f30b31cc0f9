"""Re-runs, shards, scheduled runs, Enterprise Server, the composite action, and a busy repository."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.action.scenario import BASELINE, BREAK, ECHO, HARMLESS, VERDICT, agent, config
from tests.fakes.github.state import PERMISSIONS
from tests.oracles import ROOT
from tests.project import BIN, clean_environment

NO_BASE = {"run-base": "false"}
LOG_EACH_CALL = "print(text, file=open(os.environ['CALLS'], 'a'))\n    "


def test_a_re_run_keeps_the_failed_trials_of_the_first_attempt(gated, tmp_path):
    calls = tmp_path / "calls"
    lucky = tmp_path / "lucky"
    body = f"if text == 'c2' and not os.path.exists({str(lucky)!r}): return 'wrong'"
    pull = gated.pull({"agent.py": agent(LOG_EACH_CALL + body)})
    first = gated.run(pull, inputs=NO_BASE, env={"CALLS": str(calls)})
    made = calls.read_text()
    lucky.touch()
    gated.fail_once("GET .*/runs/.*/artifacts", "GET .*/zip")
    again = gated.run(pull, run=first.job.run, attempt=2, inputs=NO_BASE, env={"CALLS": str(calls)})
    assert first.result == again.result == (1, "fail") and calls.read_text() == made, again.log
    assert f"kept {len(made.split())} trials" in gated.comment()


@pytest.mark.parametrize("without_it", ["raise KeyError('SHOP_API_KEY')", "return 'Sorry.'"])
def test_a_re_run_passes_once_a_forgotten_secret_is_added(gated, without_it):
    pull = gated.pull({"agent.py": agent(f"if not os.environ['SHOP_API_KEY']: {without_it}")})
    first = gated.run(pull, inputs=NO_BASE, env={"SHOP_API_KEY": ""})
    again = gated.run(pull, run=first.job.run, attempt=2, inputs=NO_BASE, env={"SHOP_API_KEY": "dummy-value"})
    assert (first.result, again.result) == ((1, "fail"), (0, "pass")), again.log


def test_a_met_threshold_is_not_green_when_no_baseline_can_be_had(scenario):
    suites = [{"name": "main", "cases": "cases.jsonl", "threshold": 0.5}]
    scenario.commit(ECHO | {"agentgate.yaml": config(suites=suites)})
    job = scenario.job(scenario.pull(BREAK))
    (Path(job.env["GITHUB_WORKSPACE"]) / "credentials.json").write_text("{}")
    result = scenario.execute(job)
    assert result.result == (1, "fail") and "There is no baseline" in scenario.comment(), result.log


def test_four_shards_give_the_verdict_that_one_machine_gives(gated):
    pull = gated.pull(BREAK)
    alone = gated.run(pull, inputs=NO_BASE)
    del gated.hub.state.statuses[:], gated.hub.state.comments[:]
    run = gated.hub.add_run(pull.head_sha, event="pull_request", branch=pull.head_branch)
    gated.fail_once("CreateArtifact")
    jobs = [gated.job(pull, run=run, inputs=NO_BASE | {"shard": f"{n}/4"}) for n in (1, 2, 3, 4)]
    shards = [gated.execute(job) for job in jobs[:3]]
    assert not gated.hub.state.statuses and not gated.hub.state.comments

    merge = {"run": run, "inputs": NO_BASE | {"merge-shards": "true"}}
    early = gated.run(pull, **merge)
    assert early.statuses == {VERDICT: "error"} and "missing: `4/4`" in gated.comment()
    shards.append(gated.execute(jobs[3]))
    assert [(shard.code, shard.outputs["agent-calls"]) for shard in shards] == [(0, "1")] * 4
    gated.fail_once("GET .*/runs/.*/artifacts", "GET .*/zip")
    merged = gated.run(pull, **merge)
    assert (merged.result, merged.statuses) == (alone.result, {VERDICT: "failure"}), merged.log
    assert merged.outputs["agent-calls"] == alone.outputs["agent-calls"]
    assert "1 case regressed" in gated.comment()


def test_shards_on_main_make_one_baseline(scenario):
    main = scenario.commit(ECHO)
    run = scenario.hub.add_run(main)
    calls = sum(
        int(scenario.run(main, run=run, inputs={"shard": n}).outputs["agent-calls"]) for n in ("1/2", "2/2")
    )
    merged = scenario.run(main, run=run, inputs={"merge-shards": "true"})
    assert merged.result == (0, "pass") and int(merged.outputs["agent-calls"]) == calls, merged.log
    baseline = json.loads(merged.artifacts[BASELINE]["run.json"])
    assert baseline["steady"] and [len(case["trials"]) for case in baseline["cases"]] == [10] * 4


def test_a_scheduled_run_refreshes_the_baseline_reports_drift_and_keeps_one_issue(scenario):
    main = scenario.commit(ECHO | {"agent.py": agent("if text == os.environ.get('FORGOT'): return 'wrong'")})
    options = {"inputs": {"drift-issue": "true"}, "permissions": PERMISSIONS | {"issues": "write"}}
    scenario.run(main, **options)
    assert not scenario.hub.state.issues
    scenario.hub.fail("POST .*/issues$", after=True, headers={"Retry-After": "0"})
    drift = scenario.run(main, "schedule", env={"FORGOT": "c1"}, **options)
    assert drift.result == (1, "fail") and "Drift: nothing was merged" in drift.summary, drift.log
    [issue] = scenario.hub.state.issues
    assert issue.state == "open" and "`c1`" in issue.body
    mended = scenario.run(main, "schedule", **options)
    assert mended.result == (0, "pass") and BASELINE in mended.artifacts
    assert [issue.state for issue in scenario.hub.state.issues] == ["closed"]


def test_on_enterprise_server_the_baseline_is_a_plain_file(scenario, tmp_path):
    scenario.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    scenario.hub.state.server_url = "https://github.example"
    inputs = NO_BASE | {"baseline-file": str(tmp_path / "kept" / "baseline.json")}
    assert scenario.run(scenario.commit(ECHO), inputs=inputs).result == (0, "pass")
    assert scenario.run(scenario.pull(BREAK), inputs=inputs).result == (1, "fail")
    assert "1 case regressed" in scenario.comment() and not scenario.hub.state.artifacts
    own = scenario.run(scenario.pull({"b.json": "{}"}, 2), inputs={"baseline-file": "b.json"})
    assert own.result == (2, "error") and "could rewrite it" in own.summary


def test_the_composite_actions_step_runs_on_the_host_and_hands_over_its_artifact(gated, tmp_path):
    gated.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    folder = ROOT / ".github/actions/host"
    steps = yaml.safe_load((folder / "action.yml").read_bytes())["runs"]["steps"]
    [step] = [step for step in steps if step.get("id") == "gate"]
    tool = tmp_path / "bin" / "jobs-own-tool"
    tool.parent.mkdir()
    tool.symlink_to("/bin/sh")
    job = gated.job(gated.pull({"agent.py": agent("assert os.system('jobs-own-tool -c true') == 0")}))
    known = {
        f"${{{{ inputs.{name[6:].lower()} }}}}": v for name, v in job.env.items() if name[:6] == "INPUT_"
    }
    known["${{ steps.install.outputs.python }}"] = str(BIN / "python")
    env = {name: value for name, value in job.env.items() if not name.startswith(("INPUT_", "ACTIONS_"))}
    env |= {name: known.get(value, value) for name, value in step["env"].items()}
    env |= {"GITHUB_ACTION_PATH": str(folder), "PATH": f"{tool.parent}:{BIN}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-e", "-c", step["run"]], env=clean_environment(**env), capture_output=True, text=True
    )
    outputs = job.outputs()
    assert (done.returncode, outputs["verdict"]) == (0, "pass") and "::warning" not in done.stdout
    assert outputs["upload-name"] == "agentgate-run"
    assert sorted(path.name for path in Path(outputs["upload-path"]).iterdir()) == [
        "baseline.json",
        "run.json",
        "workspace.html",
    ]
    assert outputs["page-url"].endswith(f"/actions/runs/{job.run.id}#artifacts")


def test_a_slow_old_run_leaves_a_newer_runs_report_of_the_same_commit(gated):
    gated.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    pull = gated.pull({"agent.py": agent("if os.environ.get('SLOW'): open(os.environ['SLOW']).read()")})
    pipe = gated.folder / "slow"
    os.mkfifo(pipe)
    old = gated.job(pull, env={"SLOW": str(pipe)})
    process = gated.start(old)
    with pipe.open("w"):
        newer = gated.run(pull, inputs={"setup": "false"})
        pipe.unlink()
        pipe.touch()
    assert (gated.finish(old, process).result, newer.result) == ((0, "pass"), (3, "error"))
    assert gated.status(pull) == "error" and "✅" not in gated.comment()


def test_an_ordinary_pull_request_makes_at_most_20_requests_in_a_busy_repository(gated):
    pull = gated.pull(HARMLESS)
    other = gated.hub.add_run(pull.head_sha, event="pull_request", fork=True)
    for _ in range(5000):
        gated.hub.add_artifact(other, BASELINE, b"")
    for _ in range(300):
        gated.hub.add_comment(1, "Talk.")
    assert gated.run(pull).result == (0, "pass")
    assert len(gated.hub.requests) <= 20


@pytest.mark.parametrize("given_to", ["shards", "merge"])
def test_the_accept_input_survives_shards(gated, given_to):
    broken = gated.commit(BREAK)
    run = gated.hub.add_run(broken)
    inputs = {"shards": {}, "merge": {}} | {given_to: {"accept": "c2"}}
    for shard in ("1/2", "2/2"):
        assert gated.run(broken, run=run, inputs={"shard": shard} | inputs["shards"]).code == 0
    merged = gated.run(broken, run=run, inputs={"merge-shards": "true"} | inputs["merge"])
    assert merged.result == (0, "pass"), merged.log
    baseline = json.loads(merged.artifacts[BASELINE]["run.json"])
    assert not any("broken" in case for case in baseline["cases"])


def test_shards_that_ran_only_some_cases_do_not_merge_into_a_pass(gated):
    pull = gated.pull(BREAK)
    [whole] = gated.run(pull, inputs=NO_BASE | {"shard": "1/1"}).artifacts.values()
    filtered = json.loads(whole["run.json"])
    filtered |= {"selection": {"cases": ["c0"]}, "cases": filtered["cases"][:1]}
    run = gated.hub.add_run(pull.head_sha, event="pull_request", branch=pull.head_branch)
    gated.hub.add_artifact(run, "agentgate-shard.1.1", {"run.json": json.dumps(filtered).encode()})
    merged = gated.run(pull, run=run, inputs=NO_BASE | {"merge-shards": "true"})
    assert merged.result == (2, "error") and "the filters or" in merged.summary, merged.log
