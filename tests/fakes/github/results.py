"""The fake GitHub's artifact service (Twirp), and the blob store behind it."""

import base64
import json
import re
import secrets
from typing import Any
from urllib.parse import quote

from tests.fakes.github.server import Reply, Request
from tests.fakes.github.shapes import format_timestamp
from tests.fakes.github.state import Artifact, Run, State, compute_digest

_PREFIX = "/twirp/github.actions.results.api.v1.ArtifactService/"


def issue_runtime_token(state: State, run: Run, attempt: int) -> str:
    """An unsigned JWT for a new job of `run`."""
    claims = {"scp": f"Actions.ExampleScope Actions.Results:run-{run.id}:job-{next(state.ids)}"}
    parts = [json.dumps({"alg": "none"}).encode(), json.dumps(claims).encode(), secrets.token_bytes(16)]
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    state.runtime_tokens[token] = (run, attempt)
    return token


def sign(state: State, artifact: Artifact) -> str:
    signature = f"{secrets.token_hex(12)}+/="
    state.signatures[signature] = artifact.id
    return f"{state.blob_url}/account/container/{artifact.id}.zip?sv=2025&sig={quote(signature, safe='')}"


def _error(status: int, code: str, message: str) -> Reply:
    return Reply(status, {"code": code, "msg": message})


def _camel(value: Any) -> Any:
    if isinstance(value, dict):
        return {re.sub("_(.)", lambda m: m[1].upper(), key): _camel(item) for key, item in value.items()}
    return [_camel(item) for item in value] if isinstance(value, list) else value


def handle_twirp(state: State, request: Request) -> Reply:
    if request.token not in state.runtime_tokens:
        return _error(401, "unauthenticated", "bad token")
    run, attempt = state.runtime_tokens[request.token]
    method, sent = request.path.removeprefix(_PREFIX), request.json
    if sent["workflow_run_backend_id"] != f"run-{run.id}":
        return _error(403, "permission_denied", "another run")
    name = sent.get("name", sent.get("name_filter"))
    named = [a for a in state.artifacts.values() if a.run is run and name in (None, a.name)]
    if method == "CreateArtifact":
        reply = _create(state, sent, run, attempt, named)
    elif method == "ListArtifacts":
        listed = [a for a in named if a.finalized and sent.get("id_filter") in (None, str(a.id))]
        reply = Reply(200, {"artifacts": [_listed(artifact) for artifact in listed]})
    else:
        own = [a for a in named if a.job == sent["workflow_job_run_backend_id"]]
        reply = _change(state, method, sent, own[-1]) if own else _error(404, "not_found", "no such artifact")
    return Reply(reply.status, _camel(reply.body)) if state.camel_case else reply


def _create(state: State, sent: dict, run: Run, attempt: int, named: list[Artifact]) -> Reply:
    job = sent["workflow_job_run_backend_id"]
    if not sent.get("name") or re.search(r'[":<>|*?\\/\r\n]', sent["name"]):
        return _error(400, "invalid_argument", "the name is not valid")
    if state.quota_full:
        return _error(403, "permission_denied", "insufficient usage to create artifact")
    # An earlier attempt of the run does not hold the name, so re-runs leave duplicates.
    if any(artifact.attempt == attempt for artifact in named):
        return _error(409, "already_exists", "an artifact with this name already exists on the workflow run")
    if sum(artifact.job == job for artifact in state.artifacts.values()) >= 500:
        return _error(400, "invalid_argument", "too many artifacts for this job")
    id = next(state.ids)
    artifact = Artifact(id, sent["name"], run, b"", None, id, job=job, attempt=attempt, finalized=False)
    state.artifacts[id] = artifact
    return Reply(200, {"ok": True, "signed_upload_url": sign(state, artifact)})


def _change(state: State, method: str, sent: dict, artifact: Artifact) -> Reply:
    if method == "GetSignedArtifactURL":
        return Reply(200, {"signed_url": sign(state, artifact)})
    if method == "DeleteArtifact":
        del state.artifacts[artifact.id]
    elif method != "FinalizeArtifact" or artifact.finalized:
        return _error(404, "not_found", "no such method, or nothing to finalize")
    elif sent["size"] != str(len(artifact.archive)) or sent["hash"] != compute_digest(artifact.archive):
        return _error(400, "invalid_argument", "size or hash does not match the blob")
    else:
        artifact.finalized, artifact.digest = True, sent["hash"]
    return Reply(200, {"ok": True, "artifact_id": str(artifact.id)})


def _listed(artifact: Artifact) -> dict[str, Any]:
    return {
        "workflow_run_backend_id": f"run-{artifact.run.id}",
        "workflow_job_run_backend_id": artifact.job,
        "database_id": str(artifact.id),
        "name": artifact.name,
        "size": str(len(artifact.archive)),
        "created_at": format_timestamp(artifact.created),
        "digest": artifact.digest,
    }


def handle_blob(state: State, request: Request) -> Reply:
    signature = request.query.get("sig", "")
    artifact = state.artifacts.get(state.signatures.get(signature, 0))
    if artifact is None or "authorization" in request.headers:
        body = f"<Error>Signature {signature} did not match</Error>".encode()
        return Reply(403, body, {"x-ms-error-code": "AuthenticationFailed"})
    if request.method == "GET":
        return Reply(200, artifact.archive, {"Content-Type": "application/zip"})
    step, block = request.query.get("comp"), request.query.get("blockid", "")
    if artifact.finalized or "x-ms-version" not in request.headers:
        return Reply(400, None, {"x-ms-error-code": "InvalidOperation"})
    if step == "block" and block and all(len(other) == len(block) for other in artifact.blocks):
        artifact.blocks[block] = request.body
        return Reply(201)
    latest = re.findall("<Latest>(.*?)</Latest>", request.body.decode(errors="replace"))
    if step == "blocklist" and set(latest) <= set(artifact.blocks):
        artifact.archive = b"".join(artifact.blocks[id] for id in latest)
        return Reply(201)
    return Reply(400, None, {"x-ms-error-code": "InvalidBlockList"})
