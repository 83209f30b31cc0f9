"""What the action leaves for people: the page, the audit log from baseline to baseline, and the bundle."""

import base64
import gzip
import json

import pytest

from agentgate.audit import embedded
from agentgate.audit.chain import LogTail
from agentgate.audit.minisign import SecretKey
from agentgate.store.runs import decode_run, encode_run
from tests.action.story import BASELINE, BREAK, ECHO, EVIDENCE, HARMLESS, Story, agent, config, rows
from tests.audit.support import cheaply_locked, entries, minisign_accepts, of_type, unzipped
from tests.project import Project, echo_cases
from tests.report.pages import text_of

RULE = {"name": "no_swearing", "assertions": [{"not_contains": "darn"}]}
RULED = ECHO | {"agentgate.yaml": config(contracts=[RULE])}
FIRST, SECOND = (f"audit/audit-00000{number}.jsonl" for number in (1, 2))
KEY = SecretKey.generate()


@pytest.fixture(scope="module")
def ruled_baseline(tmp_path_factory):
    with Story(tmp_path_factory.mktemp("ruled")) as told:
        return told.run(told.commit(RULED)).artifacts[BASELINE]["run.json"]


def log_in(baseline):
    return gzip.decompress(base64.b64decode(json.loads(baseline)["audit"]["packed"]))


def test_the_log_goes_from_baseline_to_baseline_with_the_pull_request_and_its_approval(story, ruled_baseline):
    story.store(story.commit(RULED), ruled_baseline)
    pull = story.pull({"cases.jsonl": rows(echo_cases(3))})
    step = story.run(pull)
    assert step.result == (5, "review"), step.log
    uploaded = step.artifacts["agentgate-run"]
    assert of_type(entries(log_in(ruled_baseline), uploaded[SECOND]), "run")[-1]["pull_request"] == 1
    assert "packed" not in json.loads(uploaded["baseline.json"])["audit"]
    [artifact] = [one for one in story.hub.state.artifacts.values() if one.run is step.job.run]
    link = f"/actions/runs/{step.job.run.id}/artifacts/{artifact.id})"
    assert link in story.comment() and link in step.summary and "c2" in text_of(uploaded["workspace.html"])

    followed = story.say(pull, "approve")
    [approval] = of_type(entries(followed.artifacts[f"{EVIDENCE}.1"][SECOND]), "approval")
    assert (approval["by"], approval["commit"]) == ("maintainer", pull.head_sha)
    assert followed.outputs["page-url"] in story.comment()

    main = story.run(story.land(pull))
    assert (main.result, main.warnings) == ((0, "pass"), ""), main.log
    volume = log_in(main.artifacts[BASELINE]["run.json"])
    assert volume.startswith(log_in(ruled_baseline)) and volume == main.artifacts[EVIDENCE][FIRST]
    told = [
        (e["type"], e.get("purpose") or e.get("by")) for e in entries(volume) if e["type"] != "evaluations"
    ]
    assert told[1:] == [
        ("run", "baseline"),
        ("run", "change"),
        ("approval", "maintainer"),
        ("run", "baseline"),
    ]
    for checked in (main.outputs["run-file"], main.outputs["evidence-folder"]):
        assert "about 3 runs" in Project(main.workspace).cli("verify", checked).out


def test_the_log_keeps_the_commit_that_was_blocked_before_the_one_that_was_merged(story, ruled_baseline):
    story.store(story.commit(RULED), ruled_baseline)
    started = {"event": "pull_request", "branch": "change-1"}
    story.hub.add_run(story.commit(HARMLESS, "another"), **started)
    opened = next(story.hub.state.ids)
    cancelled = story.hub.add_run(story.pull(HARMLESS).head_sha, **started)
    senseless = json.dumps(json.loads(ruled_baseline) | {"cases": []}).encode()
    odd = story.hub.add_run(cancelled.head_sha, **started)
    story.hub.add_artifact(odd, "agentgate-run", {"run.json": senseless, "baseline.json": senseless})
    rude = story.pull({"agent.py": agent("if text == 'c2': return 'darn'")})
    assert story.run(rude).result == (1, "fail")
    pull = story.pull({"agent.py": agent()})
    pull.opened = opened
    assert story.run(pull).result == (0, "pass")

    main = story.run(story.land(pull))
    assert (main.result, main.warnings) == ((0, "pass"), ""), main.log
    log = entries(log_in(main.artifacts[BASELINE]["run.json"]))
    told = [(run["commit"], run["verdict"]) for run in of_type(log, "run") if run.get("pull_request") == 1]
    assert told == [(rude.head_sha, "fail"), (pull.head_sha, "pass")]
    rows = [(entry["commit"], row) for entry in of_type(log, "evaluations") for row in entry["evaluations"]]
    assert {(commit, row["case"]) for commit, row in rows if not row["held"]} == {(rude.head_sha, "c2")}
    lost, unusable = of_type(log, "unrecorded")
    assert cancelled.head_sha[:7] in lost["why"] and "makes no sense" in unusable["why"]


def test_an_earlier_run_whose_assertion_is_no_object_does_not_cost_the_baseline(story, ruled_baseline):
    story.store(story.commit(RULED), ruled_baseline)
    opened, first = next(story.hub.state.ids), story.pull(HARMLESS)
    run = json.loads(ruled_baseline)
    run["source"]["commit"] = first.head_sha
    run["policy"]["contracts"][0]["assertions"] = ["darn"]
    odd = story.hub.add_run(first.head_sha, event="pull_request", branch="change-1")
    files = {"run.json": json.dumps(run).encode(), "baseline.json": ruled_baseline}
    story.hub.add_artifact(odd, "agentgate-run", files)
    pull = story.pull({"agent.py": agent()})
    pull.opened = opened
    assert story.run(pull).result == (0, "pass")

    main = story.run(story.land(pull))
    assert main.result == (0, "pass"), main.log
    [unusable] = of_type(entries(log_in(main.artifacts[BASELINE]["run.json"])), "unrecorded")
    assert "makes no sense" in unusable["why"]


def test_a_baseline_file_carries_the_log_and_keeps_what_it_stops_carrying(story, ruled_baseline, tmp_path):
    story.hub.state.server_url = "https://github.example"
    file, kept = tmp_path / "kept/baseline.json", Project(tmp_path / "kept")
    main, baseline = story.commit(RULED), decode_run(ruled_baseline, "")
    baseline.source = type(baseline.source)(main, "main")
    filler = {
        "type": "filler",
        "text": "x" * (embedded.MAX_VOLUME_BYTES - len(log_in(ruled_baseline)) - 1000),
    }
    baseline.audit = embedded.embed_log(embedded.extract_log(baseline.audit).extended([filler]))
    kept.write(file.name, encode_run(baseline))

    def push():
        step = story.run(main, inputs={"baseline-file": str(file)})
        assert step.result == (0, "pass") and "page-url" not in step.outputs, step.log
        return step.warnings

    assert "audit-000001.jsonl is full" in push()
    assert push() == ""
    full = (kept / "baseline.json.audit/audit-000001.jsonl").read_bytes()
    second = log_in(file.read_bytes())
    assert len(of_type(entries(full, second), "run")) == 3

    baseline, edited = decode_run(file.read_bytes(), ""), second.replace(b'"held":true', b'"held":null', 1)
    baseline.audit = embedded.embed_log(LogTail(baseline.audit.head, edited))
    kept.write(file.name, encode_run(baseline))
    assert "entry 9 was edited" in kept.cli("verify", file).out
    assert "is damaged (audit-000002.jsonl: entry 9 was edited)" in push()
    assert (kept / "baseline.json.audit/audit-000002.jsonl").read_bytes() == edited
    assert kept.cli("verify", file).code == 1


def test_a_later_job_can_sign_a_baseline_but_not_as_a_pass_if_it_failed(story, ruled_baseline):
    story.store(story.commit(RULED), ruled_baseline)
    dropped = story.run(story.commit(BREAK))
    assert dropped.result == (1, "fail"), dropped.log
    later, export = story.origin, ("export", "run.json", "--key", "key", "--out", "bundle.zip")
    later.write("key", KEY.encode())
    later.write("run.json", ruled_baseline)
    assert later.cli(*export).code == 0
    assert unzipped((later / "bundle.zip").read_bytes())[FIRST] == log_in(ruled_baseline)
    later.write("run.json", dropped.artifacts[BASELINE]["run.json"])
    assert "the audit log has the verdict `fail`" in later.cli(*export).err


def test_a_log_that_cannot_be_continued_says_so(story, ruled_baseline):
    main = story.commit(RULED)
    story.store(main, ruled_baseline, expired=True)
    step = story.run(main)
    assert step.result == (0, "pass") and "starts anew" in step.warnings
    assert "expired" in entries(log_in(step.artifacts[BASELINE]["run.json"]))[0]["gap"]


def test_the_key_signs_a_bundle_and_reaches_no_child(story, ruled_baseline, tmp_path):
    story.store(story.commit(RULED), ruled_baseline)
    seen, key = tmp_path / "seen", cheaply_locked(KEY, "open sesame").decode()
    # What any child may do: read its own environment, and that of the gate which started it.
    look = f"env >> {seen}; cat /proc/$(cat {tmp_path}/gate)/environ >> {seen} || echo REFUSED >> {seen}"
    cases = [case | {"checks": [{"process": ["sh", "look.sh"]}]} for case in echo_cases(4)]
    files = {
        "look.sh": f'{look}; echo CHECKER >> {seen}; echo \'{{"passed": true, "score": 1}}\'',
        "cases.jsonl": rows(cases),
        "agent.py": agent(f"os.system({look + f'; echo AGENT >> {seen}'!r})"),
    }
    setup = f"{look}; echo SETUP >> {seen}; echo changed >> cases.jsonl"
    inputs = {"signing-key": key, "signing-key-password": "open sesame", "setup": setup}
    job = story.job(story.pull(files), inputs=inputs, env={"COPY": key})
    process = story.start(job)
    (tmp_path / "gate").write_text(str(process.pid))
    step = story.finish(job, process)

    text = seen.read_text()
    assert all(word in text for word in ("SETUP", "AGENT", "CHECKER")), step.log
    assert "REFUSED" in text or "INPUT_SETUP" in text
    bundle = step.artifacts["agentgate-run"]["bundle.zip"]
    members = unzipped(bundle)
    for place in (text, step.log, step.summary, b"".join(members.values()).decode()):
        assert key.split()[-1] not in place and "open sesame" not in place
    (tmp_path / "key.pub").write_bytes(KEY.public.encode())
    assert minisign_accepts(tmp_path, members, "key.pub")
    assert members["inputs/cases.jsonl"].decode() == rows(cases)
    assert json.loads(members["environment.json"])["ci"]["GITHUB_RUN_ID"] == str(job.run.id)
    checks = ("verify", step.outputs["bundle-file"], "--public-key", tmp_path / "key.pub")
    assert "about 2 runs" in Project(step.workspace).cli(*checks).out


@pytest.mark.parametrize(
    ("key", "problem"), [(KEY.public.encode(), "it is the public key"), (None, "the password is wrong")]
)
def test_a_key_that_cannot_sign_is_refused_before_anything_runs(gated, key, problem):
    key = key or cheaply_locked(KEY, "open sesame")
    inputs = {"signing-key": key.decode(), "signing-key-password": "open barley", "setup": "touch ran"}
    pull = gated.pull(HARMLESS)
    step = gated.run(pull, inputs=inputs)
    assert step.result == (2, "error") and gated.status(pull) == "error" and problem in gated.comment()
    assert not (step.workspace / "ran").exists() and key.split()[-1].decode() not in step.log


def test_a_refused_upload_costs_no_verdict(gated):
    gated.hub.state.quota_full = True
    step = gated.run(gated.pull(HARMLESS))
    assert step.result == (0, "pass") and "workspace page" not in gated.comment()
    assert (step.workspace / step.outputs["evidence-folder"] / "workspace.html").exists()


def test_a_baseline_is_stored_though_its_evidence_is_refused(gated):
    job = gated.job(gated.main, inputs={"signing-key": KEY.encode().decode()})
    gated.hub.add_artifact(job.run, EVIDENCE, {"taken": b""})
    step = gated.execute(job)
    assert step.result == (0, "pass") and BASELINE in step.artifacts
    assert "There is no uploaded evidence" in step.warnings and "bundle-file" in step.outputs
