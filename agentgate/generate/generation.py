"""`generate` from start to end: gathers what is known about the agent, makes cases, and writes their file.

The cases are drafted by a model (`drafter`), or made from recorded replies without one (`snapshots`).
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from agentgate.api.context import RunContext
from agentgate.api.stored_runs import find_run
from agentgate.api.targets import check_output_paths
from agentgate.canonical import Json
from agentgate.capture.redaction import redact_value
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config
from agentgate.datasets.tool_definitions import deduplicate_tools, read_tools
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.text import read_text
from agentgate.files.validation import suggest_name
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.generate.agent_profile import (
    AgentProfile,
    build_profile,
    define_tools_by_name,
    has_native_config,
)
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
from agentgate.record import keyword_record
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind
from agentgate.records.llm_settings import ModelSettings, Sampling
from agentgate.records.verdict import Verdict
from agentgate.redact import Redactor
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder

# The prompt and the description together. This is more than nearly any model can read.
_MAX_PROFILE_CHARACTERS = 1_000_000
_SNAPSHOT_HEADER = "Made from what the agent once did, which may have been wrong. Review each case."


@keyword_record
class GenerationOptions:
    """The flags of `agentgate generate`, whose help explains each."""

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

    @property
    def needs_model(self) -> bool:
        """A model drafts the cases unless recorded replies are the only source."""
        if self.from_prompt or self.description or self.tools or self.extend or self.model:
            return True
        return not (self.from_traces or self.from_run)


@dataclass(slots=True)
class GenerationResult:
    """The cases that were made, what was dropped on the way, and where everything was written."""

    project: Project | None
    suite: str | None
    skipped: Counter[str]
    """How many recorded examples were left out, for each reason."""
    plan: str = ""
    """What would be done. It is set only if nothing was meant to be written, as in a dry run."""
    quotas: list[CaseQuota] = field(default_factory=list)
    model: str | None = None
    drafted: DraftResult = field(default_factory=lambda: DraftResult(0))
    cases: list[dict[str, Json]] = field(default_factory=list)
    duplicates: int = 0
    file: Path | None = None
    rejected_file: Path | None = None
    write_error: AgentgateError | None = None

    @property
    def error(self) -> AgentgateError | None:
        return self.write_error or self.drafted.error

    @property
    def exit_code(self) -> int:
        if self.plan:
            return 0
        if self.error:
            return self.error.exit_code
        if not self.cases or len(self.cases) < self.drafted.asked:
            return Verdict.INCOMPLETE.exit_code
        return 0

    def serialize_rejected(self, redactor: Redactor) -> Json:
        return redact_value([asdict(draft) for draft in self.drafted.rejected], redactor)


class CaseGenerator:
    """One use of `generate`. Creating it checks the options, and reads the project and the examples."""

    def __init__(self, options: GenerationOptions, context: RunContext) -> None:
        _check_options(options)
        self._options = options
        self._context = context
        self._project = project = _load_project(options, context)
        if project is None:
            context.load_dotenv(Path())
        self._collected = ExampleCollector(context.redactor, project)
        for path in options.from_traces:
            self._collected.read(path)
        for name in options.from_run:
            self._collected.add_run(find_run(name, options.config).run)
        folder = Path()
        if project and has_native_config(project):
            folder = project.file.parent
        self._out = options.out or find_unused_path(folder / "evals" / "generated.yaml")
        check_output_paths([self._out], [])
        self._result = GenerationResult(project, options.suite, self._collected.skipped)

    def convert_examples(self) -> GenerationResult:
        """Make a case of each recorded example, without a model."""
        options = self._options
        result = self._result
        file = CaseFileWriter(self._out, _SNAPSHOT_HEADER)
        snapshots = build_snapshot_cases(
            self._collected.examples,
            self._project.cases if self._project else [],
            self._context.redactor,
            exact=options.exact,
            reuse_inputs=options.again,
            limit=options.count,
        )
        result.cases = snapshots.cases
        result.duplicates = snapshots.duplicates
        result.skipped += snapshots.skipped
        if options.dry_run:
            result.plan = f"Would write {pluralize(len(result.cases), 'case')} to {self._out}, with no model."
        else:
            self._write_cases(file)
        return result

    def describe_agent(self) -> AgentProfile:
        """Combine the config, the examples and the options into what the model is told about the agent."""
        options = self._options
        collected = self._collected
        profile = build_profile(self._project, options.suite) if self._project else AgentProfile()
        prompt = profile.prompt or collected.prompt
        if options.from_prompt:
            prompt = _read_prompt(options.from_prompt)
        if options.tools:
            tools = read_tools(options.tools)
        else:
            calls = [call for example in collected.examples for call in example.reply.tool_calls or ()]
            known_tools = [
                *define_tools_by_name(call.name for call in calls),
                *collected.tools,
                *profile.tools,
            ]
            # Definitions with parameters go last, so that they replace those that have only a name.
            tools = deduplicate_tools(sorted(known_tools, key=lambda tool: bool(tool.parameters)))
        description = (options.description or "").strip()
        if len(prompt) + len(description) > _MAX_PROFILE_CHARACTERS:
            raise UsageError(f"the prompt is longer than {_MAX_PROFILE_CHARACTERS:,} characters")
        if not (prompt or description or tools or collected.examples or profile.existing):
            hint = "".join(
                f"Left out, because {why}: {number:,}. " for why, number in collected.skipped.items()
            )
            hint += "Give `--from-prompt FILE`, `--description TEXT`, `--tools FILE` or `--from-traces PATH`."
            raise UsageError("nothing is known of the agent", hint=hint)
        if options.judge is not None:
            profile = replace(profile, may_judge=options.judge)
        return replace(
            profile, prompt=prompt, description=description, tools=tools, examples=collected.examples
        )

    async def draft_with_model(
        self, profile: AgentProfile, announce: Callable[[str], None]
    ) -> GenerationResult:
        """Have a model draft the cases. After an outage or a cancellation, the result has those so far."""
        options = self._options
        result = self._result
        result.quotas = self._plan_quotas(profile)
        if not result.quotas:
            result.plan = (
                "No kind of case is missing, and no tool is unused. Leave out `--extend` for more cases."
            )
            return result
        model = options.model or _choose_default_model(self._project, options.suite)
        file = CaseFileWriter(self._out, format_file_header(model))
        request = f"{model} for {_describe_quotas(result.quotas)}"
        if options.dry_run:
            calls = count_draft_calls(result.quotas)
            result.plan = f"Would ask {request}, in {calls} to {2 * calls} calls, and write to {self._out}."
            return result

        def save_progress(so_far: DraftResult) -> None:
            # Writing is tried again at the end, and an error is reported then.
            with suppress(AgentgateError):
                file.save(so_far.cases)

        writer = WriterModel(
            model,
            self._project.config if self._project else ModelSettings(),
            self._context.environment,
            self._context.redactor,
            Sampling(max_tokens=options.max_tokens),
            options.timeout,
        )
        announce(f"Asking {request}")
        result.model = model
        result.drafted = await draft_cases(profile, result.quotas, writer, save_progress)
        result.cases = result.drafted.cases
        result.duplicates = result.drafted.duplicates
        self._write_cases(file)
        if result.drafted.rejected:
            self._write_rejected_drafts()
        return result

    def _plan_quotas(self, profile: AgentProfile) -> list[CaseQuota]:
        options = self._options
        requested = [CaseKind(kind) for kind in options.kinds] or list(CaseKind)
        kinds = list(filter(profile.allows, requested))
        if not kinds:
            raise UsageError("a consensus has one turn, not a conversation")
        if not (options.extend and self._project):
            return plan_mixed_quotas(options.count or DEFAULT_CASE_COUNT, kinds)
        cases = [case for case in self._project.cases if options.suite in (None, case.suite)]
        # A case that demands a call covers that tool, even if the case was added since the last run.
        covered = find_expected_tools(cases) | find_forbidden_tools(self._project, options.suite)
        covered |= _find_called_tools(cases, options.config)
        missing_tools = []
        if CaseKind.ORDINARY in kinds:
            missing_tools = [tool.name for tool in profile.tools if tool.name not in covered]
        missing_kinds = [kind for kind in find_missing_kinds(cases) if kind in kinds]
        return plan_gap_quotas(missing_kinds, missing_tools, options.count)

    def _write_cases(self, file: CaseFileWriter) -> None:
        try:
            file.save(self._result.cases)
        except AgentgateError as error:
            self._result.write_error = error
            return
        if file.saved:
            self._result.file = file.path

    def _write_rejected_drafts(self) -> None:
        state = StateFolder(self._project.file if self._project else Path("agentgate.yaml"))
        path = find_unused_path(state.folder / "rejected" / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json")
        drafts = self._result.serialize_rejected(self._context.redactor)
        document = {"format": "agentgate-rejected-drafts", "version": 1, "drafts": drafts}
        try:
            state.prepare()
            write_file(path, json.dumps(document, ensure_ascii=False, indent=2).encode())
            self._result.rejected_file = path
        except AgentgateError as error:
            self._context.warn(error)


def _check_options(options: GenerationOptions) -> None:
    """Refuse a flag that would change nothing, so that nobody believes that it did."""
    if not options.needs_model:
        if options.kinds or options.max_tokens or options.judge:
            hint = "Name one with `--model`."
            raise UsageError("`--kind`, `--judge` and `--max-tokens` need a model", hint=hint)
        return
    if options.exact or options.again:
        hint = "Give only `--from-traces` or `--from-run` with them."
        raise UsageError("`--exact` and `--again` are for cases that no model writes", hint=hint)
    if (options.count or 0) > MAX_DRAFTED_CASES:
        raise UsageError(f"a model drafts at most {MAX_DRAFTED_CASES} cases in one go")


def _load_project(options: GenerationOptions, context: RunContext) -> Project | None:
    """Load the named project, or else the one in this folder. Returns None if none is there or needed."""
    if not (options.config or options.extend or options.suite):
        try:
            find_config(Path())
        except UsageError:
            return None
    load_options = LoadOptions(only_validating=True, cases_may_be_missing=True)
    project = context.load_project(options.config or Path(), load_options)
    suites = [suite.name for suite in project.config.suites]
    if options.suite and options.suite not in suites:
        hint = suggest_name(options.suite, suites, "suites")
        raise UsageError(f"there is no suite `{options.suite}`", hint=hint)
    return project


def _read_prompt(path: Path) -> str:
    prompt = read_text(path, str(path))
    if not prompt.strip() or "\0" in prompt:
        raise UsageError("it is empty, or not text", place=Place(str(path)), hint="Save it as UTF-8 text.")
    return prompt


def _find_called_tools(cases: Sequence[Case], config: Path | None) -> set[str]:
    """Return the tools that the agent called for these cases in the latest run, if there is one."""
    keys = {case.key for case in cases}
    try:
        run = find_run(None, config).run
        run = replace(run, cases=[case for case in run.cases if case.key in keys])
        return {name for name, calls in compute_metrics([run]).tools.items() if calls}
    except UsageError:
        return set()


def _choose_default_model(project: Project | None, suite: str | None) -> str:
    # Another tool's files may have been loaded with a stand-in for a model that they do not name.
    if project and has_native_config(project):
        config = project.config
        agent = config.agent_for_suite(suite or config.suites[0].name)
        if config.judge.model:
            return config.judge.model[0]
        if agent.main_model:
            return agent.main_model
    hint = "Name one, such as `--model anthropic:claude-haiku-4-5`. `--from-traces PATH` alone needs none."
    raise UsageError("there is no model to write the cases", hint=hint)


def _describe_quotas(quotas: Sequence[CaseQuota]) -> str:
    parts = []
    for quota in quotas:
        if quota.tool:
            parts.append(f"{quota.count} for `{quota.tool}`")
        else:
            parts.append(f"{quota.count} {quota.kind}")
    return f"{pluralize(sum(quota.count for quota in quotas), 'case')} ({', '.join(parts)})"
