"""Long replies travel in the action's artifacts, which always stay small enough to be read again."""

import json

from agentgate import limits
from agentgate.store.runs import decode_run
from tests.action.scenario import BASELINE, ECHO, EVIDENCE, HARMLESS, Scenario, config, rows
from tests.project import echo_cases

AGENT = """
import base64, os

def answer(text):
    results = [f"{{text}} " + base64.b64encode(os.urandom(2900)).decode() for _ in range({calls})]
    calls = [{{"name": "read", "args": {{}}, "result": result}} for result in results]
    return {{"output": "wrong" if text == {breaks!r} else text, "tool_calls": calls}}
"""


def talkative(calls, breaks=""):
    return {"agent.py": AGENT.format(calls=calls, breaks=breaks)}


def test_a_baselines_transcripts_reach_the_comment_and_the_run_file_is_plain_json(tmp_path):
    with Scenario(tmp_path) as story:
        stored = story.run(story.commit(ECHO | talkative(2))).artifacts[BASELINE]["run.json"]
        assert len(json.loads(stored)["blobs"]) == 8
        step = story.run(story.pull(talkative(2, "c2")))
        assert step.result == (1, "fail"), step.log
        assert "What changed" in story.comment() and "returned: c2 " in story.comment()
        run = json.loads((step.workspace / step.outputs["run-file"]).read_bytes())
        assert run["cases"][3]["trials"][0]["reply"]["tool_calls"][0]["result"].startswith("c3 ")
        assert story.run(story.pull(HARMLESS, 2)).result == (0, "pass")


def test_a_forks_run_that_is_too_large_loses_passing_transcripts_and_keeps_its_verdict(tmp_path):
    files = ECHO | {"agentgate.yaml": config(concurrency=2), "cases.jsonl": rows(echo_cases(90))}
    with Scenario(tmp_path) as story:
        assert story.run(story.commit(files)).result == (0, "pass")
        pull = story.pull(talkative(200, "c89"), fork=True)
        step = story.run(pull)
        assert step.result == (1, "fail"), step.log
        assert "transcripts and tapes are left out" in step.warnings
        uploaded = step.artifacts["agentgate-run"]
        assert 48 * limits.MB < sum(map(len, uploaded.values())) <= 64 * limits.MB
        assert "workspace.html" in step.artifacts[EVIDENCE]
        failed = decode_run(uploaded["run.json"], "run").cases[-1].trials[0]
        assert len(failed.replies[0].tool_calls) == 200
        story.follow_up(step.job.run, "workflow_run")
        assert story.status(pull) == "failure"
        assert "returned: c89 " in story.comment()
