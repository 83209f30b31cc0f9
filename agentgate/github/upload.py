"""Uploading an artifact. REST has no upload, so this speaks the protocol of `@actions/artifact`."""

import base64
import io
import json
import time
import zipfile
from collections.abc import Mapping
from dataclasses import field
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from agentgate.canonical import sha256
from agentgate.github.errors import (
    ArtifactExists,
    GitHubError,
    QuotaExceeded,
    RequestRefused,
    UploadUnsupported,
)
from agentgate.github.retry import Sleep, failure, scrub, unreachable, with_retries
from agentgate.net.httpx_clients import build_sync_client
from agentgate.record import record

BLOCK_BYTES = 8 * 1024 * 1024
# A run comes out a sixth larger than at the usual level, in two fifths of the time.
_LEVEL = 2
_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService"
_BY_HAND = "Keep the results file with a later `actions/upload-artifact` step instead."


@record
class UploadCredentials:
    """The values of ACTIONS_RUNTIME_TOKEN, ACTIONS_RESULTS_URL and GITHUB_SERVER_URL."""

    token: str = field(repr=False)
    results_url: str
    server_url: str


def supports_uploads(server_url: str) -> bool:
    host = urlsplit(server_url).hostname or "github.com"
    return host == "github.com" or host.endswith((".ghe.com", ".localhost"))


def upload_artifact(
    runtime: UploadCredentials,
    name: str,
    members: Mapping[str, bytes],
    *,
    replace: bool = False,
    sleep: Sleep = time.sleep,
) -> int:
    """Store `members` in the current workflow run, and return the artifact's id.

    `replace` deletes an artifact of the same name in this run first. That suits a re-run, but on a
    first attempt it would hide two matrix legs that overwrite each other.
    """
    if not supports_uploads(runtime.server_url):
        hint = f"{_BY_HAND} The input `baseline-file` keeps the baseline as a plain file."
        raise UploadUnsupported("GitHub Enterprise Server has no artifact upload service.", hint=hint)
    if not runtime.token or not runtime.results_url:
        raise UploadUnsupported(
            "There is no ACTIONS_RUNTIME_TOKEN or ACTIONS_RESULTS_URL: `run:` steps do not get them.",
            hint=_BY_HAND,
        )
    archive = _zip(members)
    digest = f"sha256:{sha256(archive)}"
    with build_sync_client({}) as client:
        upload = _Upload(client, runtime, name, sleep)
        upload.store(upload.create(replace), archive)
        return upload.finalize(len(archive), digest)


class _Upload:
    def __init__(self, client: httpx.Client, runtime: UploadCredentials, name: str, sleep: Sleep) -> None:
        self._client = client
        self._token = runtime.token
        origin = urlsplit(runtime.results_url)
        self._service = f"{origin.scheme}://{origin.netloc}{_SERVICE}"
        self._ids = _backend_ids(runtime.token)
        self._name = name
        self._sleep = sleep
        self._doing = f"upload artifact {name}"
        self._attempts = 0

    def create(self, replace: bool) -> str:
        request = {"name": self._name, "version": 7, "mime_type": "application/zip"}
        try:
            reply = self._call("CreateArtifact", request)
        except ArtifactExists:
            # After a lost reply the name is held by this job's own first attempt.
            owners = [self._ids] if self._attempts > 1 else []
            if replace:
                owners += [{key: _field(found, key) for key in self._ids} for found in self._existing()]
            if not [owner for owner in owners if self._delete(owner)]:
                raise
            reply = self._call("CreateArtifact", request)
        return self._granted(reply, "signed_upload_url")

    def store(self, signed_url: str, archive: bytes) -> None:
        # The query is extended by hand: httpx's `params` would replace it, signature and all.
        latest = ""
        for number, start in enumerate(range(0, len(archive), BLOCK_BYTES)):
            block = base64.b64encode(f"block-{number:06}".encode()).decode()
            url = f"{signed_url}&comp=block&blockid={quote(block, safe='')}"
            self._put(url, archive[start : start + BLOCK_BYTES], {"Content-Type": "application/octet-stream"})
            latest += f"<Latest>{block}</Latest>"
        self._put(
            f"{signed_url}&comp=blocklist",
            f'<?xml version="1.0" encoding="UTF-8"?><BlockList>{latest}</BlockList>'.encode(),
            {"Content-Type": "application/xml", "x-ms-blob-content-type": "application/zip"},
        )

    def finalize(self, size: int, digest: str) -> int:
        try:
            reply = self._call("FinalizeArtifact", {"name": self._name, "size": str(size), "hash": digest})
        except (RequestRefused, ArtifactExists):
            # A repeat is refused when the attempt whose reply was lost went through.
            for found in self._existing() if self._attempts > 1 else []:
                if found.get("digest") == digest:
                    return int(_field(found, "database_id"))
            raise
        return int(self._granted(reply, "artifact_id"))

    def _existing(self) -> list[dict[str, Any]]:
        listed = self._call("ListArtifacts", {"name_filter": self._name}).get("artifacts") or []
        return [found for found in listed if found.get("name") == self._name]

    def _delete(self, owner: Mapping[str, str]) -> bool:
        try:
            return bool(self._call("DeleteArtifact", {**owner, "name": self._name}).get("ok"))
        except RequestRefused:
            return False

    def _granted(self, reply: Mapping[str, Any], key: str) -> str:
        if not reply.get("ok") or not _field(reply, key):
            raise GitHubError(f"Could not {self._doing}: the artifact service declined it.")
        return _field(reply, key)

    def _call(self, method: str, request: Mapping[str, object]) -> dict[str, Any]:
        self._attempts = 0
        return with_retries(lambda: self._post(method, {**self._ids, **request}), self._sleep)

    def _post(self, method: str, request: Mapping[str, object]) -> dict[str, Any]:
        self._attempts += 1
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            reply = self._client.post(f"{self._service}/{method}", json=request, headers=headers)
            if reply.is_success:
                return dict(reply.json())
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
            raise unreachable(self._doing, error) from None
        if "insufficient usage" in reply.text:
            raise QuotaExceeded(
                f"Could not {self._doing}: the artifact storage quota is full.",
                hint="Delete old artifacts or raise the quota. GitHub takes some hours to recount.",
            )
        if reply.status_code == 409:
            raise ArtifactExists(
                f"This workflow run already has an artifact named {self._name}.",
                hint="Give each matrix leg, and each use of the action, its own `name`.",
            )
        raise failure(self._doing, reply.status_code, reply.headers, scrub(reply.text, self._token))

    def _put(self, url: str, content: bytes, headers: Mapping[str, str]) -> None:
        def attempt() -> None:
            try:
                reply = self._client.put(
                    url, content=content, headers={**headers, "x-ms-version": "2026-04-06"}
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise unreachable(self._doing, error) from None
            if reply.status_code != 201:
                # The store's error text can quote the signature, so only its code is shown.
                code = scrub(reply.headers.get("x-ms-error-code"), self._token)
                raise failure(self._doing, reply.status_code, reply.headers, code)

        with_retries(attempt, self._sleep)


def _field(reply: Mapping[str, Any], key: str) -> str:
    """Protobuf's JSON allows a field's name in snake_case or camelCase."""
    first, *rest = key.split("_")
    return str(reply.get(key) or reply.get(first + "".join(map(str.title, rest))) or "")


def _backend_ids(token: str) -> dict[str, str]:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        scope = next(scope for scope in claims["scp"].split() if scope.startswith("Actions.Results:"))
        _, run, job = scope.split(":")
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise UploadUnsupported("ACTIONS_RUNTIME_TOKEN does not allow uploads.", hint=_BY_HAND) from None
    return {"workflow_run_backend_id": run, "workflow_job_run_backend_id": job}


def _zip(members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            method = zipfile.ZIP_STORED if name.endswith(".zip") else zipfile.ZIP_DEFLATED
            archive.writestr(entry, data, method, _LEVEL)
    return buffer.getvalue()
