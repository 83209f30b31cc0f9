"""The action's work before publishing: find the baseline, prepare the agent, run, and upload."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agentgate.action.inputs import Inputs, Job
from agentgate.action.log import Log
from agentgate.action.mode import Mode, Target
from agentgate.agents.base import Workplace
from agentgate.errors import AgentgateError, UsageError
from agentgate.github import repository
from agentgate.github.api import Api
from agentgate.github.baseline import Baseline, BaselineQuery, NoBaseline, find_baseline
from agentgate.github.errors import BadArtifact, GitHubError, SearchExhausted
from agentgate.github.upload import upload_artifact
from agentgate.load.selection import select
from agentgate.model.agents import web_address
from agentgate.model.case import Project
from agentgate.model.run import Run, Selection, Source
from agentgate.model.verdict import Decision
from agentgate.phrase import Phrase, count, say
from agentgate.pipeline import gating
from agentgate.pipeline.git import files_outside_git, source_of
from agentgate.pipeline.request import BaseOffer, Request
from agentgate.pipeline.shell import interruptible, run_step, script
from agentgate.store.runs import State, as_baseline, decode, encode

_MEMBER = "run.json"


@dataclass(frozen=True, slots=True)
class Evaluation:
    job: Job
    inputs: Inputs
    target: Target
    api: Api
    log: Log
    project: Project
    environment: Mapping[str, str]

    def run(self) -> Decision:
        return self._measure() if self.target.mode is Mode.BASELINE else self._judge()

    def _measure(self) -> Decision:
        select(self.project.cases, Selection(cases=self.inputs.accept))
        try:
            previous = self._opened(self._find(self.job.sha))
        except (BadArtifact, SearchExhausted) as error:
            # Only a new baseline can replace an unusable one, so here that must not stop the run.
            self.log.warning(f"{error.message} A new baseline is measured from the start.")
            previous = None
        self._set_up()
        decision, baseline = gating.measure(self._request(), previous, self.inputs.accept)
        data = self._keep(baseline or decision.run)
        if baseline:
            self._upload("baseline", data)
        return decision

    def _judge(self) -> Decision:
        anchor, base_commit = self._anchor()
        found = self._find(anchor)
        baseline = self._opened(found)
        if isinstance(found, Baseline):
            base_commit = base_commit or found.commit
        config = os.path.relpath(self.project.file, self.job.workspace)
        first = bool(
            not baseline and base_commit and not repository.file_exists(self.api, config, base_commit)
        )
        request = replace(self._request(), base=self._base_offer(base_commit), first_config=first)
        self._set_up()
        decision = gating.judge(request, baseline)
        try:
            self._upload("run", self._keep(decision.run))
        except GitHubError as error:
            self.log.warning(str(error))
        note = self._about(found, first_config=first)
        return gating.with_note(decision, note) if note else decision

    def _anchor(self) -> tuple[str, str]:
        """The commit whose baseline (or nearest ancestor's) counts, and the base to run, if known."""
        job, target = self.job, self.target
        if target.mode is Mode.MERGE_QUEUE:
            return (job.payload["merge_group"]["base_sha"],) * 2
        checked_out = source_of(job.workspace, self.environment).commit
        if target.mode is Mode.OTHER_BRANCH or checked_out == target.commit:
            # The branch's own code is tested, not its merge, so newer work on the base is not in it.
            return target.commit, ""
        anchor = repository.anchor_of(self.api, job.sha)
        if checked_out in (anchor, job.payload["pull_request"]["base"]["sha"]):
            raise UsageError(
                "the workspace holds the base branch, not this pull request",
                hint="Remove `ref:` from the checkout step.",
            )
        return anchor, anchor

    def _find(self, anchor: str) -> Baseline | NoBaseline:
        workflow = self.inputs.baseline_workflow
        query = BaselineQuery(
            name=self.job.artifact("baseline"),
            member=_MEMBER,
            anchor=anchor,
            base_branch=self.target.base_branch,
            default_branch=self.target.default_branch,
            repository_id=self.job.repository_id,
            workflow_path=f".github/workflows/{Path(workflow).name}" if workflow else self.job.workflow_ref,
        )
        return find_baseline(self.api, query)

    def _opened(self, found: Baseline | NoBaseline) -> Run | None:
        if isinstance(found, NoBaseline):
            return None
        try:
            return as_baseline(decode(found.data, _MEMBER), _MEMBER)
        except UsageError as error:
            hint = f"Run the workflow on `{self.target.base_branch}` to store a new one."
            raise BadArtifact(
                f"The baseline of {found.commit[:7]} is unusable: {error.message}.", hint=hint
            ) from None

    def _about(self, found: Baseline | NoBaseline, *, first_config: bool) -> Phrase:
        branch = self.target.base_branch
        if isinstance(found, Baseline):
            if not found.commits_behind or self.target.mode is Mode.OTHER_BRANCH:
                return Phrase()
            return say(
                f"The baseline is {count(found.commits_behind, 'commit')} behind the base of this change"
            )
        if first_config:
            return say(
                "This change adds the gate, so failing cases are only listed; merging it stores a baseline"
            )
        if found.other_workflow:
            words = "The only stored baseline is from {}; set the input {} if that workflow is trusted"
            return say(words, found.other_workflow, "baseline-workflow")
        what = "The stored baseline has expired" if found.expired else "No baseline is stored yet"
        return say(f"{what}; the next run on {{}} stores one", branch)

    def _base_offer(self, commit: str) -> BaseOffer | None:
        inputs, job = self.inputs, self.job
        if inputs.base_url:
            try:
                return BaseOffer(commit=commit, url=web_address(inputs.base_url))
            except ValueError as error:
                raise UsageError(f"the input `base-url`: {error}") from None
        if not inputs.run_base or not commit:
            return None
        # Looked at before `setup`, whose files the base gets by running it too.
        extra = files_outside_git(job.workspace, self.environment)
        login = base64.b64encode(f"x-access-token:{job.token}".encode()).decode()
        return BaseOffer(
            commit=commit,
            setup=inputs.setup,
            git_settings={f"http.{job.server_url}/.extraheader": f"Authorization: Basic {login}"},
            problem=f"an earlier step wrote `{extra[0]}`, which a checkout of the base would lack"
            if extra
            else "",
        )

    def _request(self) -> Request:
        return Request(
            project=self.project,
            environment=self.environment,
            mask=self.log.mask,
            source=Source(self.target.commit, self.target.branch),
            in_container=True,
        )

    def _set_up(self) -> None:
        if self.inputs.setup:
            where = Workplace(self.job.workspace, self.environment)
            self.log.fold("setup", interruptible(run_step("`setup`", script(self.inputs.setup), where)))

    def _keep(self, run: Run) -> bytes:
        data, state = encode(run), State(self.project.file)
        problem: AgentgateError | None = state.keep_latest(data)
        if problem:
            self.log.warning(str(problem))
        else:
            self.log.output("run-file", os.path.relpath(state.latest, self.job.workspace))
        return data

    def _upload(self, kind: str, data: bytes) -> None:
        upload_artifact(
            self.job.runtime, self.job.artifact(kind), {_MEMBER: data}, replace=self.job.attempt > 1
        )
