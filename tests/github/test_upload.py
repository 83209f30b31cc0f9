"""Uploading artifacts, including after lost responses and under names that are taken."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.github.errors import ArtifactExists, GitHubError, QuotaExceeded, UploadUnsupported
from agentgate.github.text import to_safe_name
from agentgate.github.upload import BLOCK_BYTES, upload_artifact
from tests.fakes.github.state import compute_digest
from tests.github.helpers import NAME, find_baseline, get_credentials

MEMBERS = {"run.json": b"{}", "more/comment.md": "é".encode()}


@pytest.fixture
def job(hub):
    return hub.start("push", hub.commit())


def upload(job, members=MEMBERS, **options):
    return upload_artifact(get_credentials(job), NAME, members, sleep=[].append, **options)


@pytest.mark.parametrize("camel_case", [False, True])
def test_what_a_push_uploads_is_the_baseline(hub, api, job, camel_case):
    hub.state.camel_case = camel_case
    uploaded = upload(job)
    assert hub.artifacts(job.run) == {NAME: MEMBERS}
    assert hub.state.artifacts[uploaded].digest == compute_digest(hub.state.artifacts[uploaded].archive)
    assert find_baseline(api, job.run.head_sha, workflow_path=job.env["GITHUB_WORKFLOW_REF"]).data == b"{}"


def test_a_large_artifact_goes_in_blocks(hub, job):
    members = {"run.json": random.Random(0).randbytes(BLOCK_BYTES + 1)}
    assert len(hub.state.artifacts[upload(job, members)].blocks) == 2
    assert hub.artifacts(job.run) == {NAME: members}


@pytest.mark.parametrize("step", ["CreateArtifact", "PUT", "FinalizeArtifact"])
@pytest.mark.parametrize(("status", "after"), [(429, False), (502, False), (502, True), (0, True)])
def test_a_temporary_failure_leaves_one_artifact(hub, job, step, status, after):
    hub.fail(step, status, after=after)
    uploaded = upload(job)
    assert list(hub.state.artifacts) == [uploaded]
    assert hub.artifacts(job.run) == {NAME: MEMBERS}


@pytest.mark.parametrize("failures", [0, 1])
def test_a_matrix_leg_replaces_anothers_artifact_only_when_told_to(hub, job, failures):
    upload(job)
    other = hub.start("push", job.run.head_sha, run=job.run)
    hub.fail("CreateArtifact", times=failures)
    with pytest.raises(ArtifactExists, match="`name`"):
        upload(other, {"run.json": b"other"})
    assert hub.artifacts(job.run) == {NAME: MEMBERS}
    uploaded = upload(other, {"run.json": b"other"}, replace=True)
    assert list(hub.state.artifacts) == [uploaded]


def test_a_re_run_supersedes_the_first_attempt(hub, api, job):
    upload(job)
    upload(hub.start("push", job.run.head_sha, run=job.run, attempt=2), {"run.json": b"second"})
    assert find_baseline(api, job.run.head_sha).data == b"second"


def test_a_full_quota_is_not_retried(hub, job):
    hub.state.quota_full = True
    with pytest.raises(QuotaExceeded):
        upload(job)
    assert len(hub.requests) == 1


@pytest.mark.parametrize("step", ["CreateArtifact", "PUT", "FinalizeArtifact"])
@pytest.mark.parametrize("status", [0, 200, 403, 503])
def test_a_lasting_failure_raises_and_leaks_nothing(hub, job, step, status):
    token = get_credentials(job).token
    hub.fail(step, status, times=math.inf, body={"msg": f"{token} at /blob?sig=SIGNATURE"})
    with pytest.raises(GitHubError) as raised:
        upload(job)
    assert not [s for s in (token, "SIGNATURE", *hub.state.signatures) if s[:24] in str(raised.value)]
    assert hub.artifacts(job.run) == {}


@pytest.mark.parametrize(
    "change",
    [{"token": ""}, {"token": "opaque"}, {"results_url": ""}, {"server_url": "https://git.example.com"}],
)
def test_an_unsupported_upload_is_refused_without_a_request(hub, job, change):
    with pytest.raises(UploadUnsupported, match="upload-artifact"):
        upload_artifact(replace(get_credentials(job), **change), NAME, MEMBERS)
    assert hub.requests == []


@given(st.lists(st.text('aA-_/:>"\n é+', max_size=4) | st.text(), unique=True))
def test_safe_names_are_valid_and_stay_distinct(names):
    safe = [to_safe_name(name) for name in names]
    assert len({name.lower() for name in safe}) == len(names)
    assert all(name and "--" not in name and not set(name) & set('":<>|*?\\/\r\n') for name in safe)


def test_a_plain_name_is_kept():
    assert to_safe_name("agentgate-baseline-py3.13") == "agentgate-baseline-py3.13"
