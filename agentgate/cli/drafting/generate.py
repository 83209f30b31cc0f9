"""`generate`: from its flags to a brief, and from the cases to a file."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentgate.agents.prompt import PromptSettings
from agentgate.api.stored_runs import find_run
from agentgate.api.targets import check_output_paths
from agentgate.cli.console import Console, open_console
from agentgate.cli.drafting.summary import Summary
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config
from agentgate.datasets.tool_definitions import deduplicate_tools, read_tools
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.text import read_text
from agentgate.files.validation import suggest_name
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.generate import agent_profile as briefs
from agentgate.generate.agent_profile import AgentProfile
from agentgate.generate.case_file import CaseFileWriter, find_unused_path
from agentgate.generate.drafter import (
    DraftResult,
    WriterModel,
    count_draft_calls,
    draft_cases,
    format_file_header,
)
from agentgate.generate.examples import ExampleCollector
from agentgate.generate.quotas import (
    DEFAULT_CASE_COUNT,
    MAX_DRAFTED_CASES,
    CaseQuota,
    find_expected_tools,
    find_forbidden_tools,
    find_missing_kinds,
    plan_gap_quotas,
    plan_mixed_quotas,
)
from agentgate.generate.snapshots import build_snapshot_cases
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case_kinds import CaseKind
from agentgate.records.llm_settings import Sampling
from agentgate.records.model_settings import ModelSettings
from agentgate.signals import run_interruptibly

_LONGEST_BRIEF = 1_000_000
"""Characters of prompt and description: beyond what nearly every model can read."""


@record
class Flags:
    config: Path | None
    from_prompt: Path | None
    description: str | None
    tools: Path | None
    from_traces: tuple[Path, ...]
    from_run: tuple[str, ...]
    extend: bool
    suite: str | None
    count: int | None
    kinds: tuple[str, ...]
    model: str | None
    judge: bool | None
    max_tokens: int | None
    timeout: int
    exact: bool
    again: bool
    out: Path | None
    dry_run: bool
    as_json: bool

    @property
    def needs_a_model(self) -> bool:
        written = self.from_prompt or self.description or self.tools or self.extend
        return bool(written or self.model or not (self.from_traces or self.from_run))


def generate(flags: Flags) -> None:
    with open_console(as_json=flags.as_json) as shell:
        _refuse_idle_flags(flags)
        project = _project(shell, flags)
        seen = ExampleCollector(shell.redact, project)
        for path in flags.from_traces:
            seen.read(path)
        for name in flags.from_run:
            seen.add_run(find_run(name, flags.config).run)
        folder = project.file.parent if project and briefs.has_native_config(project) else Path()
        out = flags.out or find_unused_path(folder / "evals" / "generated.yaml")
        check_output_paths([out], [])
        summary = Summary(shell, project, flags.suite, skipped=seen.skipped)
        if flags.needs_a_model:
            _with_a_model(shell, flags, seen, out, summary)
        else:
            _with_none(shell, flags, seen, out, summary)
        sys.exit(summary.finish())


def _refuse_idle_flags(flags: Flags) -> None:
    """A flag that would change nothing is refused, so that nobody believes that it did."""
    if flags.needs_a_model and (flags.exact or flags.again):
        hint = "Give only `--from-traces` or `--from-run` with them."
        raise UsageError("`--exact` and `--again` are for cases that no model writes", hint=hint)
    if not flags.needs_a_model and (flags.kinds or flags.max_tokens or flags.judge):
        raise UsageError(
            "`--kind`, `--judge` and `--max-tokens` need a model", hint="Name one with `--model`."
        )
    if flags.needs_a_model and (flags.count or 0) > MAX_DRAFTED_CASES:
        raise UsageError(f"a model drafts at most {MAX_DRAFTED_CASES} cases in one go")


def _project(shell: Console, flags: Flags) -> Project | None:
    """The one that is named, or else the one in this folder, if there is one."""
    if not (flags.config or flags.extend or flags.suite):
        try:
            find_config(Path())
        except UsageError:
            return None
    project = shell.load_project(
        flags.config or Path(), LoadOptions(only_validating=True, cases_may_be_missing=True)
    )
    suites = [suite.name for suite in project.config.suites]
    if flags.suite and flags.suite not in suites:
        raise UsageError(
            f"there is no suite `{flags.suite}`", hint=suggest_name(flags.suite, suites, "suites")
        )
    return project


def _with_none(shell: Console, flags: Flags, seen: ExampleCollector, out: Path, summary: Summary) -> None:
    file = CaseFileWriter(
        out, "Made from what the agent once did, which may have been wrong. Review each case."
    )
    existing = seen.project.cases if seen.project else []
    pinned = build_snapshot_cases(
        seen.examples, existing, shell.redact, exact=flags.exact, reuse_inputs=flags.again, limit=flags.count
    )
    summary.cases, summary.duplicates = pinned.cases, pinned.duplicates
    summary.skipped += pinned.skipped
    if flags.dry_run:
        summary.plan = f"Would write {pluralize(len(pinned.cases), 'case')} to {out}, with no model."
    else:
        summary.store(file)


def _with_a_model(shell: Console, flags: Flags, seen: ExampleCollector, out: Path, summary: Summary) -> None:
    project = seen.project
    brief = _brief(flags, seen)
    summary.orders = orders = _orders(flags, brief, project)
    if not orders:
        summary.plan = (
            "No kind of case is missing, and no tool is unused. Leave out `--extend` for more cases."
        )
        return
    model = flags.model or _usual_model(project, flags.suite)
    file, calls = CaseFileWriter(out, format_file_header(model)), count_draft_calls(orders)
    wanted = ", ".join(f"{one.count} {f'for `{one.tool}`' if one.tool else one.kind}" for one in orders)
    plan = f"{model} for {pluralize(sum(one.count for one in orders), 'case')} ({wanted})"
    if flags.dry_run:
        summary.plan = f"Would ask {plan}, in {calls} to {2 * calls} calls, and write to {out}."
        return

    def keep(drafted: DraftResult) -> None:
        # It is tried again at the end, and what cannot be written then is printed.
        with suppress(AgentgateError):
            file.save(drafted.cases)

    settings = project.config if project else ModelSettings()
    sampling = Sampling(max_tokens=flags.max_tokens)
    author = WriterModel(model, settings, shell.environment, shell.redact, sampling, flags.timeout)
    shell.echo(f"Asking {plan}")
    summary.model, summary.drafted = model, run_interruptibly(draft_cases(brief, orders, author, keep))
    summary.cases, summary.duplicates = summary.drafted.cases, summary.drafted.duplicates
    summary.store(file)


def _brief(flags: Flags, seen: ExampleCollector) -> AgentProfile:
    known = briefs.build_profile(seen.project, flags.suite) if seen.project else AgentProfile()
    prompt = known.prompt or seen.prompt
    if flags.from_prompt:
        prompt = read_text(flags.from_prompt, name := str(flags.from_prompt))
        if not prompt.strip() or "\0" in prompt:
            raise UsageError("it is empty, or not text", place=Place(name), hint="Save it as UTF-8 text.")
    called = briefs.define_tools_by_name(
        call.name for one in seen.examples for call in one.reply.tool_calls or ()
    )
    tools = deduplicate_tools(
        sorted([*called, *seen.tools, *known.tools], key=lambda it: bool(it.parameters))
    )
    brief = replace(
        known,
        prompt=prompt,
        description=(flags.description or "").strip(),
        tools=read_tools(flags.tools) if flags.tools else tools,
        examples=seen.examples,
        may_judge=known.may_judge if flags.judge is None else flags.judge,
    )
    if len(brief.prompt) + len(brief.description) > _LONGEST_BRIEF:
        raise UsageError(f"the prompt is longer than {_LONGEST_BRIEF:,} characters")
    if not (brief.prompt or brief.description or brief.tools or brief.examples or brief.existing):
        why = "".join(f"Left out, because {reason}: {number:,}. " for reason, number in seen.skipped.items())
        hint = (
            f"{why}Give `--from-prompt FILE`, `--description TEXT`, `--tools FILE` or `--from-traces PATH`."
        )
        raise UsageError("nothing is known of the agent", hint=hint)
    return brief


def _orders(flags: Flags, brief: AgentProfile, project: Project | None) -> list[CaseQuota]:
    asked = [CaseKind(kind) for kind in flags.kinds] or list(CaseKind)
    kinds = list(filter(brief.allows, asked))
    if not kinds:
        raise UsageError("a consensus has one turn, not a conversation")
    if not (flags.extend and project):
        return plan_mixed_quotas(flags.count or DEFAULT_CASE_COUNT, kinds)
    cases = [case for case in project.cases if flags.suite in (None, case.suite)]
    tools = [tool.name for tool in brief.tools] if CaseKind.ORDINARY in kinds else []
    # A case that demands a call fills the gap, also one that was added since the last run.
    done = find_expected_tools(cases) | find_forbidden_tools(project, flags.suite)
    with suppress(UsageError):
        run = find_run(None, flags.config).run
        keys = {case.key for case in cases}
        run = replace(run, cases=[case for case in run.cases if case.key in keys])
        done |= {name for name, calls in compute_metrics([run]).tools.items() if calls}
    missing = [kind for kind in find_missing_kinds(cases) if kind in kinds]
    return plan_gap_quotas(missing, [name for name in tools if name not in done], flags.count)


def _usual_model(project: Project | None, suite: str | None) -> str:
    # Another tool's files may be loaded with a stand-in for a model that they do not name.
    if project and briefs.has_native_config(project):
        config = project.config
        agent = config.agent_for_suite(suite or config.suites[0].name)
        if config.judge.model:
            return config.judge.model[0]
        if isinstance(agent, PromptSettings):
            return agent.model
    hint = "Name one, such as `--model anthropic:claude-haiku-4-5`. `--from-traces PATH` alone needs none."
    raise UsageError("there is no model to write the cases", hint=hint)
