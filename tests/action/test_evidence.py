"""The action's evidence files: the HTML report, the audit log that baselines embed, and the bundle."""

import base64
import gzip
import json

import pytest

from agentgate.audit import embedded
from agentgate.audit.chain import LogTail
from agentgate.audit.minisign import SecretKey
from agentgate.store.runs import decode_run, encode_run
from tests.action.scenario import BASELINE, BREAK, ECHO, EVIDENCE, HARMLESS, Scenario, agent, config, rows
from tests.audit.support import encrypt_key_cheaply, entries_of_type, minisign_accepts, parse_log, read_zip
from tests.project import Project, echo_cases
from tests.report.pages import read_page_text

CONTRACT = {"name": "no_swearing", "assertions": [{"not_contains": "darn"}]}
WITH_CONTRACT = ECHO | {"agentgate.yaml": config(contracts=[CONTRACT])}
FIRST, SECOND = (f"audit/audit-00000{number}.jsonl" for number in (1, 2))
KEY = SecretKey.generate()


@pytest.fixture(scope="module")
def contract_baseline(tmp_path_factory):
    with Scenario(tmp_path_factory.mktemp("ruled")) as scenario:
        return scenario.run(scenario.commit(WITH_CONTRACT)).artifacts[BASELINE]["run.json"]


def embedded_log(baseline):
    return gzip.decompress(base64.b64decode(json.loads(baseline)["audit"]["packed"]))


def test_the_log_goes_from_baseline_to_baseline_with_the_pull_request_and_its_approval(
    scenario, contract_baseline
):
    scenario.store(scenario.commit(WITH_CONTRACT), contract_baseline)
    pull = scenario.pull({"cases.jsonl": rows(echo_cases(3))})
    step = scenario.run(pull)
    assert step.result == (5, "review"), step.log
    uploaded = step.artifacts["agentgate-run"]
    assert (
        entries_of_type(parse_log(embedded_log(contract_baseline), uploaded[SECOND]), "run")[-1][
            "pull_request"
        ]
        == 1
    )
    assert "packed" not in json.loads(uploaded["baseline.json"])["audit"]
    [artifact] = [one for one in scenario.hub.state.artifacts.values() if one.run is step.job.run]
    link = f"/actions/runs/{step.job.run.id}/artifacts/{artifact.id})"
    assert (
        link in scenario.comment()
        and link in step.summary
        and "c2" in read_page_text(uploaded["workspace.html"])
    )

    followed = scenario.comment_command(pull, "approve")
    [approval] = entries_of_type(parse_log(followed.artifacts[f"{EVIDENCE}.1"][SECOND]), "approval")
    assert (approval["by"], approval["commit"]) == ("maintainer", pull.head_sha)
    assert followed.outputs["page-url"] in scenario.comment()

    main = scenario.run(scenario.squash_merge(pull))
    assert (main.result, main.warnings) == ((0, "pass"), ""), main.log
    volume = embedded_log(main.artifacts[BASELINE]["run.json"])
    assert volume.startswith(embedded_log(contract_baseline)) and volume == main.artifacts[EVIDENCE][FIRST]
    told = [
        (e["type"], e.get("purpose") or e.get("by")) for e in parse_log(volume) if e["type"] != "evaluations"
    ]
    assert told[1:] == [
        ("run", "baseline"),
        ("run", "change"),
        ("approval", "maintainer"),
        ("run", "baseline"),
    ]
    for checked in (main.outputs["run-file"], main.outputs["evidence-folder"]):
        assert "about 3 runs" in Project(main.workspace).cli("verify", checked).out


def test_the_log_keeps_the_commit_that_was_blocked_before_the_one_that_was_merged(
    scenario, contract_baseline
):
    scenario.store(scenario.commit(WITH_CONTRACT), contract_baseline)
    started = {"event": "pull_request", "branch": "change-1"}
    scenario.hub.add_run(scenario.commit(HARMLESS, "another"), **started)
    opened = next(scenario.hub.state.ids)
    cancelled = scenario.hub.add_run(scenario.pull(HARMLESS).head_sha, **started)
    senseless = json.dumps(json.loads(contract_baseline) | {"cases": []}).encode()
    odd = scenario.hub.add_run(cancelled.head_sha, **started)
    scenario.hub.add_artifact(odd, "agentgate-run", {"run.json": senseless, "baseline.json": senseless})
    rude = scenario.pull({"agent.py": agent("if text == 'c2': return 'darn'")})
    assert scenario.run(rude).result == (1, "fail")
    pull = scenario.pull({"agent.py": agent()})
    pull.opened = opened
    assert scenario.run(pull).result == (0, "pass")

    main = scenario.run(scenario.squash_merge(pull))
    assert (main.result, main.warnings) == ((0, "pass"), ""), main.log
    log = parse_log(embedded_log(main.artifacts[BASELINE]["run.json"]))
    told = [
        (run["commit"], run["verdict"]) for run in entries_of_type(log, "run") if run.get("pull_request") == 1
    ]
    assert told == [(rude.head_sha, "fail"), (pull.head_sha, "pass")]
    rows = [
        (entry["commit"], row)
        for entry in entries_of_type(log, "evaluations")
        for row in entry["evaluations"]
    ]
    assert {(commit, row["case"]) for commit, row in rows if not row["held"]} == {(rude.head_sha, "c2")}
    lost, unusable = entries_of_type(log, "unrecorded")
    assert cancelled.head_sha[:7] in lost["why"] and "makes no sense" in unusable["why"]


def test_a_malformed_assertion_in_an_earlier_run_does_not_prevent_a_baseline(scenario, contract_baseline):
    scenario.store(scenario.commit(WITH_CONTRACT), contract_baseline)
    opened, first = next(scenario.hub.state.ids), scenario.pull(HARMLESS)
    run = json.loads(contract_baseline)
    run["source"]["commit"] = first.head_sha
    run["policy"]["contracts"][0]["assertions"] = ["darn"]
    odd = scenario.hub.add_run(first.head_sha, event="pull_request", branch="change-1")
    files = {"run.json": json.dumps(run).encode(), "baseline.json": contract_baseline}
    scenario.hub.add_artifact(odd, "agentgate-run", files)
    pull = scenario.pull({"agent.py": agent()})
    pull.opened = opened
    assert scenario.run(pull).result == (0, "pass")

    main = scenario.run(scenario.squash_merge(pull))
    assert main.result == (0, "pass"), main.log
    [unusable] = entries_of_type(parse_log(embedded_log(main.artifacts[BASELINE]["run.json"])), "unrecorded")
    assert "makes no sense" in unusable["why"]


def test_a_baseline_file_embeds_the_log_and_archives_full_or_damaged_volumes(
    scenario, contract_baseline, tmp_path
):
    scenario.hub.state.server_url = "https://github.example"
    file, kept = tmp_path / "kept/baseline.json", Project(tmp_path / "kept")
    main, baseline = scenario.commit(WITH_CONTRACT), decode_run(contract_baseline, "")
    baseline.source = type(baseline.source)(main, "main")
    filler = {
        "type": "filler",
        "text": "x" * (embedded.MAX_VOLUME_BYTES - len(embedded_log(contract_baseline)) - 1000),
    }
    baseline.audit = embedded.embed_log(embedded.extract_log(baseline.audit).extended([filler]))
    kept.write(file.name, encode_run(baseline))

    def push():
        step = scenario.run(main, inputs={"baseline-file": str(file)})
        assert step.result == (0, "pass") and "page-url" not in step.outputs, step.log
        return step.warnings

    assert "audit-000001.jsonl is full" in push()
    assert push() == ""
    full = (kept / "baseline.json.audit/audit-000001.jsonl").read_bytes()
    second = embedded_log(file.read_bytes())
    assert len(entries_of_type(parse_log(full, second), "run")) == 3

    baseline, edited = decode_run(file.read_bytes(), ""), second.replace(b'"held":true', b'"held":null', 1)
    baseline.audit = embedded.embed_log(LogTail(baseline.audit.head, edited))
    kept.write(file.name, encode_run(baseline))
    assert "entry 9 was edited" in kept.cli("verify", file).out
    assert "is damaged (audit-000002.jsonl: entry 9 was edited)" in push()
    assert (kept / "baseline.json.audit/audit-000002.jsonl").read_bytes() == edited
    assert kept.cli("verify", file).code == 1


def test_a_later_job_can_sign_a_baseline_but_not_as_a_pass_if_it_failed(scenario, contract_baseline):
    scenario.store(scenario.commit(WITH_CONTRACT), contract_baseline)
    dropped = scenario.run(scenario.commit(BREAK))
    assert dropped.result == (1, "fail"), dropped.log
    later, export = scenario.origin, ("export", "run.json", "--key", "key", "--out", "bundle.zip")
    later.write("key", KEY.encode())
    later.write("run.json", contract_baseline)
    assert later.cli(*export).code == 0
    assert read_zip((later / "bundle.zip").read_bytes())[FIRST] == embedded_log(contract_baseline)
    later.write("run.json", dropped.artifacts[BASELINE]["run.json"])
    assert "the audit log has the verdict `fail`" in later.cli(*export).err


def test_a_log_that_cannot_be_continued_says_so(scenario, contract_baseline):
    main = scenario.commit(WITH_CONTRACT)
    scenario.store(main, contract_baseline, expired=True)
    step = scenario.run(main)
    assert step.result == (0, "pass") and "starts anew" in step.warnings
    assert "expired" in parse_log(embedded_log(step.artifacts[BASELINE]["run.json"]))[0]["gap"]


def test_the_key_signs_a_bundle_and_reaches_no_child(scenario, contract_baseline, tmp_path):
    scenario.store(scenario.commit(WITH_CONTRACT), contract_baseline)
    seen, key = tmp_path / "seen", encrypt_key_cheaply(KEY, "open sesame").decode()
    # Any child process can try to read its own environment, and that of the action which started it.
    look = f"env >> {seen}; cat /proc/$(cat {tmp_path}/gate)/environ >> {seen} || echo REFUSED >> {seen}"
    cases = [case | {"checks": [{"process": ["sh", "look.sh"]}]} for case in echo_cases(4)]
    files = {
        "look.sh": f'{look}; echo CHECKER >> {seen}; echo \'{{"passed": true, "score": 1}}\'',
        "cases.jsonl": rows(cases),
        "agent.py": agent(f"os.system({look + f'; echo AGENT >> {seen}'!r})"),
    }
    setup = f"{look}; echo SETUP >> {seen}; echo changed >> cases.jsonl"
    inputs = {"signing-key": key, "signing-key-password": "open sesame", "setup": setup}
    job = scenario.job(scenario.pull(files), inputs=inputs, env={"COPY": key})
    process = scenario.start(job)
    (tmp_path / "gate").write_text(str(process.pid))
    step = scenario.finish(job, process)

    text = seen.read_text()
    assert all(word in text for word in ("SETUP", "AGENT", "CHECKER")), step.log
    assert "REFUSED" in text or "INPUT_SETUP" in text
    bundle = step.artifacts["agentgate-run"]["bundle.zip"]
    members = read_zip(bundle)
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
    key = key or encrypt_key_cheaply(KEY, "open sesame")
    inputs = {"signing-key": key.decode(), "signing-key-password": "open barley", "setup": "touch ran"}
    pull = gated.pull(HARMLESS)
    step = gated.run(pull, inputs=inputs)
    assert step.result == (2, "error") and gated.status(pull) == "error" and problem in gated.comment()
    assert not (step.workspace / "ran").exists() and key.split()[-1].decode() not in step.log


def test_a_refused_upload_does_not_change_the_verdict(gated):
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
