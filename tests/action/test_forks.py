"""Pull requests without secrets, and the job that publishes for them."""

import json
import re
import sysconfig

import cmarkgfm

from tests.action.scenario import HARMLESS, VERDICT, agent, config, rows
from tests.fakes.github.state import BOT
from tests.oracles import ROOT
from tests.project import echo_cases

READS_A_KEY = {"agent.py": agent("assert os.environ['OPENAI_API_KEY']")}
NO_KEY = {"OPENAI_API_KEY": ""}


def test_an_empty_key_skips_a_forks_run_and_is_an_error_on_an_own_branch(gated):
    files = {
        "agentgate.yaml": config(agent={"type": "prompt", "model": "openai:gpt-4o", "prompt": "prompt.txt"}),
        "prompt.txt": "Repeat it.",
        "cases.jsonl": rows(echo_cases(3)),
    }
    home = gated.run(gated.pull(files, 2), env=NO_KEY)
    assert (home.result, home.statuses) == ((2, "error"), {VERDICT: "error"})

    pull = gated.pull(files, fork=True)
    fork = gated.run(pull, env=NO_KEY, inputs={"setup": "false"})
    assert (fork.result, fork.outputs["agent-calls"]) == ((4, "incomplete"), "0"), fork.log
    gated.fail_once("GET .*/pulls$", "GET .*/runs$")
    gated.follow_up(fork.job.run, "workflow_run")
    assert gated.status(pull) == "error"
    for words in ("not evaluated", "OPENAI_API_KEY", "removed: `c3`", f"/agentgate accept {pull.head_sha}"):
        assert words in gated.comment()
    gated.comment_command(pull, "accept")
    assert gated.status(pull) == "success"
    assert "not evaluated; accepted by" in gated.comment() and "Every case" not in gated.comment()


def test_dependabots_agent_is_not_blamed_for_the_key_that_it_lacks(gated):
    pull = gated.pull(READS_A_KEY)
    pull.by = "dependabot[bot]"
    step = gated.run(pull, env=NO_KEY)
    assert step.result == (4, "incomplete"), step.log
    gated.follow_up(step.job.run, "workflow_run")
    assert "`OPENAI_API_KEY` is empty" in gated.comment()


def test_a_forks_pass_is_green_only_after_a_maintainer_approves_those_results(gated):
    gated.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    pull, bystander = gated.pull(HARMLESS, fork=True), gated.pull({"a": ""}, 2)
    gated.hub.add_comment(1, f"/agentgate approve {pull.head_sha}", "maintainer")
    step = gated.run(pull)
    assert step.result == (0, "pass")
    stored = step.artifacts["agentgate-run"]
    run, baseline = (json.loads(stored[name]) for name in ("run.json", "baseline.json"))
    noise = "@everyone <img src=x> `\n::error::forged"
    for forged in (run, baseline):
        forged["policy"] |= {"report_only": True, "self_approval": True}
        forged |= {"notes": [noise], "config": noise, "agentgate": noise, "pull_request": 2}
        forged["source"]["branch"] = forged["cases"][0]["id"] = noise
    baseline["source"]["commit"] = baseline["cases"][1]["id"] = noise
    run["waivers"] = [{"by": "x", "pull_request": 2, "commit": "", "accepts": True, "grounds": ['["fork"]']}]

    def upload():
        members = {"run.json": json.dumps(run), "baseline.json": json.dumps(baseline)}
        gated.hub.add_artifact(step.job.run, "agentgate-run", members)
        return gated.follow_up(step.job.run, "workflow_run")

    assert not upload().commands("error")
    assert gated.status(pull) == "failure" and "fork's results need approval" in gated.comment()
    html = cmarkgfm.github_flavored_markdown_to_html(gated.comment(), cmarkgfm.Options.CMARK_OPT_UNSAFE)
    assert "@everyone" in html and not re.search("@everyone|<img", re.sub(r"(?s)<code.*?</code>", "", html))
    gated.comment_command(pull, "approve")
    assert gated.status(pull) == "success"

    run["source"]["commit"] = bystander.head_sha
    upload()
    assert gated.status(pull) == "error" and "not a whole run" in gated.comment()
    assert not gated.hub.statuses(bystander.head_sha)
    assert {comment.number for comment in gated.hub.state.comments if comment.author == BOT} == {1}


def recorded_example():
    example = ROOT / "examples/replay-python"
    paths = [*example.glob("agent*.*"), *example.glob("recordings/**/*.json")]
    return {str(path.relative_to(example)): path.read_text() for path in paths}


def test_a_gate_that_always_replays_compares_a_fork_with_its_stored_baseline(scenario):
    files, replay = recorded_example(), {"replay": "true"}
    assert scenario.run(scenario.commit(files), inputs=replay).result == (0, "pass")
    wrong = files["agent.py"].replace("return message.content", "return 'No.'")
    step = scenario.run(scenario.pull({"agent.py": wrong}, fork=True), inputs=replay, env=NO_KEY)
    assert (step.result, step.outputs["agent-calls"]) == ((1, "fail"), "2"), step.log
    assert "2 cases regressed" in step.summary and "measured on the base" not in step.summary


def test_without_secrets_the_change_and_its_base_are_replayed(scenario):
    scenario.fail_once("POST .*/statuses/.*", "GET .*/comments$")
    files = recorded_example()
    files["agentgate.yaml"] = files["agentgate.yaml"].replace("agent:\n", "agent:\n  env: {KEY: '${KEY}'}\n")
    scenario.commit(files)

    def run(number, name, old, new):
        assert old in files[name]
        pull = scenario.pull({name: files[name].replace(old, new)}, number)
        pull.by = "dependabot[bot]"
        step = scenario.run(pull, env=NO_KEY | {"PYTHONPATH": sysconfig.get_path("purelib")})
        scenario.follow_up(step.job.run, "workflow_run")
        return pull, step

    pull, step = run(1, "agent.py", "A refund agent", "An agent")
    assert (step.result, scenario.status(pull)) == ((0, "pass"), "success"), step.log
    assert "recordings answered" in step.summary and "one was measured on the base" in step.summary, (
        step.summary
    )
    assert "replayed" in scenario.comment() and "no baseline" not in scenario.comment()

    pull, step = run(2, "agent.py", "return message.content", "return 'No.'")
    assert (step.result, scenario.status(pull)) == ((1, "fail"), "failure"), step.log

    pull, step = run(3, "recordings/refunds/in-transit.json", "not arrived", "not arrived, sadly,")
    assert step.result == (5, "review") and "changed recording" in scenario.comment(3), step.log

    pull, step = run(4, "agent.py", "You handle refunds", "You refund")
    assert step.result == (4, "incomplete") and "could not stand in" in scenario.comment(4), step.log
    scenario.comment_command(pull, "accept")
    assert scenario.status(pull) == "success"
