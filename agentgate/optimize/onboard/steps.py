"""The four steps of `pipeline onboard`: generate cases, validate them, measure a baseline, and tag it.

Progress is saved after each step, so a second attempt does not pay again for what the first one finished.
"""

from collections.abc import Callable
from dataclasses import replace

from agentgate import canonical
from agentgate.api.context import RunContext
from agentgate.api.evaluation import Evaluation, EvaluationPlan, describe_run, evaluate, require_keys
from agentgate.api.local_run import build_request
from agentgate.api.local_store import RunStore
from agentgate.api.resume import run_fingerprint
from agentgate.api.targets import check_output_paths
from agentgate.api.validation import check_agents, check_models
from agentgate.canonical import Json
from agentgate.config.project import Project
from agentgate.datasets.weak_cases import find_weak_cases
from agentgate.errors import AgentgateError, UsageError
from agentgate.gate.shards import describe_mismatch
from agentgate.generate.drafter import DraftResult, WriterModel, count_draft_calls
from agentgate.llm.client import ModelClient
from agentgate.optimize.budget import IncompleteError
from agentgate.optimize.measurement import PromptScores
from agentgate.optimize.onboard.config_text import extend_config, render_new_config
from agentgate.optimize.onboard.draft_step import DraftStep
from agentgate.optimize.onboard.inputs import OnboardingOptions, resolve_inputs
from agentgate.optimize.onboard.progress import ProgressStore
from agentgate.optimize.prompt_file import PromptFile, list_prompt_files
from agentgate.phrase import format_amount, pluralize
from agentgate.record import record
from agentgate.records.llm_settings import Sampling
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision
from agentgate.report.json_report import decision_to_json
from agentgate.runner.request import RunRequest
from agentgate.scaffold.files import create_files
from agentgate.store.history import LATEST, History, is_valid_run_name
from agentgate.store.journal import Journal, read_journal
from agentgate.store.runs import pack_run, read_run
from agentgate.store.state import StateFolder

_MAX_WEAK_CASES_LISTED = 5


@record
class OnboardingResult:
    """How an onboarding ended."""

    decision: Decision | None
    """None if no trial was run: in a dry run, or when the earlier baseline still holds."""
    exit_code: int
    data: dict[str, Json]
    """The object that `--json` prints."""


class Onboarding:
    """One attempt at onboarding. `on_step` receives a line of text as each step ends.

    Creating it raises `UsageError` for whatever can be known to fail later, before any call is paid for.
    """

    def __init__(
        self, options: OnboardingOptions, context: RunContext, on_step: Callable[[str], None]
    ) -> None:
        self._options = options
        self._context = context
        self._on_step = on_step
        self._inputs = resolve_inputs(options, context)
        self._config = self._inputs.config_file
        self._state = StateFolder(self._config)
        self._progress_store = ProgressStore(self._config)
        self._progress = self._progress_store.progress
        self._drafting = DraftStep(
            self._progress_store, self._config.parent, self._inputs.profile, again=options.again
        )
        self._data: dict[str, Json] = {"steps": {}, "warnings": [], "writer_calls": 0, "writer_cost_usd": 0}
        check_output_paths([self._drafting.path, self._state.baseline], [])
        self._check_tag()

    def plan(self) -> OnboardingResult:
        """Report what each step would do, and call and write nothing."""
        quotas = self._drafting.plan_quotas(self._options.count) if self._drafting.needed else []
        case_count = sum(quota.count for quota in quotas)
        if quotas:
            cases = pluralize(case_count, "case")
            calls = count_draft_calls(quotas)
            drafting = f"Would ask {self._inputs.writer} for {cases}, in {calls} to {2 * calls} calls."
        else:
            drafting = f"Would keep {self._drafting.path}."
        self._report_step("generate", "planned", drafting)
        self._report_step("validate", "planned", f"Would make {self._config} read them, and check it.")
        self._report_step("run", "planned", "Would run each case 3 to 10 times, fewer if no reply varies.")
        self._report_step("tag", "planned", f"Would store the baseline, tagged `{self._options.tag}`.")
        return OnboardingResult(
            None, 0, {"version": 1, "exit_code": 0, "cases_wanted": case_count, **self._data}
        )

    async def run(self) -> OnboardingResult:
        """Do the steps that earlier attempts have not finished."""
        await self._require_keys()
        await self._generate()
        project = self._validate()
        journal = self._open_journal(project)
        request = replace(build_request(self._context, project, self._options.concurrency), journal=journal)
        if baseline := await self._find_current_baseline(request):
            self._report_step(
                "run", "kept", "The baseline is of this prompt and these cases. `--again` starts over."
            )
            self._tag(project, baseline)
            return self._build_result(None)

        evaluation = await self._measure(request, journal)
        decision = evaluation.decided
        baseline = evaluation.new_baseline
        self._store(project, decision, baseline)
        if baseline:
            self._tag(project, baseline)
            self._check_score(project, decision)
        # That nothing passed is a final result. Resuming from those trials would repeat it after any fix.
        nothing_passed = any(reason.cause is Cause.NOTHING_PASSED for reason in decision.reasons)
        journal.end(keep=not (baseline or nothing_passed))
        return self._build_result(decision)

    def _check_tag(self) -> None:
        tag = self._options.tag
        if not is_valid_run_name(tag) or tag == LATEST:
            raise UsageError(f"`{tag}` cannot be a tag", hint="Use letters, digits, `.`, `_` and `-`.")
        tagged = History(self._state.folder).find_by_tag(tag)
        if tagged and tagged.id != self._progress.baseline:
            raise UsageError(
                f"the tag `{tag}` is on the run {tagged.id}", hint="Choose another with `--tag`."
            )

    async def _require_keys(self) -> None:
        inputs = self._inputs
        models = [self._options.model, inputs.new_judge]
        if self._drafting.needed:
            models.append(inputs.writer)
        client = ModelClient(self._context.environment, inputs.settings.providers)
        for model in filter(None, models):
            client.require(model)
        if inputs.project:
            await require_keys(build_request(self._context, inputs.project))

    async def _generate(self) -> None:
        drafting = self._drafting
        if drafting.prompt_changed:
            advice = (
                "they are drafted anew" if drafting.needed else "check that they still fit, or use `--again`"
            )
            self._warn(f"The prompt has changed since the cases were drafted: {advice}.")
        if not drafting.needed:
            self._report_step("generate", "kept", f"{drafting.path} is from an earlier attempt.")
            return
        writer = WriterModel(
            self._inputs.writer,
            self._inputs.settings,
            self._context.environment,
            self._context.redactor,
            Sampling(max_tokens=self._options.max_tokens),
        )
        drafted = await drafting.draft(self._options.count, writer)
        self._require_cases(drafted)
        usage = drafted.usage
        if usage.calls:
            self._data |= {"writer_calls": usage.calls, "writer_cost_usd": usage.cost_usd}
        cost = "cost unknown" if usage.cost_usd is None else format_amount("usd", usage.cost_usd)
        spent = (
            f"{pluralize(usage.calls, 'call')}, {cost}; {pluralize(len(drafted.rejected), 'draft')} rejected"
        )
        cases = pluralize(drafting.cases_written, "case")
        self._report_step("generate", "done", f"Wrote {cases} to {drafting.path} ({spent}).")

    def _require_cases(self, drafted: DraftResult) -> None:
        """Raise an error if drafting was cut short, or gave nothing to run."""
        if drafted.error or drafted.interrupted:
            error = drafted.error or IncompleteError("it was interrupted")
            error.hint = f"{error.hint} Run this again to go on: what was drafted is kept.".strip()
            raise error
        if drafted.asked and not (drafted.cases or self._drafting.cases_written):
            message = f"{self._inputs.writer} wrote no usable case"
            if drafted.rejected:
                message += f": {drafted.rejected[0].problem}"
            raise IncompleteError(message, hint="Try a stronger `--writer`.")

    def _validate(self) -> Project:
        if self._inputs.project:
            self._extend_config()
        else:
            self._create_config()
        project = self._context.load_project(self._config)
        check_agents(project)
        check_models(project)
        weak_cases = find_weak_cases(project.cases, project.config)
        for weak in weak_cases[:_MAX_WEAK_CASES_LISTED]:
            self._warn(f"{weak.case.place}: `{weak.case.id}`: {weak.problem}")
        summary = f"{project.file} has {pluralize(len(project.cases), 'case')}."
        if weak_cases:
            summary += f" `agentgate validate` lists {len(weak_cases):,} whose checks cannot fail."
        self._report_step("validate", "done", summary)
        return project

    def _create_config(self) -> None:
        prompt_file = self._inputs.prompt_file
        model = self._options.model
        judge = self._inputs.new_judge
        assert prompt_file and model and judge
        text = render_new_config(self._config, prompt_file, model, judge, self._progress.file)
        create_files({self._config: text})

    def _extend_config(self) -> None:
        """Add the drafted cases and the judge if the config lacks them, and keep a copy of the original."""
        case_files = {case.place.file for case in self._context.load_project(self._config).cases}
        is_listed = any(map(self._drafting.path.samefile, case_files))
        new_case_file = None if is_listed else self._progress.file
        if new_case_file or self._inputs.new_judge:
            config = PromptFile.read(self._config)
            text = extend_config(config, new_case_file, self._inputs.new_judge)
            backup = self._progress_store.folder / f"original{self._config.suffix}"
            self._progress_store.write(backup, config.data)
            config.rewrite(text)

    def _open_journal(self, project: Project) -> Journal:
        """Return the journal of earlier trials, emptied if they ran with other prompts."""
        prompts = [PromptFile.read(path).text for path in list_prompt_files(project)]
        digest = canonical.digest([self._inputs.profile.prompt, *prompts])
        journal = Journal(self._state, [self._config.name, "onboard"])
        progress = self._progress
        if progress.measured_with != digest:
            if progress.measured_with:
                self._warn("The prompt has changed since the earlier trials, so they are not used.")
            journal.end(keep=False)
            progress.measured_with = digest
            progress.baseline_of = ""
            progress.tag = ""
            self._progress_store.save()
        return journal

    async def _find_current_baseline(self, request: RunRequest) -> Run | None:
        """Return an earlier onboarding's baseline, unless it was replaced or measured something else."""
        if not (self._progress.baseline_of and self._state.baseline.exists()):
            return None
        stored = read_run(self._state.baseline)
        planned = await describe_run(request)
        planned.fingerprint = run_fingerprint(request, planned)
        if stored.id != self._progress.baseline_of or describe_mismatch(stored, planned):
            return None
        return stored

    async def _measure(self, request: RunRequest, journal: Journal) -> Evaluation:
        unfinished = journal.find_abandoned()
        earlier = read_journal(unfinished) if unfinished else None
        plan = EvaluationPlan(measures_baseline=True, resume_from=earlier, restart_if_changed=True)
        evaluation = await evaluate(request, plan)
        if evaluation.restarted_because:
            self._warn(f"The earlier trials are not used, as {evaluation.restarted_because}.")
        self._data["trials_kept"] = evaluation.resumed_trials
        summary = pluralize(
            sum(len(case.completed_trials()) for case in evaluation.decided.run.cases), "trial"
        )
        if evaluation.resumed_trials:
            summary += f", {evaluation.resumed_trials:,} of them from an earlier attempt"
        self._report_step("run", "done" if evaluation.new_baseline else "failed", f"{summary}.")
        return evaluation

    def _store(self, project: Project, decision: Decision, baseline: Run | None) -> None:
        if baseline and self._state.baseline.exists():
            self._warn(f"This replaces {self._state.baseline}, and was not compared with it.")
        store = RunStore(self._context.warn, self._state, use_history=project.config.history)
        store.save_baseline(decision, baseline, self._state.baseline)
        if baseline is None:
            self._report_step("tag", "skipped", "No baseline was stored. Run this again to go on.")
            return
        self._progress.baseline_of = baseline.id
        self._progress_store.save()

    def _tag(self, project: Project, baseline: Run) -> None:
        tag = self._options.tag
        if project.config.history:
            self._progress.baseline = self._tag_in_history(baseline)
        else:
            self._progress.baseline = baseline.id
        self._progress.tag = tag
        self._progress_store.save()
        stored = f"Stored {self._state.baseline}"
        if project.config.history:
            self._report_step("tag", "done", f"{stored}, tagged `{tag}`.")
        else:
            self._report_step("tag", "skipped", f"{stored}, with no tag, as the history is off.")

    def _tag_in_history(self, baseline: Run) -> str:
        """Tag the baseline, and return its id in the history."""
        history = History(self._state.folder)
        entry = history.find_by_digest(pack_run(baseline).digest)
        if not entry:
            self._progress.baseline_of = ""
            self._progress_store.save()
            hint = "Run this again to go on."
            raise AgentgateError("the baseline is not in the history, so it cannot be tagged", hint=hint)
        history.tag(self._options.tag, entry, force=True)
        return entry.id

    def _check_score(self, project: Project, decision: Decision) -> None:
        score = PromptScores.from_run(decision.run).mean(project.cases)
        self._data["score"] = score
        if score < self._options.target_score:
            self._warn(
                f"The prompt scores {score:.0%}, under the target of {self._options.target_score:.0%}."
                " Review the failing cases, which may be wrong, and then try `agentgate pipeline improve`."
            )

    def _build_result(self, decision: Decision | None) -> OnboardingResult:
        exit_code = 0
        data: dict[str, Json] = {"version": 1, "verdict": "pass", "agent_calls": 0}
        if decision:
            # This is the verdict's own code, because `report_only` is for pull requests and must not make
            # a missing baseline look like success.
            exit_code = decision.verdict.exit_code
            data = decision_to_json(decision)
        data |= self._data
        data |= {
            "cases_file": str(self._drafting.path),
            "tag": self._progress.tag or None,
            "exit_code": exit_code,
        }
        return OnboardingResult(decision, exit_code, data)

    def _report_step(self, name: str, state: str, text: str) -> None:
        self._data["steps"][name] = state
        self._on_step(f"{name:<9} {text}")

    def _warn(self, text: str) -> None:
        self._data["warnings"].append(self._context.redactor(text))
        self._context.warn(text)
