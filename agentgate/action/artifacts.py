"""Uploads runs as workflow artifacts, and reads them back for re-runs, merging shards and approvals."""

import re
import time
from collections.abc import Mapping, Sequence

from agentgate import limits
from agentgate.action.job import JobContext
from agentgate.action.workspace import save_folder, save_output_file
from agentgate.audit.embedded import with_head_only
from agentgate.errors import AgentgateError, UsageError
from agentgate.files.spooled import Content
from agentgate.github import payloads
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_members
from agentgate.github.errors import BadArtifact, Sleep
from agentgate.github.runs import list_artifacts
from agentgate.github.upload import upload_artifact
from agentgate.logs import get_logger
from agentgate.record import record
from agentgate.records.run import Run, Shard
from agentgate.records.trial import Outcome
from agentgate.store.artifacts import BASELINE_MEMBER, RUN_MEMBER, load_member, pack_run_artifact
from agentgate.store.runs import require_usable_baseline, stream_readable_run

logger = get_logger(__name__)

RUN_ARTIFACT = "run"
BASELINE_ARTIFACT = "baseline"
EVIDENCE_ARTIFACT = "evidence"

_MAX_FORK_ARTIFACT_BYTES = 64 * limits.MB
# For the archive's own records, and for what deflate adds to a file that it cannot shrink.
_ZIP_OVERHEAD_BYTES = limits.MB
_MAX_EVIDENCE_RETRY_SECONDS = 2.0


@record
class UploadedRun:
    """A run that an earlier job or attempt uploaded."""

    run: Run
    baseline: Run | None
    """The baseline that it was compared with. One that was measured on demand exists nowhere else."""


def shard_artifact_kind(shard: Shard) -> str:
    return f"shard.{shard.number}.{shard.of}"


def was_cancelled(run: Run) -> bool:
    """Return whether the run was stopped by the cancellation of its job."""
    stop = run.stop
    if stop is None:
        return False
    # Version 1.0 did not store `interrupted`. There, every other incomplete stop is a cap, which has a hint.
    return stop.interrupted or (stop.outcome is Outcome.INCOMPLETE and not stop.hint)


@record
class ArtifactStore:
    """The artifacts of this repository's workflow runs.

    An artifact's `kind`, such as `run`, is its name without the prefix and the input `name`.
    """

    context: JobContext

    def download_run(self, kind: str, workflow_run_id: int, *, from_fork: bool = False) -> UploadedRun | None:
        """Return the run that a workflow run uploaded, or None if it is missing or has expired.

        Raises `BadArtifact` if it cannot be read, and `UsageError` if its baseline is not usable.
        """
        name = self.context.job.artifact_name(kind)
        artifact = list_artifacts(self.context.github, workflow_run_id, name).get(name)
        if artifact is None:
            return None
        members = [RUN_MEMBER]
        if kind == RUN_ARTIFACT:
            members.append(BASELINE_MEMBER)
        runs = self._download(artifact, members, from_fork=from_fork)
        baseline = runs.get(BASELINE_MEMBER)
        if baseline:
            require_usable_baseline(baseline, BASELINE_MEMBER)
        if RUN_MEMBER not in runs:
            return None
        return UploadedRun(runs[RUN_MEMBER], baseline)

    def download_shards(self) -> list[Run]:
        """Return the shards that the other jobs of this workflow run have uploaded."""
        job = self.context.job
        pattern = re.escape(job.artifact_name("KIND")).replace("KIND", r"shard\.\d+\.\d+", 1)
        shards: list[Run] = []
        for name, artifact in sorted(list_artifacts(self.context.github, job.run_id).items()):
            if re.fullmatch(pattern, name):
                shards += self._download(artifact, [RUN_MEMBER], from_fork=False).values()
        return shards

    def save_run_file(self, run: Run) -> None:
        """Save the run in the workspace, for the output `run-file`."""
        name = f"latest{self.context.job.name_suffix}.json"
        save_output_file(self.context, "run-file", name, stream_readable_run(run))

    def fits_beside_run(self, files: Mapping[str, Content]) -> bool:
        """Return whether these files leave most of a run's artifact to the run."""
        return sum(map(len, files.values())) <= self._max_upload_bytes // 4

    def upload_run(
        self, kind: str, run: Run, baseline: Run | None = None, extra_files: Mapping[str, Content] = {}
    ) -> str:
        """Upload a run, and return the artifact's URL. Blobs that would make it unreadable are left out."""
        room = self._max_upload_bytes - _ZIP_OVERHEAD_BYTES - sum(map(len, extra_files.values()))
        artifact = pack_run_artifact(run, baseline and with_head_only(baseline), room)
        if artifact.left_out:
            self.context.log.warning(
                f"The artifact `{kind}` is full, so {artifact.left_out:,} of its transcripts and tapes are"
                " left out. No verdict depends on them, and a case that lacks its tapes runs live."
            )
        members = {RUN_MEMBER: artifact.run, **extra_files}
        if kind == RUN_ARTIFACT:
            # An empty file says that the run had no baseline.
            members[BASELINE_MEMBER] = artifact.baseline
        sleep = _refuse_to_retry if was_cancelled(run) else time.sleep
        return self._upload("upload", kind, members, sleep)

    def upload_evidence(self, kind: str, files: Mapping[str, Content]) -> str:
        """Upload the evidence files, and return the artifact's URL."""
        return self._upload("evidence", kind, files, _sleep_briefly)

    @property
    def _max_upload_bytes(self) -> int:
        """The size up to which another job reads what this one uploads."""
        return _MAX_FORK_ARTIFACT_BYTES if self.context.job.is_from_fork else MAX_ARTIFACT_BYTES

    def _upload(self, step: str, kind: str, members: Mapping[str, Content], sleep: Sleep) -> str:
        job = self.context.job
        name = job.artifact_name(kind)
        logger.debug("Uploading the artifact %s with %d files", name, len(members))
        if job.on_host and job.supports_uploads:
            # A `run:` step cannot upload, so a later step of the composite action does. These two outputs
            # are for that `step`, and are not outputs of the action.
            folder = save_folder(self.context, name, members)
            self.context.log.set_output(f"{step}-name", name)
            self.context.log.set_output(f"{step}-path", str(folder.absolute()))
            return f"{job.url}#artifacts"
        artifact_id = upload_artifact(
            job.upload_credentials,
            name,
            members,
            replace=job.attempt > 1,
            sleep=sleep,
            environment=self.context.github.environment,
        )
        return f"{job.url}/artifacts/{artifact_id}"

    def _download(
        self, artifact: payloads.Artifact, members: Sequence[str], *, from_fork: bool
    ) -> dict[str, Run]:
        """Decode these files of an artifact. Empty files are left out, as are all of an expired artifact."""
        if artifact.expired:
            return {}
        logger.debug("Downloading the artifact %s", artifact.name)
        max_bytes = _MAX_FORK_ARTIFACT_BYTES if from_fork else MAX_ARTIFACT_BYTES
        contents = read_members(self.context.github, artifact, members, max_bytes)
        if not contents:
            return {}
        try:
            return {
                name: load_member(data, name, is_trusted=not from_fork).run
                for name, data in zip(members, contents, strict=True)
                if data
            }
        except UsageError as error:
            raise BadArtifact(f"Artifact {artifact.name} is unusable: {error.message}.") from None


def _sleep_briefly(seconds: float) -> None:
    """Wait before a retry, but not for long: the verdict is published only after the evidence."""
    if seconds > _MAX_EVIDENCE_RETRY_SECONDS:
        raise AgentgateError("GitHub keeps failing to take it.")
    time.sleep(seconds)


def _refuse_to_retry(_seconds: float) -> None:
    """A cancelled job has only seconds left, which it needs to publish its status."""
    raise AgentgateError("The job was cancelled before its run could be uploaded.")
