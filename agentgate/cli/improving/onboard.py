"""`pipeline onboard`: generate, validate, run, tag."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from agentgate import canonical
from agentgate.agents.prompt import PromptSettings
from agentgate.api.legacy import measure, outline, require_keys
from agentgate.api.local_store import RunStore
from agentgate.api.resume import CannotResume, run_fingerprint
from agentgate.api.targets import check_output_paths
from agentgate.api.validation import check_agents, check_models
from agentgate.canonical import Json, sha256
from agentgate.checks.weak_cases import find_weak_cases
from agentgate.cli.console import Console, open_console
from agentgate.cli.run import request_for
from agentgate.config.project import Project
from agentgate.datasets.project import find_config
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.gate.shards import describe_mismatch
from agentgate.generate.agent_profile import AgentProfile, build_profile, has_native_config
from agentgate.generate.drafter import WriterModel, count_draft_calls
from agentgate.llm.client import ModelClient
from agentgate.optimize.budget import IncompleteError
from agentgate.optimize.measurement import PromptScores
from agentgate.optimize.onboard.config_text import extend_config, render_new_config
from agentgate.optimize.onboard.draft_step import DraftStep
from agentgate.optimize.onboard.progress import ProgressStore
from agentgate.optimize.prompt_file import PromptFile, list_prompt_files
from agentgate.phrase import format_amount, pluralize
from agentgate.record import record
from agentgate.records.llm_settings import Sampling
from agentgate.records.model_settings import ModelSettings
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision
from agentgate.report.json_report import decision_to_json
from agentgate.runner.request import RunRequest
from agentgate.scaffold.files import create_files
from agentgate.scaffold.new_project import CONFIG_NAME
from agentgate.signals import run_interruptibly
from agentgate.store.history import LATEST, History, is_valid_run_name
from agentgate.store.journal import Journal, read_journal
from agentgate.store.runs import encode_run, read_run
from agentgate.store.state import StateFolder

_SHOWN = 5


@record
class Flags:
    config: Path
    from_prompt: Path | None
    model: str | None
    judge: str | None
    writer: str | None
    max_tokens: int | None
    count: int
    tag: str
    target_score: float
    again: bool
    dry_run: bool
    concurrency: int | None
    as_json: bool


def onboard(flags: Flags) -> None:
    with open_console(as_json=flags.as_json) as shell:
        _Onboarding(shell, flags).run()


class _Onboarding:
    def __init__(self, shell: Console, flags: Flags) -> None:
        """Whatever can be known to fail later fails here, before any call."""
        self._shell, self._flags = shell, flags
        self._config = _config_file(flags.config)
        self._project = shell.load_project(self._config) if self._config.exists() else None
        self._prompt = flags.from_prompt or (None if self._project else self._config.with_name("prompt.md"))
        self._notebook, self._state = ProgressStore(self._config), StateFolder(self._config)
        self._settings = self._project.config if self._project else ModelSettings()
        self._judge, self._writer = self._models()
        self._brief = self._briefed()
        self._writing = DraftStep(self._notebook, self._config.parent, self._brief, again=flags.again)
        self._data: dict[str, Json] = {"steps": {}, "warnings": [], "writer_calls": 0, "writer_cost_usd": 0}
        check_output_paths([self._writing.path, self._state.baseline], [])
        self._check_tag()

    def run(self) -> None:
        flags, progress = self._flags, self._notebook.progress
        if flags.dry_run:
            self._plan()
            return
        self._require_keys()
        self._generate()
        project = self._validate()
        files = map(PromptFile.read, list_prompt_files(project))
        prompts = canonical.digest([self._brief.prompt, *(file.text for file in files)])
        if progress.measured_with not in ("", prompts):
            self._warn("The prompt has changed since the earlier trials, so they are not used.")
        journal = Journal(self._state, [self._config.name, "onboard"])
        request = replace(request_for(self._shell, project, flags.concurrency), journal=journal)
        if progress.measured_with != prompts:
            journal.end(keep=False)
            progress.measured_with, progress.baseline_of, progress.tag = prompts, "", ""
            self._notebook.save()
        if baseline := self._standing(request):
            self._step(
                "run", "kept", "The baseline is of this prompt and these cases. `--again` starts over."
            )
            self._tag(project, baseline)
            self._finish(None)
        decision, baseline = self._measure(request, journal)
        self._keep(project, decision, baseline)
        if baseline:
            self._tag(project, baseline)
            self._score(project, decision)
        # That nothing passed is a result. Kept, it would outlive whatever the user does about it.
        hopeless = any(reason.cause is Cause.NOTHING_PASSED for reason in decision.reasons)
        journal.end(keep=not (baseline or hopeless))
        self._finish(decision)

    def _models(self) -> tuple[str | None, str]:
        """A judge that the config still lacks, and who writes the cases."""
        flags, project = self._flags, self._project
        if project is None:
            if not flags.model:
                hint = "Name the prompt's model, such as `--model anthropic:claude-haiku-4-5`."
                raise UsageError("there is no config yet", place=Place(str(self._config)), hint=hint)
            return flags.judge or flags.model, flags.writer or flags.judge or flags.model
        place, judges = Place(str(project.file)), project.config.judge.model
        if not has_native_config(project):
            hint = "Measure it with `agentgate baseline`, and draft cases with `agentgate generate`."
            raise UsageError("these are another tool's files, which are not edited", place=place, hint=hint)
        agents = [agent.model for agent in project.config.agents if isinstance(agent, PromptSettings)]
        if flags.model not in (None, *agents) or (judges and flags.judge not in (None, *judges)):
            hint = "Change the config, or leave the flag out. `--writer` chooses who drafts the cases."
            raise UsageError("`--model` or `--judge` contradicts it", place=place, hint=hint)
        if not (writer := flags.writer or next(filter(None, (*judges, flags.judge, *agents)), None)):
            raise UsageError("there is no model to write the cases", hint="Give `--writer` or `--judge`.")
        return None if judges else flags.judge, writer

    def _briefed(self) -> AgentProfile:
        brief = build_profile(self._project) if self._project else AgentProfile(runs_tools=False)
        named = self._prompt if self._prompt and (self._flags.from_prompt or self._prompt.exists()) else None
        text = PromptFile.read(named).text if named else brief.prompt
        if not text.strip():
            hint = "Name a file that has it with `--from-prompt FILE`."
            raise UsageError("there is no prompt to write cases for", hint=hint)
        return replace(brief, prompt=text, may_judge=brief.may_judge or bool(self._judge))

    def _check_tag(self) -> None:
        tag, history = self._flags.tag, History(self._state.folder)
        if not is_valid_run_name(tag) or tag == LATEST:
            raise UsageError(f"`{tag}` cannot be a tag", hint="Use letters, digits, `.`, `_` and `-`.")
        if (held := history.find_by_tag(tag)) and held.id != self._notebook.progress.baseline:
            raise UsageError(f"the tag `{tag}` is on the run {held.id}", hint="Choose another with `--tag`.")

    def _require_keys(self) -> None:
        models = ModelClient(self._shell.environment, self._settings.providers)
        for model in filter(None, (self._flags.model, self._judge, self._writer * self._writing.needed)):
            models.require(model)
        if self._project:
            require_keys(request_for(self._shell, self._project))

    def _plan(self) -> None:
        orders = self._writing.plan_quotas(self._flags.count) if self._writing.needed else []
        wanted, calls, path = (
            sum(order.count for order in orders),
            count_draft_calls(orders),
            self._writing.path,
        )
        asking = f"Would ask {self._writer} for {pluralize(wanted, 'case')}, in {calls} to {2 * calls} calls."
        self._step("generate", "planned", asking if orders else f"Would keep {path}.")
        self._step("validate", "planned", f"Would make {self._config} read them, and check it.")
        self._step("run", "planned", "Would run each case 3 to 10 times, fewer if no reply varies.")
        self._step("tag", "planned", f"Would store the baseline, tagged `{self._flags.tag}`.")
        if self._shell.as_json:
            self._shell.print_json({"version": 1, "exit_code": 0, "cases_wanted": wanted, **self._data})

    def _generate(self) -> None:
        writing, shell = self._writing, self._shell
        if writing.prompt_changed:
            then = (
                "they are drafted anew" if writing.needed else "check that they still fit, or use `--again`"
            )
            self._warn(f"The prompt has changed since the cases were drafted: {then}.")
        if not writing.needed:
            return self._step("generate", "kept", f"{writing.path} is from an earlier attempt.")
        sampling = Sampling(max_tokens=self._flags.max_tokens)
        author = WriterModel(self._writer, self._settings, shell.environment, shell.redact, sampling)
        drafted = run_interruptibly(writing.draft(self._flags.count, author))
        usage = drafted.usage
        self._data |= {"writer_calls": usage.calls, "writer_cost_usd": usage.cost_usd if usage.calls else 0}
        if drafted.error or drafted.interrupted:
            error = drafted.error or IncompleteError("it was interrupted")
            error.hint = f"{error.hint} Run this again to go on: what was drafted is kept.".strip()
            raise error
        if drafted.asked and not (drafted.cases or writing.cases_written):
            why = f": {drafted.rejected[0].problem}" if drafted.rejected else ""
            raise IncompleteError(
                f"{self._writer} wrote no usable case{why}", hint="Try a stronger `--writer`."
            )
        cost = "cost unknown" if usage.cost_usd is None else format_amount("usd", usage.cost_usd)
        spent = (
            f"{pluralize(usage.calls, 'call')}, {cost}; {pluralize(len(drafted.rejected), 'draft')} rejected"
        )
        return self._step(
            "generate",
            "done",
            f"Wrote {pluralize(writing.cases_written, 'case')} to {writing.path} ({spent}).",
        )

    def _validate(self) -> Project:
        project = self._wired()
        check_agents(project)
        check_models(project)
        weak = find_weak_cases(project.cases, project.config)
        for weakness in weak[:_SHOWN]:
            self._warn(f"{weakness.case.place}: `{weakness.case.id}`: {weakness.problem}")
        doubt = f" `agentgate validate` lists {len(weak):,} whose checks cannot fail." if weak else ""
        self._step("validate", "done", f"{project.file} has {pluralize(len(project.cases), 'case')}.{doubt}")
        return project

    def _wired(self) -> Project:
        flags, cases = self._flags, self._notebook.progress.file
        if self._project is None:
            assert self._prompt and flags.model and self._judge
            create_files(
                {self._config: render_new_config(self._config, self._prompt, flags.model, self._judge, cases)}
            )
            return self._shell.load_project(self._config)
        files = {case.place.file for case in self._shell.load_project(self._config).cases}
        unread = None if any(map(self._writing.path.samefile, files)) else cases
        if unread or self._judge:
            config = PromptFile.read(self._config)
            text = extend_config(config, unread, self._judge)
            self._notebook.write(self._notebook.folder / f"original{self._config.suffix}", config.data)
            config.rewrite(text)
        return self._shell.load_project(self._config)

    def _standing(self, request: RunRequest) -> Run | None:
        """The baseline of an earlier onboarding, unless it was replaced or measured something else."""
        if not (self._notebook.progress.baseline_of and self._state.baseline.exists()):
            return None
        stored, now = read_run(self._state.baseline), outline(request)
        now.fingerprint = run_fingerprint(request, now)
        return (
            stored
            if stored.id == self._notebook.progress.baseline_of and not describe_mismatch(stored, now)
            else None
        )

    def _measure(self, request: RunRequest, journal: Journal) -> tuple[Decision, Run | None]:
        earlier = read_journal(left) if (left := journal.find_abandoned()) else None
        try:
            decision, baseline = measure(replace(request, earlier=earlier), None)
        except CannotResume as error:
            self._warn(f"The earlier trials are not used, as {error.message}.")
            decision, baseline, earlier = *measure(request, None), None
        kept = sum(len(case.completed_trials()) for case in earlier.cases) if earlier else 0
        trials = sum(len(case.completed_trials()) for case in decision.run.cases)
        self._data["trials_kept"] = kept
        reused = f", {kept:,} of them from an earlier attempt" if kept else ""
        self._step("run", "done" if baseline else "failed", f"{pluralize(trials, 'trial')}{reused}.")
        return decision, baseline

    def _keep(self, project: Project, decision: Decision, baseline: Run | None) -> None:
        if baseline and self._state.baseline.exists():
            self._warn(f"This replaces {self._state.baseline}, and was not compared with it.")
        keeper = RunStore(self._shell.warn, self._state, None, project.config.history)
        keeper.save_baseline(decision, baseline, self._state.baseline)
        if baseline is None:
            return self._step("tag", "skipped", "No baseline was stored. Run this again to go on.")
        self._notebook.progress.baseline_of = baseline.id
        return self._notebook.save()

    def _tag(self, project: Project, baseline: Run) -> None:
        progress, tag, name = self._notebook.progress, self._flags.tag, baseline.id
        if project.config.history:
            history = History(self._state.folder)
            if not (entry := history.find_by_digest(sha256(encode_run(baseline)))):
                progress.baseline_of = ""
                self._notebook.save()
                hint = "Run this again to go on."
                raise AgentgateError("the baseline is not in the history, so it cannot be tagged", hint=hint)
            history.tag(tag, entry, force=True)
            name = entry.id
        progress.baseline, progress.tag = name, tag
        self._notebook.save()
        tagged = f"tagged `{tag}`" if project.config.history else "with no tag, as the history is off"
        self._step(
            "tag",
            "done" if project.config.history else "skipped",
            f"Stored {self._state.baseline}, {tagged}.",
        )

    def _score(self, project: Project, decision: Decision) -> None:
        self._data["score"] = score = PromptScores.from_run(decision.run).mean(project.cases)
        if score < self._flags.target_score:
            self._warn(
                f"The prompt scores {score:.0%}, under the target of {self._flags.target_score:.0%}."
                " Review the failing cases, which may be wrong, and then try `agentgate pipeline improve`."
            )

    def _step(self, name: str, state: str, text: str) -> None:
        self._data["steps"][name] = state
        self._shell.echo(f"{name:<9} {text}")

    def _warn(self, text: str) -> None:
        self._data["warnings"].append(self._shell.redact(text))
        self._shell.warn(text)

    def _finish(self, decision: Decision | None) -> NoReturn:
        progress = self._notebook.progress
        # `report_only` is for pull requests, and must not make a missing baseline look like success.
        code = decision.verdict.exit_code if decision else 0
        if self._shell.as_json:
            report = (
                decision_to_json(decision)
                if decision
                else {"version": 1, "verdict": "pass", "agent_calls": 0}
            )
            ours = {"cases_file": str(self._writing.path), "tag": progress.tag or None, "exit_code": code}
            self._shell.print_json(report | self._data | ours)
        elif decision:
            self._shell.echo("")
            self._shell.print_report(decision)
        sys.exit(code)


def _config_file(named: Path) -> Path:
    """The one that is there, or where it will be."""
    if not named.is_dir():
        if not named.exists() and named.suffix.lower() not in (".yaml", ".yml"):
            raise UsageError("there is no such config file or folder", place=Place(str(named)))
        if named.suffix.lower() in (".md", ".txt"):
            raise UsageError(
                "it is no config", place=Place(str(named)), hint="Name a prompt with `--from-prompt`."
            )
        return named
    try:
        return find_config(named)
    except UsageError as error:
        if error.place != Place(str(named / CONFIG_NAME)):
            raise
        return named / CONFIG_NAME
