"""The runs that a workflow run keeps as artifacts: for a re-run, the merge of shards, and approvals."""

import re
import time
from dataclasses import dataclass

from agentgate.action.files import keep_file
from agentgate.action.inputs import Inputs, Job
from agentgate.action.log import Log
from agentgate.errors import AgentgateError, UsageError
from agentgate.github import wire
from agentgate.github.api import Api
from agentgate.github.download import MAX_BYTES, read_member
from agentgate.github.errors import BadArtifact
from agentgate.github.runs import artifacts_of
from agentgate.github.upload import upload_artifact
from agentgate.model.run import Run, Shard
from agentgate.pipeline.gating import INTERRUPTED
from agentgate.store.runs import State, as_baseline, decode, encode, write_file

RUN = "run.json"
_BASELINE = "baseline.json"
_MOST_FROM_A_FORK = 64 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class Stored:
    run: Run
    baseline: Run | None
    """The one that it was judged against, which may exist nowhere else."""


def shard_kind(shard: Shard) -> str:
    return f"shard.{shard.number}.{shard.of}"


@dataclass(frozen=True, slots=True)
class Shelf:
    job: Job
    inputs: Inputs
    api: Api
    log: Log

    def take(self, kind: str, run_id: int, *, from_fork: bool = False) -> Stored | None:
        name = self.job.artifact(kind)
        artifact = artifacts_of(self.api, run_id, name).get(name)
        most = _MOST_FROM_A_FORK if from_fork else MAX_BYTES
        run = self._read(artifact, RUN, most) if artifact else None
        if artifact is None or run is None:
            return None
        baseline = self._read(artifact, _BASELINE, most) if kind == "run" else None
        return Stored(run, as_baseline(baseline, _BASELINE) if baseline else None)

    def shards(self) -> list[Run]:
        pattern = re.escape(self.job.artifact("KIND")).replace("KIND", r"shard\.\d+\.\d+", 1)
        listed = artifacts_of(self.api, self.job.run_id)
        runs = (
            self._read(a, RUN, MAX_BYTES) for name, a in sorted(listed.items()) if re.fullmatch(pattern, name)
        )
        return [run for run in runs if run]

    def keep(self, run: Run) -> None:
        keep_file(self.log, "run-file", self.inputs.config_file, f"latest{self.job.suffix}.json", encode(run))

    def put(self, kind: str, run: Run, baseline: Run | None = None) -> None:
        members = {RUN: encode(run)}
        if kind == "run":
            members[_BASELINE] = encode(baseline) if baseline else b""
        name = self.job.artifact(kind)
        if self.job.on_host and self.job.server_takes_uploads:
            self._hand_over(name, members)
            return
        cancelled = run.stop is not None and run.stop.reason == INTERRUPTED
        sleep = _no_time_left if cancelled else time.sleep
        upload_artifact(self.job.runtime, name, members, replace=self.job.attempt > 1, sleep=sleep)

    def _hand_over(self, name: str, members: dict[str, bytes]) -> None:
        """A `run:` step cannot upload, so the composite action's next step does."""
        folder = State(self.inputs.config_file).folder.absolute() / name
        for member, data in members.items():
            write_file(folder / member, data)
        self.log.hand_over(name, str(folder))

    def _read(self, artifact: wire.Artifact, member: str, most: int) -> Run | None:
        data = None if artifact.expired else read_member(self.api, artifact, member, most)
        try:
            return decode(data, member) if data else None
        except UsageError as error:
            raise BadArtifact(f"Artifact {artifact.name} is unusable: {error.message}.") from None


def _no_time_left(_: float) -> None:
    raise AgentgateError("The job was cancelled before its run could be uploaded.")
