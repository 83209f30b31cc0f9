"""The runs that a workflow run keeps as artifacts: for a re-run, the merge of shards, and approvals."""

import re
import time
from collections.abc import Mapping, Sequence

from agentgate.action.files import keep_file, keep_folder
from agentgate.action.inputs import Inputs, Job
from agentgate.action.log import Log
from agentgate.api.legacy import INTERRUPTED
from agentgate.audit.embedded import with_head_only
from agentgate.errors import AgentgateError, UsageError
from agentgate.github import payloads
from agentgate.github.api import GitHubApi
from agentgate.github.download import MAX_ARTIFACT_BYTES, read_members
from agentgate.github.errors import BadArtifact, Sleep
from agentgate.github.runs import list_artifacts
from agentgate.github.upload import upload_artifact
from agentgate.record import record
from agentgate.records.run import Run, Shard
from agentgate.store.artifacts import BASELINE_MEMBER, RUN_MEMBER
from agentgate.store.runs import decode_run, encode_run, require_usable_baseline

_MOST_FROM_A_FORK = 64 * 1024 * 1024
_EVIDENCE_WAIT = 2.0


@record
class Stored:
    run: Run
    baseline: Run | None
    """The one that it was judged against, which may exist nowhere else."""


def shard_kind(shard: Shard) -> str:
    return f"shard.{shard.number}.{shard.of}"


@record
class Shelf:
    job: Job
    inputs: Inputs
    api: GitHubApi
    log: Log

    def take(self, kind: str, run_id: int, *, from_fork: bool = False) -> Stored | None:
        name = self.job.artifact(kind)
        artifact = list_artifacts(self.api, run_id, name).get(name)
        most = _MOST_FROM_A_FORK if from_fork else MAX_ARTIFACT_BYTES
        if artifact is None:
            return None
        run, *rest = self._read(
            artifact, [RUN_MEMBER, BASELINE_MEMBER] if kind == "run" else [RUN_MEMBER], most
        )
        baseline = next((require_usable_baseline(found, BASELINE_MEMBER) for found in rest if found), None)
        return Stored(run, baseline) if run else None

    def shards(self) -> list[Run]:
        pattern = re.escape(self.job.artifact("KIND")).replace("KIND", r"shard\.\d+\.\d+", 1)
        listed = list_artifacts(self.api, self.job.run_id)
        shards = (artifact for name, artifact in sorted(listed.items()) if re.fullmatch(pattern, name))
        return [
            run
            for artifact in shards
            for run in self._read(artifact, [RUN_MEMBER], MAX_ARTIFACT_BYTES)
            if run
        ]

    def keep(self, run: Run) -> None:
        keep_file(
            self.log, "run-file", self.inputs.config_file, f"latest{self.job.suffix}.json", encode_run(run)
        )

    def put(self, kind: str, run: Run, baseline: Run | None = None, beside: Mapping[str, bytes] = {}) -> str:
        """Returns the artifact's address."""
        members = {RUN_MEMBER: encode_run(run), **beside}
        if kind == "run":
            members[BASELINE_MEMBER] = encode_run(with_head_only(baseline)) if baseline else b""
        return self._upload("upload", kind, members, _no_time_left if is_cancelled(run) else time.sleep)

    def put_evidence(self, kind: str, files: Mapping[str, bytes]) -> str:
        return self._upload("evidence", kind, files, _briefly)

    def _upload(self, step: str, kind: str, members: Mapping[str, bytes], sleep: Sleep) -> str:
        job, name = self.job, self.job.artifact(kind)
        if job.on_host and job.server_takes_uploads:
            # A `run:` step cannot upload, so a later step of the composite action does.
            self.log.hand_over(
                step, name, str(keep_folder(self.inputs.config_file, name, members).absolute())
            )
            return f"{job.url}#artifacts"
        number = upload_artifact(job.runtime, name, members, replace=job.attempt > 1, sleep=sleep)
        return f"{job.url}/artifacts/{number}"

    def _read(self, artifact: payloads.Artifact, members: Sequence[str], most: int) -> list[Run | None]:
        found = None if artifact.expired else read_members(self.api, artifact, members, most)
        try:
            pairs = zip(found or [b""] * len(members), members, strict=True)
            return [decode_run(data, member) if data else None for data, member in pairs]
        except UsageError as error:
            raise BadArtifact(f"Artifact {artifact.name} is unusable: {error.message}.") from None


def is_cancelled(run: Run) -> bool:
    return run.stop is not None and run.stop.reason == INTERRUPTED


def _briefly(seconds: float) -> None:
    """The verdict is published next, and does not wait long for what is only evidence."""
    if seconds > _EVIDENCE_WAIT:
        raise AgentgateError("GitHub keeps failing to take it.")
    time.sleep(seconds)


def _no_time_left(_: float) -> None:
    raise AgentgateError("The job was cancelled before its run could be uploaded.")
