"""Reading files out of an artifact, in memory and within a size cap."""

from collections.abc import Sequence

import httpx

from agentgate.canonical import sha256
from agentgate.files.archive import BadArchive
from agentgate.files.archive import read_member as member_of
from agentgate.github import payloads
from agentgate.github.api import API_VERSION, GitHubApi
from agentgate.github.errors import BadArtifact, GitHubUnavailable
from agentgate.github.retry import failure, scrub, unreachable, with_retries
from agentgate.net.httpx_clients import build_sync_client

MAX_ARTIFACT_BYTES = 256 * 1024 * 1024


def read_member(
    api: GitHubApi, artifact: payloads.Artifact, member: str, max_bytes: int = MAX_ARTIFACT_BYTES
) -> bytes | None:
    """The bytes of `member`, or None if the artifact has expired since it was listed."""
    found = read_members(api, artifact, [member], max_bytes)
    return found[0] if found else None


def read_members(
    api: GitHubApi, artifact: payloads.Artifact, members: Sequence[str], max_bytes: int
) -> list[bytes] | None:
    with build_sync_client({}) as client:
        archive = with_retries(lambda: _fetch(client, api, artifact, max_bytes), api.sleep)
    if archive is None:
        return None
    # Enterprise Server gives no digest; the zip's own checksum is all there is then.
    if artifact.digest and artifact.digest.lower() != f"sha256:{sha256(archive)}":
        raise _bad(artifact, "does not match its digest")
    try:
        return [member_of(archive, member, max_bytes) for member in members]
    except BadArchive as error:
        raise _bad(artifact, str(error)) from None


def _fetch(client: httpx.Client, api: GitHubApi, artifact: payloads.Artifact, max_bytes: int) -> bytes | None:
    """Each attempt asks for a new redirect, because one lasts only a minute."""
    doing = f"download artifact {artifact.name}"
    url = f"{api.api_url}/repos/{api.repository}/actions/artifacts/{artifact.id}/zip"
    headers = {"Authorization": f"Bearer {api.token}", "X-GitHub-Api-Version": API_VERSION}
    try:
        reply = client.get(url, headers=headers)
        if reply.status_code == 410:
            return None
        if not reply.has_redirect_location:
            detail = scrub(reply.text, api.token)
            raise failure(doing, reply.status_code, reply.headers, detail, "actions: read")
        # The blob store refuses a request that carries our token.
        with client.stream("GET", reply.url.join(reply.headers["location"])) as blob:
            if blob.status_code != 200:
                raise GitHubUnavailable(f"Could not {doing}: its store answered {blob.status_code}.")
            archive = bytearray()
            for chunk in blob.iter_bytes():
                archive += chunk
                if len(archive) > max_bytes:
                    raise _bad(artifact, f"is larger than {max_bytes:,} bytes")
            return bytes(archive)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise unreachable(doing, error) from None


def _bad(artifact: payloads.Artifact, problem: str) -> BadArtifact:
    return BadArtifact(
        f"Artifact {artifact.name} (id {artifact.id}) {problem}.",
        hint="If this repeats, delete that artifact and run the workflow on the default branch again.",
    )
