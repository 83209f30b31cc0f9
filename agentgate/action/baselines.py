"""Where the action's baseline comes from: an artifact, or a plain file."""

from collections.abc import Mapping
from pathlib import Path

from agentgate.action.inputs import Inputs, Job
from agentgate.action.mode import Mode, Target
from agentgate.errors import UsageError
from agentgate.github.api import GitHubApi
from agentgate.github.baseline import (
    BaselineArtifact,
    BaselineNotFound,
    BaselineQuery,
    find_baseline_artifact,
)
from agentgate.github.errors import BadArtifact
from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.runner.git import run_git
from agentgate.store.artifacts import RUN_MEMBER
from agentgate.store.runs import decode_run, read_run, require_usable_baseline


@record
class Found:
    run: Run | None
    commit: str = ""
    note: Phrase | None = None
    ever_stored: bool = True


@record
class Baselines:
    job: Job
    inputs: Inputs
    target: Target
    api: GitHubApi
    environment: Mapping[str, str]

    def find(self, anchor: str) -> Found:
        if self.inputs.baseline_file:
            return self._in_file(Path(self.inputs.baseline_file))
        workflow = self.inputs.baseline_workflow
        query = BaselineQuery(
            name=self.job.artifact("baseline"),
            member=RUN_MEMBER,
            base_commit=anchor,
            base_branch=self.target.base_branch,
            default_branch=self.target.default_branch,
            repository_id=self.job.repository_id,
            workflow_path=f".github/workflows/{Path(workflow).name}" if workflow else self.job.workflow_ref,
        )
        found = find_baseline_artifact(self.api, query)
        if isinstance(found, BaselineNotFound):
            return Found(None, "", self._why_none(found), bool(found.expired or found.other_workflow))
        words = f"The baseline is {pluralize(found.commits_behind, 'commit')} behind the base of this change"
        behind = found.commits_behind and self.target.mode is not Mode.OTHER_BRANCH
        return Found(self._opened(found), found.commit, say(words) if behind else None)

    def _in_file(self, path: Path) -> Found:
        real = path.resolve()
        if any(run_git(p.parent, self.environment, "ls-files", "--", p.name) for p in (path, real)):
            raise UsageError(
                f"the baseline `{path}` is in git, where a pull request could rewrite it",
                hint="Keep it outside the repository, and copy it in with an earlier step.",
            )
        if not path.exists():
            return Found(None, "", say("There is no baseline at {}", str(path)), ever_stored=False)
        run = require_usable_baseline(read_run(path), str(path))
        return Found(run, run.source.commit)

    def _opened(self, found: BaselineArtifact) -> Run:
        try:
            return require_usable_baseline(decode_run(found.data, RUN_MEMBER), RUN_MEMBER)
        except UsageError as error:
            hint = (
                "Upgrade agentgate if a newer version stored it."
                f" Otherwise run the workflow on `{self.target.base_branch}` to store a new one."
            )
            raise BadArtifact(
                f"The baseline of {found.commit[:7]} is unusable: {error.message}.", hint=hint
            ) from None

    def _why_none(self, found: BaselineNotFound) -> Phrase:
        if found.other_workflow:
            words = "The only stored baseline is from {}; set the input {} if that workflow is trusted"
            return say(words, found.other_workflow, "baseline-workflow")
        what = "The stored baseline has expired" if found.expired else "No baseline is stored yet"
        return say(f"{what}; the next run on {{}} stores one", self.target.base_branch)
