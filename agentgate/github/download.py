"""Downloads a workflow artifact and reads files out of it, in memory and within a size limit."""

from collections.abc import Sequence

import httpx

from agentgate.canonical import sha256
from agentgate.files import archive as zip_archive
from agentgate.github.api import API_VERSION, GitHubApi
from agentgate.github.errors import (
    BadArtifact,
    GitHubUnavailable,
    build_no_answer_error,
    build_status_error,
    call_with_retries,
    redact_detail,
)
from agentgate.github.payloads import Artifact
from agentgate.logs import get_logger
from agentgate.net.httpx_clients import build_sync_client

logger = get_logger(__name__)

MAX_ARTIFACT_BYTES = 256 * 1024 * 1024


def read_member(
    api: GitHubApi, artifact: Artifact, member: str, max_bytes: int = MAX_ARTIFACT_BYTES
) -> bytes | None:
    """Return one file of the artifact, as `read_members` does."""
    contents = read_members(api, artifact, [member], max_bytes)
    return contents[0] if contents else None


def read_members(
    api: GitHubApi, artifact: Artifact, members: Sequence[str], max_bytes: int
) -> list[bytes] | None:
    """Return the content of these files, or None if the artifact has expired since it was listed.

    Raises `BadArtifact` if it is damaged, too large, or lacks one of them.
    """
    logger.debug("Downloading artifact %s (id %d)", artifact.name, artifact.id)
    with build_sync_client(api.environment) as client:
        archive = call_with_retries(lambda: _download_archive(client, api, artifact, max_bytes), api.sleep)
    if archive is None:
        return None
    # Enterprise Server gives no digest, which leaves only the zip's own checksum.
    if artifact.digest and artifact.digest.lower() != f"sha256:{sha256(archive)}":
        raise _build_artifact_error(artifact, "does not match its digest")
    try:
        return [zip_archive.read_member(archive, member, max_bytes) for member in members]
    except zip_archive.BadArchive as error:
        raise _build_artifact_error(artifact, str(error)) from None


def _download_archive(
    client: httpx.Client, api: GitHubApi, artifact: Artifact, max_bytes: int
) -> bytes | None:
    """Make one attempt. Each asks for a new redirect to the blob store, because one lasts only a minute."""
    action = f"download artifact {artifact.name}"
    url = f"{api.api_url}/repos/{api.repository}/actions/artifacts/{artifact.id}/zip"
    headers = {"Authorization": f"Bearer {api.token}", "X-GitHub-Api-Version": API_VERSION}
    try:
        response = client.get(url, headers=headers)
        if response.status_code == 410:
            return None
        if not response.has_redirect_location:
            detail = redact_detail(response.text, api.token)
            raise build_status_error(action, response.status_code, response.headers, detail, "actions: read")
        # The blob store refuses a request that carries our token.
        with client.stream("GET", response.url.join(response.headers["location"])) as blob:
            if blob.status_code != 200:
                raise GitHubUnavailable(f"Could not {action}: its store answered {blob.status_code}.")
            archive = bytearray()
            for chunk in blob.iter_bytes():
                archive += chunk
                if len(archive) > max_bytes:
                    raise _build_artifact_error(artifact, f"is larger than {max_bytes:,} bytes")
            return bytes(archive)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise build_no_answer_error(action, error) from None


def _build_artifact_error(artifact: Artifact, problem: str) -> BadArtifact:
    return BadArtifact(
        f"Artifact {artifact.name} (id {artifact.id}) {problem}.",
        hint="If this repeats, delete that artifact and run the workflow on the default branch again.",
    )
