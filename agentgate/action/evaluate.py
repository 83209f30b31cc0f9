"""The action's work before publishing: find the baseline, prepare the agent, run, and upload."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from agentgate.action import base
from agentgate.action.files import keep_file
from agentgate.action.inputs import Inputs, Job
from agentgate.action.log import Log
from agentgate.action.mode import Mode, Target
from agentgate.agents.base import Workplace
from agentgate.errors import UsageError
from agentgate.github import repository
from agentgate.github.api import Api
from agentgate.github.baseline import Baseline, BaselineQuery, NoBaseline, find_baseline
from agentgate.github.errors import BadArtifact, GitHubError, SearchExhausted
from agentgate.github.upload import upload_artifact
from agentgate.load.selection import select
from agentgate.model.agents import web_address
from agentgate.model.case import Project
from agentgate.model.run import Run, Selection, Source
from agentgate.model.verdict import Cause, Decision
from agentgate.phrase import Phrase, count, say
from agentgate.pipeline import gating
from agentgate.pipeline.git import files_outside_git, source_of
from agentgate.pipeline.request import BaseOffer, Request
from agentgate.pipeline.shell import interruptible, run_step, script
from agentgate.store.runs import as_baseline, decode, encode

_MEMBER = "run.json"
_AFTER_A_DROP = say(
    "Later changes are not blocked for this. Mend it, or take it as the new normal with the input {}.",
    "accept",
)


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
        checkout = base.checkout_of(self.job, self.project.file, self.environment)
        checked_out = source_of(checkout, self.environment).commit
        base_commit = base.base_of(self.job, self.target, self.api, checked_out)
        return self._measure() if self.target.mode is Mode.BASELINE else self._judge(checkout, base_commit)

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
        drops = (Cause.REGRESSION, Cause.BROAD_DROP)
        reasons = (replace(r, advice=_AFTER_A_DROP) if r.cause in drops else r for r in decision.reasons)
        return replace(decision, reasons=tuple(reasons))

    def _judge(self, checkout: Path, base_commit: str) -> Decision:
        found = self._find(base_commit or self.target.commit)
        baseline = self._opened(found)
        first, may_only_report = False, True
        if isinstance(found, Baseline):
            base_commit = base_commit or found.commit
        elif base_commit:
            first, may_only_report = self._gate_on(base_commit, found)
        request = replace(self._request(), base=self._base_offer(checkout, base_commit), first_config=first)
        self._set_up()
        decision = gating.judge(request, baseline)
        if decision.report_only and decision.baseline is None and not may_only_report:
            words = "{} is ignored until the base branch has it too"
            decision = gating.with_note(replace(decision, report_only=False), say(words, "gate.report_only"))
        try:
            self._upload("run", self._keep(decision.run))
        except GitHubError as error:
            self.log.warning(str(error))
        note = self._about(found, first_config=first)
        return gating.with_note(decision, note) if note else decision

    def _gate_on(self, commit: str, missing: NoBaseline) -> tuple[bool, bool]:
        """With no baseline to say: whether this change adds the gate, and whether it may only report."""
        path = base.path_in_repository(self.job, self.target, self.project.file, self.environment)
        if not path:
            return False, False
        config = repository.read_file(self.api, path, commit)
        if config is not None:
            return False, base.is_report_only(config)
        # A baseline was stored once, so the config has moved and is not new.
        first = not (missing.expired or missing.other_workflow)
        return first, first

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
            hint = (
                "Upgrade agentgate if a newer version stored it."
                f" Otherwise run the workflow on `{self.target.base_branch}` to store a new one."
            )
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

    def _base_offer(self, checkout: Path, commit: str) -> BaseOffer | None:
        inputs, job = self.inputs, self.job
        if inputs.base_url:
            try:
                return BaseOffer(commit=commit, url=web_address(inputs.base_url))
            except ValueError as error:
                raise UsageError(f"the input `base-url`: {error}") from None
        if not inputs.run_base or not commit:
            return None
        # Looked at before `setup`, whose files the base gets by running it too.
        extra = files_outside_git(checkout, self.environment)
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
        data = encode(run)
        keep_file(self.log, "run-file", self.project.file, f"latest{self.job.suffix}.json", data)
        return data

    def _upload(self, kind: str, data: bytes) -> None:
        upload_artifact(
            self.job.runtime, self.job.artifact(kind), {_MEMBER: data}, replace=self.job.attempt > 1
        )
