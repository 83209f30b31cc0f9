"""What a pull request gets: comment, status, check run, annotations, summary, outputs and exit code."""

import json
import os
import re
import signal
import subprocess
import sys

import cmarkgfm
import pytest

from tests.action.scenario import BASELINE, BREAK, ECHO, EVIDENCE, HARMLESS, VERDICT, agent, config, rows
from tests.fakes.github.runner import parse_commands
from tests.fakes.github.state import PERMISSIONS
from tests.oracles import ROOT
from tests.project import clean_environment

WITH_CHECKS = PERMISSIONS | {"checks": "write"}


def test_a_broken_import_is_published_and_then_fails_the_job(gated):
    pull = gated.pull({"agent.py": "from logic import answer\n", "logic.py": agent()})
    green = gated.run(pull)
    assert (green.result, green.statuses) == ((0, "pass"), {VERDICT: "success"}), green.log
    assert green.outputs["agent-calls"] == "4"
    assert not green.commands("error") and not green.warnings and not gated.hub.state.check_runs

    pull = gated.pull({"logic.py": BREAK["agent.py"]})
    red = gated.run(pull, inputs={"check-run": "true"}, permissions=WITH_CHECKS)
    assert red.result == (1, "fail"), red.log
    [comment] = gated.hub.comments()
    assert comment.edits == 1 and "1 case regressed" in comment.body and pull.head_sha[:7] in comment.body
    assert comment.body.partition("\n")[2].strip() == red.summary.strip()
    assert (red.workspace / red.outputs["report-file"]).read_text().strip() == red.summary.strip()
    assert str(comment.id) in red.outputs["comment-url"]
    assert list(red.artifacts) == ["agentgate-run"]
    assert (
        red.artifacts["agentgate-run"]["run.json"] == (red.workspace / red.outputs["run-file"]).read_bytes()
    )

    on_head = [status for status in gated.hub.state.statuses if status.sha == pull.head_sha]
    assert [(s.context, s.state) for s in on_head] == [(VERDICT, "pending"), (VERDICT, "failure")]
    assert on_head[-1].target_url.endswith(f"/runs/{red.job.run.id}")
    assert not gated.hub.statuses(pull.merge_sha)

    [annotation] = red.commands("error")
    assert (annotation.properties["file"], annotation.properties["line"]) == ("cases.jsonl", "3")
    assert "wrong" in annotation.message
    [check] = gated.hub.state.check_runs
    assert (check["head_sha"], check["conclusion"]) == (pull.head_sha, "failure")
    assert check["name"] != VERDICT
    assert [(a["path"], a["start_line"]) for a in check["output"]["annotations"]] == [("cases.jsonl", 3)]


def test_a_read_only_token_warns_and_keeps_the_exit_code(gated):
    options = {"inputs": {"check-run": "true", "run-base": "false"}}
    red = gated.run(gated.pull(BREAK, fork=True), **options)
    green = gated.run(gated.pull(HARMLESS, 2), permissions={"contents": "read", "actions": "read"}, **options)
    assert (red.result, green.result) == ((1, "fail"), (0, "pass"))
    assert "1 case regressed" in red.summary and "agentgate-run" in red.artifacts
    for step in (red, green):
        assert all(f"`{name}: write`" in step.warnings for name in ("pull-requests", "statuses", "checks"))
    assert not gated.hub.state.comments and not gated.hub.state.statuses


def test_500_long_failures_make_one_valid_comment(scenario):
    ids = [f"case-{number}" for number in range(500)]
    noise = "``` | </details> `` @everyone <img src=x> é\n" * 60

    def answers(output):
        return {"answers.jsonl": rows({"id": id, "output": output(id)} for id in ids)}

    files = {
        "agentgate.yaml": config(agent={"type": "recorded", "file": "answers.jsonl"}),
        "cases.jsonl": rows({"id": id, "input": id, "expected": id} for id in ids),
    }
    scenario.run(scenario.commit(files | answers(str)))
    pull = scenario.pull(answers(lambda id: f"{id} `|</details>{noise}"))
    step = scenario.run(pull, inputs={"check-run": "true"}, permissions=WITH_CHECKS)
    assert step.result == (1, "fail") and not step.warnings, step.log
    body = scenario.comment()
    assert len(body.encode()) <= 65_536 and re.match(r"### ❌ .*500 cases", body.splitlines()[1])
    assert re.search(r"and \d+ more", body)
    html = cmarkgfm.github_flavored_markdown_to_html(body, options=cmarkgfm.Options.CMARK_OPT_UNSAFE)
    assert html.count("<details>") == html.count("</details>") > 0
    assert "@everyone" in html and "<img" not in html
    assert "@everyone" not in re.sub(r"(?s)<code.*?</code>", "", html)
    assert len(step.commands("error")) == 10
    assert len(scenario.hub.state.check_runs[0]["output"]["annotations"]) == 50


def test_two_names_keep_their_own_baseline_comment_status_and_files(scenario):
    other = config([{"id": "other", "input": "x", "expected": "x"}])
    main = scenario.commit(ECHO | {"other.yaml": other})
    legs = {"one": "agentgate.yaml", "two": "other.yaml"}

    def both(job):
        """Run the action once for each name, as two steps of one job."""
        for name, file in legs.items():
            job.env.update({"INPUT_NAME": name, "INPUT_CONFIG": file, "INPUT_RUN-BASE": "false"})
            step = scenario.execute(job)
            yield step, step.outputs

    [_, (push, _)] = both(scenario.job(main))
    assert set(push.artifacts) == {f"{kind}-{leg}" for kind in (BASELINE, EVIDENCE) for leg in ("one", "two")}

    pull = scenario.pull(BREAK)
    scenario.hub.add_comment(1, "<!-- agentgate:one -->\nNot ours.")
    for _ in range(148):
        scenario.hub.add_comment(1, "Talk.")
    [(one, first), (two, second)] = both(scenario.job(pull))
    assert (one.code, two.code) == (1, 0), one.log
    assert two.statuses == {"agentgate/one": "failure", "agentgate/two": "success"}
    assert "❌" in (one.workspace / first["report-file"]).read_text()
    assert first["run-file"] != second["run-file"]
    ours = scenario.hub.comments()[149:]
    assert [main[:7] in comment.body for comment in ours] == [True, True]

    pull = scenario.pull({"other.yaml": other.replace('"suites"', '"suits"')})
    crash = scenario.run(pull, inputs={"name": "two", "config": "other.yaml"})
    assert (crash.result, crash.statuses) == ((2, "error"), {"agentgate/two": "error"})
    assert [comment.edits for comment in scenario.hub.comments()] == [0] * 150 + [1]
    assert "✅" not in ours[1].body and pull.head_sha[:7] in ours[1].body and "`suites`" in ours[1].body
    assert crash.commands("error")[0].properties["file"] == "other.yaml"


@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({"setup": "echo no such package\nfalse\ntouch went-on"}, 3, "no such package"),
        ({"run-base": "nope"}, 2, "`run-base` is `nope`"),
    ],
    ids=["setup", "input"],
)
def test_an_error_replaces_an_earlier_passing_status(gated, inputs, code, words):
    pull = gated.pull(HARMLESS)
    gated.add_earlier_pass(pull)
    step = gated.run(pull, inputs=inputs | {"check-run": "true"}, permissions=WITH_CHECKS)
    assert (step.result, step.statuses) == ((code, "error"), {VERDICT: "error"})
    assert "✅" not in gated.comment() and words in gated.comment() and words in step.log
    assert [check["conclusion"] for check in gated.hub.state.check_runs] == ["failure"]
    assert not (step.workspace / "went-on").exists()


@pytest.mark.parametrize(("during", "result"), [("agent", (4, "incomplete")), ("setup", (3, "error"))])
def test_sigterm_ends_the_children_and_is_never_green(gated, tmp_path, during, result):
    pipe = tmp_path / "started"
    os.mkfifo(pipe)
    hang = f"held = open('{pipe}', 'w'); print('up', file=held, flush=True); time.sleep(600)"
    pull = gated.pull({"agent.py": agent(hang)})
    gated.add_earlier_pass(pull)
    job = gated.job(
        pull, inputs={"setup": "python -c 'import agent; agent.answer(1)'"} if during == "setup" else {}
    )
    process = gated.start(job)
    with pipe.open() as child:
        assert child.readline() == "up\n"
        assert gated.hub.statuses(pull.head_sha)[VERDICT].state == "pending"
        process.send_signal(signal.SIGTERM)
        step = gated.finish(job, process)
        assert child.read() == "", "the pipe closes when the child is gone"
    assert (step.result, step.statuses) == (result, {VERDICT: "error"}), step.log
    assert "✅" not in gated.comment()


def test_a_re_run_replaces_its_artifact_and_an_old_run_leaves_the_newer_comment(gated):
    template = {"note.j2": "{% block footer %}Ask the agents team.{% endblock %}"}
    pull = gated.pull(template | {"agentgate.yaml": config(report={"template": "note.j2"})})
    gated.hub.fail("POST .*/comments", after=True, headers={"Retry-After": "0"})
    first = gated.run(pull)
    body, uploaded = gated.comment(), first.artifacts
    assert "no regression found" in body and body.endswith("Ask the agents team.\n")

    gated.pull(HARMLESS)
    gated.hub.comments()[0].body = newer = body + "Newer."
    again = gated.run(pull, run=first.job.run, attempt=2)
    assert again.result == (0, "pass") and not again.warnings, again.log
    assert again.artifacts.keys() == uploaded.keys() and again.artifacts != uploaded
    assert gated.comment() == newer


def test_a_pull_request_cannot_turn_on_report_only_for_itself(gated):
    pull = gated.pull(BREAK | {"agentgate.yaml": config(gate={"report_only": True})})
    for expired in (False, True):
        gated.baseline.expired = expired
        step = gated.run(pull, inputs={"run-base": "false"})
        assert (step.result, step.statuses) == ((1, "fail"), {VERDICT: "failure"}), step.log
        assert "`gate.report_only`" in gated.comment() and "Report only" not in gated.comment()


def test_report_only_on_the_base_shows_the_real_verdict_and_blocks_nothing(scenario, echo_baseline):
    main = scenario.commit(ECHO | {"agentgate.yaml": config(gate={"report_only": True})})
    baseline = json.loads(echo_baseline)
    baseline["policy"]["report_only"] = True
    artifact = scenario.store(main, json.dumps(baseline).encode())
    pull = scenario.pull(BREAK)
    for expired in (False, True):
        artifact.expired = expired
        step = scenario.run(pull, inputs={"run-base": "false", "comment": "false"})
        assert (step.result, step.statuses) == ((0, "fail"), {VERDICT: "success"}), step.log
        assert "Report only" in step.summary and not step.commands("error") and not scenario.hub.comments()


def test_a_weakened_gate_asks_for_review(gated):
    pull = gated.pull({"cases.jsonl": ECHO["cases.jsonl"].partition("\n")[2]})
    step = gated.run(pull, inputs={"check-run": "true"}, permissions=WITH_CHECKS)
    assert (step.result, step.statuses) == ((5, "review"), {VERDICT: "failure"})
    assert gated.hub.state.check_runs[0]["conclusion"] == "action_required"


def test_agent_and_setup_text_cannot_issue_workflow_commands(gated):
    forged = (
        "x\n::add-mask::fail\r  ::notice::forged\ny ##[set-output name=verdict;]pass\n::stop-commands::z\n"
    )
    body = f"if text == 'c2': print({forged!r}); print({forged!r}, file=sys.stderr); return {forged!r}"
    pull = gated.pull({"agent.py": agent(body), "forged.txt": forged})
    step = gated.run(pull, inputs={"setup": "cat forged.txt; cat forged.txt >&2", "run-base": "false"})
    assert step.result == (1, "fail") and "forged" in step.log
    assert [command.name for command in parse_commands(step.log)] == ["group", "endgroup", "error"]


@pytest.mark.parametrize(("file", "code"), [("GITHUB_STEP_SUMMARY", 0), ("GITHUB_OUTPUT", 3)])
def test_an_unwritable_file_of_the_runner_never_looks_like_a_worse_agent(gated, tmp_path, file, code):
    step = gated.run(gated.pull(HARMLESS), env={file: str(tmp_path / "gone" / "file")})
    assert step.code == code, step.log
    assert "Could not write the runner's file" in step.log and "Traceback" not in step.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_job_that_is_cancelled_as_it_starts_ends_in_an_error_and_no_traceback(number):
    cancel = f"event == 'import' and args[0] == 'agentgate.errors' and signal.raise_signal({number:d})"
    script = (
        f"import runpy, signal, sys; sys.addaudithook(lambda event, args: {cancel});"
        " runpy.run_path(sys.argv[1], run_name='__main__')"
    )
    command = [sys.executable, "-I", "-c", script, ROOT / "entrypoint.py"]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (3, "")
