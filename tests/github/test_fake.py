"""Checks the fake GitHub against GitHub's OpenAPI description, example events and artifact client."""

import json
import os
import re
import subprocess
from datetime import UTC, datetime
from functools import partial

import httpx
import pytest
from openapi_schema_validator import OAS30Validator

from agentgate.github import pulls, runs
from agentgate.github.approvals import ApprovalQuery, find_approval
from agentgate.github.comment import build_comment_marker, upsert_comment, upsert_issue
from agentgate.github.repository import get_default_branch, get_merge_base, get_test_merge_base
from agentgate.github.status import find_run_behind_status, post_check_run, post_status
from agentgate.github.upload import upload_artifact
from agentgate.github.workflow import Annotation
from tests import oracles
from tests.fakes.github import events
from tests.fakes.github.state import PERMISSIONS
from tests.github.helpers import NAME, find_baseline, get_credentials, store_baseline


def resolve(spec, node):
    while "$ref" in node:
        _, _, section, name = node["$ref"].split("/")
        node = spec["components"][section][name]
    return node


def find_operation(spec, request):
    method = request.method.lower()
    for template in sorted(spec["paths"], key=lambda template: template.count("{")):
        pattern = re.sub(r"\{\w+\}", "[^/]+", template.replace("matching-refs/{ref}", "matching-refs/.+"))
        if method in spec["paths"][template] and re.fullmatch(pattern, request.path):
            return spec["paths"][template][method]
    raise AssertionError(f"GitHub has no {request.method} {request.path}")


def validate(spec, holder, value):
    schema = resolve(spec, holder)["content"]["application/json"]["schema"]
    OAS30Validator({"allOf": [schema], "components": spec["components"]}).validate(value)


def use_every_route(hub, api, pull):
    store_baseline(hub, pull.base_sha)
    find_baseline(api, pull.head_sha)
    for _ in range(100):
        store_baseline(hub, pull.head_sha, fork=True, event="pull_request")
    find_baseline(api, get_test_merge_base(api, pull.merge_sha))
    get_default_branch(api)
    get_merge_base(api, pull.base_sha, pull.head_sha)
    hub.add_comment(1, "From a deleted account", None)
    for body in ["red", "green"]:
        upsert_comment(api, 1, marker=build_comment_marker(), body=body, head_sha=pull.head_sha)
    post_status(api, pull.head_sha, state="success", context="gate", description="fine")
    hub.fail("POST .*/check-runs")
    text = {"title": "t", "summary": "s", "annotations": [Annotation("error", "m", "a.yaml", 1, "t")]}
    for _ in range(2):
        post_check_run(api, pull.head_sha, name="gate", conclusion="success", **text)
        hub.fail("POST .*/check-runs", after=True)
    use_the_routes_of_approvals(hub, api, pull)


def use_the_routes_of_approvals(hub, api, pull):
    find_run_behind_status(api, pull.head_sha, "gate")
    hub.add_review(pull, "maintainer")
    hub.add_comment(1, "Through an app.").through_app = True
    [found] = pulls.find_pull_requests_by_head(api, "example", pull.head_branch, pull.head_sha)
    runs.list_head_runs(api, "agentgate.yml", found)
    began = partial(datetime.fromtimestamp, 0, UTC)
    assert find_approval(
        api, ApprovalQuery(pull=found, self_approval=False, first_seen=began, last_run=began)
    )
    hub.enqueue(pull, pull.merge_sha)
    assert pulls.find_merged_pull_requests(
        api, pull.base_sha, pull.merge_sha, "main", next(iter(hub.state.refs))
    ) == [found]
    for is_open in (True, False):
        upsert_issue(api, marker="<!-- x -->", title="Worse", body="Words.", is_open=is_open)


def test_requests_and_replies_match_the_openapi_description(hub, connect, pull):
    spec = json.loads(oracles.need_file(oracles.OPENAPI).read_bytes())
    use_every_route(hub, connect(PERMISSIONS | {"checks": "write", "issues": "write"}), pull)
    assert connect(login="contributor").login == "contributor"
    seen = set()
    for request in hub.requests:
        if request.service != "api" or request.path == "/graphql" or request.reply.status == 502:
            continue
        operation = find_operation(spec, request)
        seen.add(operation["operationId"])
        assert set(request.query) <= {resolve(spec, p)["name"] for p in operation.get("parameters", [])}
        if request.method != "GET":
            validate(spec, operation["requestBody"], request.json)
        response = operation["responses"][str(request.reply.status)]
        if request.reply.body is not None:
            validate(spec, response, request.reply.body)
    assert len(seen) == 26, sorted(seen)


def run_official_client(job, script):
    oracles.need_file(oracles.ARTIFACT_CLIENT)
    # The client takes any other host for Enterprise Server, and refuses to work.
    env = job.env | {"GITHUB_SERVER_URL": "http://gh.localhost", "PATH": os.environ["PATH"]}
    prelude = "import client from '@actions/artifact'; const here = process.env.GITHUB_WORKSPACE;"
    argv = [oracles.need_tool("node"), "--input-type=module", "-e", prelude + script]
    done = subprocess.run(argv, cwd=oracles.NPM, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_we_read_what_the_official_client_uploads(hub, api, tmp_path):
    job = hub.start("push", hub.commit())
    (tmp_path / "run.json").write_text("theirs")
    run_official_client(job, f"await client.uploadArtifact('{NAME}', [here + '/run.json'], here)")
    assert find_baseline(api, job.run.head_sha).data == b"theirs"

    def steps():
        return [
            (r.method, r.query.get("comp") or r.path, r.method == "POST" and set(r.json))
            for r in hub.requests
        ]

    theirs = steps()[:4]
    upload_artifact(get_credentials(job), "ours", {"run.json": b"ours"})
    assert steps()[-4:] == theirs


@pytest.mark.parametrize("through_rest", [False, True])
def test_the_official_client_reads_what_we_upload(hub, tmp_path, through_rest):
    job = hub.start("push", hub.commit())
    upload_artifact(get_credentials(job), NAME, {"deep/run.json": b"ours"})
    run = {
        "token": job.token,
        "workflowRunId": job.run.id,
        "repositoryOwner": "example",
        "repositoryName": "agent",
    }
    script = f"""const options = {json.dumps({"findBy": run} if through_rest else {})};
        const {{artifact}} = await client.getArtifact('{NAME}', options);
        const got = await client.downloadArtifact(artifact.id, {{...options, expectedHash: artifact.digest}});
        process.exit(artifact.digest && !got.digestMismatch ? 0 : 1);"""
    run_official_client(job, script)
    assert (tmp_path / "deep" / "run.json").read_bytes() == b"ours"


@pytest.mark.parametrize("event", ["push", "pull_request", "merge_group", "workflow_dispatch"])
def test_payloads_have_the_real_fields(hub, pull, event):
    oracles.need_file(oracles.WEBHOOKS)
    payload = hub.start(event, pull if event == "pull_request" else pull.merge_sha).payload
    real = events.examples()[event]
    assert set(payload) == set(real)
    # The examples are older than `auto_merge`, which the OpenAPI description requires.
    assert set(payload.get(event, {})) - {"auto_merge"} == set(real.get(event, {}))
    assert payload["repository"]["id"] == hub.state.repository_id


@pytest.mark.parametrize("event", ["issue_comment", "pull_request_review", "workflow_run"])
def test_follow_up_payloads_have_the_real_fields(hub, pull, event):
    oracles.need_file(oracles.WEBHOOKS)
    hub.add_comment(1, "Words.")
    hub.add_review(pull, "maintainer")
    payload = hub.start(event, hub.add_run(pull.head_sha) if event == "workflow_run" else pull).payload
    assert set(payload) == set(events.examples()[event])


def test_a_forks_job_has_the_commits_of_a_real_repository(hub, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=contributor", "-c", "user.email=contributor@example.com"]
        subprocess.run(["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True)

    git("init", "-b", "main")
    git("commit", "--allow-empty", "-m", "Start")
    git("switch", "-c", "feature")
    (tmp_path / "agentgate.yaml").touch()
    git("add", "agentgate.yaml")
    git("commit", "-m", "Add a gate")
    head = hub.import_git(tmp_path)
    git("switch", "--detach", "main")
    git("merge", "--no-ff", "-m", "Merge", "feature")
    merge = hub.import_git(tmp_path)
    job = hub.start("pull_request", hub.pull(merge, fork=True), inputs={"name": "a"})
    sides = job.payload["pull_request"]
    assert (job.env["GITHUB_SHA"], sides["head"]["sha"], job.run.head_sha) == (merge, head, head)
    assert sides["head"]["repo"]["id"] != sides["base"]["repo"]["id"]
    assert (job.env["INPUT_GITHUB-TOKEN"], job.env["INPUT_NAME"]) == (job.token, "a")
    assert "agentgate.yaml" in hub.state.commits[merge].files


def test_the_fake_refuses_what_github_refuses(hub, pull):
    url = f"{hub.state.api_url}/repos/{hub.state.repository}"
    artifact = store_baseline(hub, pull.base_sha)
    check = {"name": "gate", "head_sha": pull.head_sha}
    too_much = [
        ("issues/1/comments", {"body": "x" * 65_537}),
        (f"statuses/{pull.head_sha}", {"state": "success", "description": "x" * 141}),
        (f"statuses/{pull.head_sha}", {"state": "success", "description": "🔴"}),
        ("check-runs", check | {"output": {"summary": "é" * 40_000}}),
        ("check-runs", check | {"output": {"annotations": [{}] * 51}}),
    ]
    token = hub.token(PERMISSIONS | {"checks": "write"})
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}) as client:
        assert {client.post(f"{url}/{path}", json=body).status_code for path, body in too_much} == {422}
        signed = client.get(f"{url}/actions/artifacts/{artifact.id}/zip").headers["location"]
        assert (client.get(signed).status_code, httpx.get(signed).status_code) == (403, 200)
