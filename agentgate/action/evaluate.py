"""The action's work before publishing: find the baseline, prepare the agent, run, and upload."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from agentgate.action import base, forks, nightly
from agentgate.action.baselines import Baselines, Found
from agentgate.action.clearance import Clearance, Merged, needs_a_person, waivers_of, with_waivers
from agentgate.action.evidence import Evidence, page_in
from agentgate.action.files import hand_to_the_owner
from agentgate.action.inputs import Inputs, Job
from agentgate.action.ledger import Ledger, is_logged, left_behind
from agentgate.action.log import Log
from agentgate.action.mode import Mode, Target
from agentgate.action.shelf import Shelf, Stored, is_cancelled, shard_kind
from agentgate.agents.http import validate_url
from agentgate.agents.process import ProcessContext
from agentgate.api import evaluation
from agentgate.api.base_policy import drops_a_hard_contract, load_with_placeholder_secrets
from agentgate.api.legacy import judge, measure, require_keys, run_shard, under_the_base
from agentgate.api.resume import CannotResume
from agentgate.audit.excerpt import LogExcerpt
from agentgate.config.project import Project
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError, MissingSecret, UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.shards import merge_shards
from agentgate.github import pulls
from agentgate.github.api import GitHubApi
from agentgate.github.baseline import parse_workflow_path
from agentgate.github.errors import BadArtifact, GitHubError, RequestRefused, SearchExhausted
from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.run import ApprovalRecord, BasePolicy, CaseSelection, Run, SourceRevision
from agentgate.records.verdict import Cause, Decision
from agentgate.runner.git import current_source, files_outside_git
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.runner.setup_steps import bash_command, run_setup_step
from agentgate.signals import run_interruptibly
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import encode_run

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

_T = TypeVar("_T")
_ADDS_THE_GATE = say(
    "This change adds the gate, so failing cases are only listed; merging it stores a baseline"
)
_REPLAYED = say("This pull request gets no secrets, so recordings answered its calls, and no model")


@record
class Result:
    decision: Decision
    page: str
    """The address of the workspace page, if it was uploaded."""
    baseline: Run | None = None
    """The one that was stored."""


@record
class Evaluation:
    job: Job
    inputs: Inputs
    target: Target
    api: GitHubApi
    log: Log
    project: Project
    environment: Mapping[str, str]
    lacking: str = ""
    """The secret without which the config could not be read, in a job that gets none."""
    key: "SecretKey | None" = None

    def judge(self) -> Result:
        request, found = self._against_the_base()
        stored = self._from_an_earlier_attempt("run")
        baseline = found.run or (stored.baseline if stored else None)
        decision = self._decide(request, baseline, stored)
        notes = [note.headline for note in decision.notes if note.cause is Cause.BASELINE]
        if decision.run.kind != self.project.kind:
            notes.append(_REPLAYED)
        else:
            notes += [_ADDS_THE_GATE if request.adds_gate else found.note or Phrase()]
        if stored and (kept := _trials_kept(stored.run, decision.run)):
            notes.append(say(f"This attempt kept {pluralize(kept, 'trial')} of an earlier one"))
        shown, page = _noted(decision, notes), ""
        # Uploaded before approvals are read: one that comes later then finds the run.
        # The evidence goes along, which spares an ordinary pull request a second upload.
        files = self._evidence.of_a_change(shown, baseline, self.target.pull_request)
        try:
            page = page_in(files, self._shelf.put("run", decision.run, decision.baseline, files))
        except AgentgateError as error:
            self.log.warning(str(error))
        if waivers := self._waivers(decision, found.commit):
            shown = _noted(with_waivers(decision, waivers), notes)
            page = self._evidence.upload(
                self._evidence.of_a_change(shown, baseline, self.target.pull_request)
            )
        self._shelf.keep(shown.run)
        return Result(shown, page)

    def measure(self) -> Result:
        found, accept = self._previous(), self.inputs.accept
        previous = found.run
        request = replace(self._request(), earlier=self._joined())
        self._set_up()
        decision, baseline = measure(request, previous, accept)
        merged = self._merged(found.commit) if nightly.has_dropped(decision) else None
        if waivers := waivers_of(merged or ()):
            gate = BaselineGate(replace(decision.run, waivers=tuple(waivers)), previous, accept)
            decision, baseline = gate.decide(gate.assess()), gate.baseline
        decision, audit = nightly.explained(decision), LogExcerpt()
        if is_logged(decision.run, previous):
            if merged is None:
                merged = self._merged_for_the_log(found.commit) if baseline else []
            ledger, runs = Ledger(previous, self.log), self._clearance.with_earlier_runs(merged)
            audit, handed_on = ledger.extended(decision, runs, accept, lost=found.ever_stored)
            baseline = baseline and replace(baseline, audit=handed_on)
        self._shelf.keep(baseline or decision.run)
        try:
            if baseline:
                self._store(baseline, previous, audit)
        finally:
            page = self._evidence.upload(self._evidence.gather(decision, audit, baseline))
        return Result(decision, page, baseline)

    def _store(self, baseline: Run, previous: Run | None, audit: LogExcerpt) -> None:
        if not self.inputs.baseline_file:
            self._shelf.put("baseline", baseline)
            return
        file = Path(self.inputs.baseline_file)
        # Writing over the file would otherwise be the end of a full or a damaged volume.
        beside = left_behind(previous, baseline, audit)
        kept = {file.with_name(f"{file.name}.audit") / name: data for name, data in beside.items()}
        for path, data in (*kept.items(), (file, encode_run(baseline))):
            write_file(path, data)
        hand_to_the_owner(file, *kept, *(path.parent for path in kept))

    def shard(self) -> Run | None:
        """None in a job without secrets, whose merge says so."""
        assert self.inputs.shard is not None
        measures = self.target.mode is Mode.BASELINE
        first = measures and self._previous().run is None
        request = self._request() if measures else self._against_the_base()[0]
        request = replace(request, shard=replace(self.inputs.shard, for_baseline=measures))
        if self._lacks(request):
            return None
        kind = shard_kind(self.inputs.shard)
        stored = self._from_an_earlier_attempt(kind)
        self._set_up()
        run = self._going_on(stored, request, lambda asked: run_shard(asked, first_baseline=first))
        self._shelf.keep(run)
        self._shelf.put(kind, run)
        return run

    @property
    def _shelf(self) -> Shelf:
        return Shelf(self.job, self.inputs, self.api, self.log)

    @property
    def _evidence(self) -> Evidence:
        return Evidence(self._shelf, self.project, self.key)

    @property
    def _clearance(self) -> Clearance:
        return Clearance(self._shelf, self.inputs.gate_workflow or parse_workflow_path(self.job.workflow_ref))

    def _find(self, anchor: str) -> Found:
        return Baselines(self.job, self.inputs, self.target, self.api, self.environment).find(anchor)

    def _checkout_and_base(self) -> tuple[Path, str]:
        checkout = base.checkout_of(self.job, self.project.file, self.environment)
        checked_out = current_source(checkout, self.environment).commit
        return checkout, base.base_of(self.job, self.target, self.api, checked_out)

    def _previous(self) -> Found:
        self._checkout_and_base()
        select_cases(self.project.cases, CaseSelection(cases=self.inputs.accept))
        try:
            return self._find(self.job.sha)
        except (BadArtifact, SearchExhausted) as error:
            # Only a new baseline can replace an unusable one, so here that must not stop the run.
            self.log.warning(f"{error.message} A new baseline is measured from the start.")
            return Found(None)

    def _against_the_base(self, *, reads_the_base: bool = False) -> tuple[RunRequest, Found]:
        checkout, commit = self._checkout_and_base()
        found = self._find(commit or self.target.commit)
        commit = commit or found.commit
        request = replace(self._request(), base=self._base_offer(checkout, commit))
        # The base's own baseline has its rules and cases already, though not its contracts in a form to run.
        current = found.run if found.commit == commit and not reads_the_base else None
        if not commit or (current and not drops_a_hard_contract(current.policy, self.project)):
            return request, found
        if not base.path_in_repository(self.job, self.target, self.project.file, self.environment):
            return replace(
                request, base_policy=BasePolicy(commit, problem="git does not track the config")
            ), found
        request = under_the_base(request, self._fetching(commit), self.inputs.config)
        if request.base_policy is None and found.ever_stored:
            problem = "it has none at this path, though a baseline was stored once"
            request = replace(request, base_policy=BasePolicy(commit, problem=problem))
        return replace(request, adds_gate=request.base_policy is None), found

    def _lacks(self, request: RunRequest) -> str:
        if not self.job.gets_no_secrets:
            return ""
        try:
            require_keys(request)
        except MissingSecret as missing:
            return self.lacking or missing.message
        return self.lacking or forks.lacking_secret(request)

    def _decide(self, request: RunRequest, baseline: Run | None, stored: Stored | None) -> Decision:
        if why := self._lacks(request):
            replayed = self._replayed() if forks.can_replay(self.project) else ""
            if isinstance(replayed, Decision):
                return replayed
            return forks.without_secrets(request, baseline, why + replayed)
        request = replace(request, earlier=self._joined())
        self._set_up()
        return self._going_on(stored, request, lambda asked: judge(asked, baseline))

    def _replayed(self) -> Decision | str:
        """The change against its base, both answered from recordings; or why that shows nothing."""
        options = replace(self.project.options, replay="replayed")
        try:
            project, environment = load_with_placeholder_secrets(
                self.project.loaded_from, self.environment, options
            )
            work = replace(self, project=project, environment=environment)
            request, _ = work._against_the_base(reads_the_base=True)
            work._set_up()
            decision = judge(request, None)
        except AgentgateError as error:
            problem = error.message
        else:
            if forks.is_conclusive(decision):
                return decision
            problem = str(decision.reasons[0].headline)
        return self.log.mask(f". Its recordings could not stand in: {problem}")

    def _going_on(self, stored: Stored | None, request: RunRequest, work: Callable[[RunRequest], _T]) -> _T:
        if stored:
            try:
                return work(replace(request, earlier=stored.run))
            except CannotResume as error:
                self.log.warning(f"This attempt starts afresh, as {error.message}.")
        return work(request)

    def _from_an_earlier_attempt(self, kind: str) -> Stored | None:
        if self.job.attempt == 1 or not self.job.server_takes_uploads:
            return None
        try:
            stored = self._shelf.take(kind, self.job.run_id)
        except BadArtifact as error:
            self.log.warning(f"{error.message} This attempt starts afresh.")
            return None
        return stored if stored and not stored.run.withheld else None

    def _joined(self) -> Run | None:
        return merge_shards(self._shelf.shards()) if self.inputs.merge_shards else None

    def _waivers(self, decision: Decision, since: str) -> list[ApprovalRecord]:
        number = self.target.pull_request
        if not needs_a_person(decision) or is_cancelled(decision.run):
            return []
        if self.target.mode is Mode.MERGE_QUEUE:
            return waivers_of(self._merged(since))
        try:
            return self._clearance.on(pulls.get_pull_request(self.api, number), decision) if number else []
        except GitHubError as error:
            self.log.warning(f"No approval counts. {error}")
            return []

    def _merged(self, since: str) -> list[Merged]:
        """An outage is raised: taken for "nobody approved", it would fail what somebody did."""
        queue = self.job.ref if self.target.mode is Mode.MERGE_QUEUE else ""
        try:
            return self._clearance.merged(since, self.target.commit, self.target.base_branch, queue)
        except RequestRefused as error:
            self.log.warning(f"No approval counts. {error}")
            return [Merged(None, None, error.message)]

    def _merged_for_the_log(self, since: str) -> list[Merged]:
        """No verdict hangs on these, so nothing is raised."""
        with self._evidence.or_warn("record of the merged pull requests in the audit log"):
            return self._clearance.merged(since, self.target.commit, self.target.base_branch)
        return [Merged(None, None, "The merged pull requests could not be read.")]

    def _fetching(self, commit: str) -> BaseSource:
        login = base64.b64encode(f"x-access-token:{self.job.token}".encode()).decode()
        header = {f"http.{self.job.server_url}/.extraheader": f"Authorization: Basic {login}"}
        return BaseSource(commit=commit, git_settings=header)

    def _base_offer(self, checkout: Path, commit: str) -> BaseSource | None:
        inputs = self.inputs
        if inputs.base_url:
            try:
                return BaseSource(commit=commit, url=validate_url(inputs.base_url))
            except ValueError as error:
                raise UsageError(f"the input `base-url`: {error}") from None
        if not inputs.run_base or not commit:
            return None
        # Looked at before `setup`, whose files the base gets by running it too.
        ours = Path(inputs.baseline_file).resolve()
        extra = [f for f in files_outside_git(checkout, self.environment) if (checkout / f).resolve() != ours]
        problem = (
            f"an earlier step wrote `{extra[0]}`, which a checkout of the base would lack" if extra else ""
        )
        return replace(self._fetching(commit), setup=inputs.setup, unusable_because=problem)

    def _request(self) -> RunRequest:
        return RunRequest(
            project=self.project,
            environment=self.environment,
            redactor=self.log.mask,
            source=SourceRevision(self.target.commit, self.target.branch),
            in_container=not self.job.on_host,
        )

    def _set_up(self) -> None:
        if self.inputs.setup:
            where = ProcessContext(self.job.workspace, self.environment)
            self.log.fold(
                "setup", run_interruptibly(run_setup_step("`setup`", bash_command(self.inputs.setup), where))
            )


def _noted(decision: Decision, notes: Sequence[Phrase]) -> Decision:
    for note in notes:
        if note and note not in (shown.headline for shown in decision.notes):
            decision = evaluation.with_note(decision, note)
    return decision


def _trials_kept(earlier: Run, now: Run) -> int:
    same = earlier.fingerprint == now.fingerprint
    return sum(len(case.completed_trials()) for case in earlier.cases) if same else 0
