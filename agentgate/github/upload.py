"""Uploads files as an artifact of the current workflow run.

The REST API cannot upload, so this speaks the protocol of `@actions/artifact`: create the artifact, put its
zip into the blob store at a signed URL, and finalize it.
"""

import base64
import json
import time
import zipfile
from collections.abc import Mapping
from dataclasses import field
from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from agentgate.files.spooled import Content, SpooledFile, add_to_zip, digest_content
from agentgate.github.errors import (
    ArtifactExists,
    GitHubError,
    QuotaExceeded,
    RequestRefused,
    Sleep,
    UploadUnsupported,
    build_no_answer_error,
    build_status_error,
    call_with_retries,
    redact_detail,
)
from agentgate.logs import get_logger
from agentgate.net.httpx_clients import build_sync_client
from agentgate.record import record

logger = get_logger(__name__)

BLOCK_BYTES = 8 * 1024 * 1024
# A run comes out a sixth larger than at the usual level, in two fifths of the time.
_COMPRESSION_LEVEL = 2
_SERVICE_PATH = "/twirp/github.actions.results.api.v1.ArtifactService"
_BLOB_API_VERSION = "2026-04-06"
_UPLOAD_YOURSELF_HINT = "Keep the results file with a later `actions/upload-artifact` step instead."


@record
class UploadCredentials:
    """The values of ACTIONS_RUNTIME_TOKEN, ACTIONS_RESULTS_URL and GITHUB_SERVER_URL."""

    token: str = field(repr=False)
    results_url: str
    server_url: str


def supports_uploads(server_url: str) -> bool:
    """Whether this GitHub has the artifact service, which GitHub Enterprise Server lacks."""
    host = urlsplit(server_url).hostname or "github.com"
    return host == "github.com" or host.endswith((".ghe.com", ".localhost"))


def upload_artifact(
    credentials: UploadCredentials,
    name: str,
    members: Mapping[str, Content],
    *,
    replace: bool = False,
    environment: Mapping[str, str] | None = None,
    sleep: Sleep = time.sleep,
) -> int:
    """Store `members`, which maps file names to contents, and return the artifact's id.

    `replace` first deletes an artifact of the same name in this run. That suits a re-run, but on a first
    attempt it would hide two matrix legs that overwrite each other. `environment` may name further
    certificates to trust.
    """
    if not supports_uploads(credentials.server_url):
        hint = f"{_UPLOAD_YOURSELF_HINT} The input `baseline-file` keeps the baseline as a plain file."
        raise UploadUnsupported("GitHub Enterprise Server has no artifact upload service.", hint=hint)
    if not credentials.token or not credentials.results_url:
        raise UploadUnsupported(
            "There is no ACTIONS_RUNTIME_TOKEN or ACTIONS_RESULTS_URL: `run:` steps do not get them.",
            hint=_UPLOAD_YOURSELF_HINT,
        )
    archive = _build_zip(members)
    logger.debug("Uploading artifact %s (%d bytes)", name, len(archive))
    with build_sync_client(environment or {}) as client:
        upload = _ArtifactUpload(client, credentials, name, sleep)
        signed_url = upload.create(replace)
        upload.put_archive(signed_url, archive)
        return upload.finalize(len(archive), f"sha256:{digest_content(archive)}")


class _ArtifactUpload:
    """The three steps of one upload. Each copes with an earlier attempt whose response was lost."""

    def __init__(self, client: httpx.Client, credentials: UploadCredentials, name: str, sleep: Sleep) -> None:
        self._client = client
        self._token = credentials.token
        origin = urlsplit(credentials.results_url)
        self._service_url = f"{origin.scheme}://{origin.netloc}{_SERVICE_PATH}"
        self._job_ids = _read_job_ids(credentials.token)
        self._name = name
        self._sleep = sleep
        self._action = f"upload artifact {name}"
        self._attempts_of_last_call = 0

    def create(self, replace: bool) -> str:
        """Reserve the name, and return the signed URL to which the archive goes."""
        request = {"name": self._name, "version": 7, "mime_type": "application/zip"}
        try:
            reply = self._call_service("CreateArtifact", request)
        except ArtifactExists:
            if not self._delete_previous(replace):
                raise
            reply = self._call_service("CreateArtifact", request)
        return self._require_field(reply, "signed_upload_url")

    def put_archive(self, signed_url: str, archive: SpooledFile) -> None:
        """Upload the archive in blocks, and then commit the list of blocks."""
        # The query is extended by hand, because httpx's `params` would replace it, signature and all.
        block_list = ""
        for number, block in enumerate(archive.read_chunks(BLOCK_BYTES)):
            block_id = base64.b64encode(f"block-{number:06}".encode()).decode()
            self._put_blob(
                f"{signed_url}&comp=block&blockid={quote(block_id, safe='')}",
                block,
                {"Content-Type": "application/octet-stream"},
            )
            block_list += f"<Latest>{block_id}</Latest>"
        self._put_blob(
            f"{signed_url}&comp=blocklist",
            f'<?xml version="1.0" encoding="UTF-8"?><BlockList>{block_list}</BlockList>'.encode(),
            {"Content-Type": "application/xml", "x-ms-blob-content-type": "application/zip"},
        )

    def finalize(self, size: int, digest: str) -> int:
        """Make the artifact visible, and return its id."""
        request = {"name": self._name, "size": str(size), "hash": digest}
        try:
            reply = self._call_service("FinalizeArtifact", request)
        except (RequestRefused, ArtifactExists):
            # A retry is refused when the attempt whose response was lost went through.
            if self._attempts_of_last_call > 1:
                for artifact in self._list_same_name():
                    if artifact.get("digest") == digest:
                        return int(_get_field(artifact, "database_id"))
            raise
        return int(self._require_field(reply, "artifact_id"))

    def _delete_previous(self, replace: bool) -> bool:
        """Delete the artifacts that hold the name and may be deleted. Return whether any was."""
        owners = []
        if self._attempts_of_last_call > 1:
            # After a lost response, the name is held by this job's own first attempt.
            owners.append(self._job_ids)
        if replace:
            for artifact in self._list_same_name():
                owners.append({key: _get_field(artifact, key) for key in self._job_ids})
        deleted = [self._delete(owner) for owner in owners]
        return any(deleted)

    def _list_same_name(self) -> list[dict[str, Any]]:
        listed = self._call_service("ListArtifacts", {"name_filter": self._name}).get("artifacts") or []
        return [artifact for artifact in listed if artifact.get("name") == self._name]

    def _delete(self, owner: Mapping[str, str]) -> bool:
        try:
            return bool(self._call_service("DeleteArtifact", {**owner, "name": self._name}).get("ok"))
        except RequestRefused:
            return False

    def _require_field(self, reply: Mapping[str, Any], key: str) -> str:
        value = _get_field(reply, key)
        if not reply.get("ok") or not value:
            raise GitHubError(f"Could not {self._action}: the artifact service declined it.")
        return value

    def _call_service(self, method: str, request: Mapping[str, object]) -> dict[str, Any]:
        self._attempts_of_last_call = 0
        return call_with_retries(lambda: self._post_once(method, {**self._job_ids, **request}), self._sleep)

    def _post_once(self, method: str, request: Mapping[str, object]) -> dict[str, Any]:
        self._attempts_of_last_call += 1
        headers = {"Authorization": f"Bearer {self._token}"}
        try:
            response = self._client.post(f"{self._service_url}/{method}", json=request, headers=headers)
            if response.is_success:
                return dict(response.json())
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, TypeError) as error:
            raise build_no_answer_error(self._action, error) from None
        if "insufficient usage" in response.text:
            raise QuotaExceeded(
                f"Could not {self._action}: the artifact storage quota is full.",
                hint="Delete old artifacts or raise the quota. GitHub takes some hours to recount.",
            )
        if response.status_code == 409:
            raise ArtifactExists(
                f"This workflow run already has an artifact named {self._name}.",
                hint="Give each matrix leg, and each use of the action, its own `name`.",
            )
        detail = redact_detail(response.text, self._token)
        raise build_status_error(self._action, response.status_code, response.headers, detail)

    def _put_blob(self, url: str, content: bytes, headers: Mapping[str, str]) -> None:
        all_headers = {**headers, "x-ms-version": _BLOB_API_VERSION}

        def attempt() -> None:
            try:
                response = self._client.put(url, content=content, headers=all_headers)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise build_no_answer_error(self._action, error) from None
            if response.status_code != 201:
                # The store's error text can quote the signature, so only its code is shown.
                code = redact_detail(response.headers.get("x-ms-error-code"), self._token)
                raise build_status_error(self._action, response.status_code, response.headers, code)

        call_with_retries(attempt, self._sleep)


def _get_field(reply: Mapping[str, Any], key: str) -> str:
    """Return a field as text. Protobuf's JSON allows its name in snake_case or in camelCase."""
    first_word, *other_words = key.split("_")
    camel_case_key = first_word + "".join(map(str.title, other_words))
    return str(reply.get(key) or reply.get(camel_case_key) or "")


def _read_job_ids(token: str) -> dict[str, str]:
    """Return the service's own ids for this run and job, which are in the scope of the runtime token."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        scope = next(scope for scope in claims["scp"].split() if scope.startswith("Actions.Results:"))
        _, run_id, job_id = scope.split(":")
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise UploadUnsupported(
            "ACTIONS_RUNTIME_TOKEN does not allow uploads.", hint=_UPLOAD_YOURSELF_HINT
        ) from None
    return {"workflow_run_backend_id": run_id, "workflow_job_run_backend_id": job_id}


def _build_zip(members: Mapping[str, Content]) -> SpooledFile:
    packed = SpooledFile()
    with packed.writing() as file, zipfile.ZipFile(file, "w", compresslevel=_COMPRESSION_LEVEL) as archive:
        for name, data in members.items():
            add_to_zip(archive, zipfile.ZipInfo(name), data)
    return packed
