"""The base classes of checks, with the traits through which the rest of agentgate learns about a check.

Most checks derive from `ValueCheck` and implement `grade_value`. A check on something other than a value
in the output derives from `Check` and implements `grade`.
"""

from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, ClassVar, Literal, Protocol, cast

from pydantic import AfterValidator, Field

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.checks.context import (
    ABSENT,
    CheckContext,
    CheckResult,
    GradingServices,
    ModelRequirement,
    TurnReply,
    worst_result,
)
from agentgate.checks.text_folding import compose_accents, fold_text
from agentgate.errors import Place
from agentgate.reasoning import mentions_reasoning_tag
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.check import CheckSpec
from agentgate.records.environment import CaseEnvironment, WorkspaceCommand
from agentgate.records.failure import Failure, Problem
from agentgate.records.field_paths import FieldPath
from agentgate.records.reply import ToolCall
from agentgate.records.slow_work import announce_slow_work
from agentgate.records.spec import Name, Proportion, doc, dump_spec, spec

Threshold = Annotated[Proportion, Field(gt=0)]
"""The type of a setting that holds the lowest passing score."""


@record
class GoldenTarget:
    """A golden file, and the part of a trial that belongs in it."""

    file: str
    field: str
    turn: int | None
    state: str | None
    workspace_file: str | None


def _require_inside_workspace(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise ValueError("expected a path inside the workspace, such as out/receipt.txt")
    return str(path)


class CheckFiles(Protocol):
    """The project's files, as a check may read them. Names are relative to the config's folder."""

    @property
    def goldens_may_be_missing(self) -> bool: ...

    def exists(self, name: str) -> bool: ...

    def read_text(self, name: str, place: Place) -> str:
        """Return a file's text with Unix line ends. Raises `UsageError`, at `place`, if it is missing."""

    def read_yaml(self, name: str, place: Place) -> Json:
        """Return the value in a YAML or JSON file."""

    def digest_code(self, names: Iterable[str]) -> list[str]:
        """Return a digest for each of these names that is a source file of the project."""

    def digest_tree(self, name: str, place: Place) -> str:
        """Return a digest of a file, or of all that a folder holds. Raises `UsageError` if it is missing."""


@spec
class Check(CheckSpec):
    """The base class of all checks and contract assertions. Its fields are the options that users write."""

    key: ClassVar[str]
    """The config key that selects this check, as listed in the registry."""
    is_prohibition: ClassVar[bool] = False
    """It says only what the output must not be. In a conversation it applies to every reply."""
    is_usage_limit: ClassVar[bool] = False
    """It limits time, tokens or cost, and says nothing about the answer."""
    limits_latency: ClassVar[bool] = False
    """Its result depends on how long the call took."""
    runs_user_code: ClassVar[bool] = False
    """It runs a checker, which is also given the case's `expected`."""
    reads_only_tool_calls: ClassVar[bool] = False
    """It can be evaluated without an output. Such a check implements `grade_unfinished_calls`."""
    needs_whole_conversation: ClassVar[bool] = False
    """Unless it has a `turn`, it means nothing for a conversation that broke off."""

    # Grading.

    def apply(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float] | None
    ) -> Coroutine[None, None, CheckResult]:
        """Evaluate it as a case's check or, given `turn_scores`, as an assertion of a contract."""
        if turn_scores is None:
            return self.evaluate(context, services)
        return self.evaluate_in_contract(context, services, turn_scores)

    async def evaluate(
        self, context: CheckContext, services: GradingServices, *, every_reply: bool = False
    ) -> CheckResult:
        """Apply the check to a trial, honouring its `turn`. Raises `Unobservable`.

        Without a `turn`, tool checks and limits cover the whole conversation, prohibitions apply to every
        reply, and other checks look at the last reply. `every_reply` applies value checks to every reply.
        """
        context = context.at(self.turn)
        result = await self.grade(context, services)
        if self.turn:
            return context.tag_turn(result, context.last)
        return result

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        """Grade a context that is already narrowed to the check's `turn`."""
        raise NotImplementedError

    async def evaluate_in_contract(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
    ) -> CheckResult:
        """Apply the check as an assertion of a contract, which must hold for every reply."""
        return await self.evaluate(context, services, every_reply=True)

    def grade_unfinished_calls(self, calls: Sequence[ToolCall], *, has_gap: bool) -> CheckResult:
        """Grade the calls of a trial that broke off. Fail only for what no later call could have mended.

        With `has_gap` some calls may not have been seen, so fail only for what none of those could mend.
        """
        raise NotImplementedError

    # Loading and identity.

    def read_files(self, files: CheckFiles, place: Place) -> None:
        """Read the files that the check names, once, just after it is validated. Raises `UsageError`.

        Keep what was read in a field, with `set_loaded`. It then becomes part of the check's digest, so
        that editing the file counts as editing the check.
        """

    def set_loaded(self, field: str, value: Json) -> None:
        """Set a field from `read_files`. Nothing else has seen the check yet, so it may still change."""
        object.__setattr__(self, field, value)

    def to_policy_entry(self) -> Json:
        """Return what a run's policy stores about this assertion, by which the gate sees it weakened."""
        return {"type": self.key, "digest": check_digest(self)}

    # Traits that depend on the options.

    @property
    def requires_something(self) -> bool:
        """Whether it says what the agent must do, so that doing nothing does not satisfy it by default."""
        return not (self.is_prohibition or self.is_usage_limit)

    @property
    def constrains_only_form(self) -> bool:
        """Whether it is only about the output's form, which an error may have as well as an answer."""
        return False

    def nested_checks(self) -> Sequence["Check"]:
        """Return the checks directly inside this one."""
        return ()

    @property
    def model_requirement(self) -> ModelRequirement | None:
        """The model that this check itself needs, leaving aside its nested checks."""
        return None

    @property
    def python_function(self) -> tuple[str, tuple[str, ...]] | None:
        """The user's function that must be imported before the run, and the secrets that it may see."""
        return None

    @property
    def target_field(self) -> str | None:
        """The path of the field that it looks at, which is `output` for the whole output."""
        return None

    @property
    def target_state(self) -> str | None:
        """The path in the environment's end state that it looks at."""
        return None

    @property
    def target_file(self) -> str | None:
        """The file of the workspace that it looks at."""
        return None

    @property
    def workspace_command(self) -> WorkspaceCommand | None:
        """The command that must be run for it in the workspace."""
        return None

    @property
    def reads_environment(self) -> bool:
        """Whether it, or a check nested in it, looks at what the agent left behind."""
        if self.target_state or self.target_file or self.workspace_command:
            return True
        nested = self.nested_checks()
        return bool(nested) and any(check.reads_environment for check in nested)

    @property
    def required_pattern(self) -> str | None:
        """The regular expression that must be found."""
        return None

    @property
    def golden_target(self) -> GoldenTarget | None:
        """What `agentgate update-golden` writes for this check."""
        return None

    @property
    def needs_services(self) -> bool:
        """Whether it, or a check nested in it, asks a model or runs a checker."""
        if self.runs_user_code or self.model_requirement:
            return True
        nested = self.nested_checks()
        return bool(nested) and any(check.needs_services for check in nested)

    @property
    def has_missing_file(self) -> bool:
        """Whether it was loaded without a file that it needs, so that it cannot be evaluated yet."""
        return False

    @property
    def is_placeholder(self) -> bool:
        """Whether it accepts any answer on purpose, in a case that exists only to be measured."""
        return False

    @property
    def scores_turns_separately(self) -> bool:
        """Whether its sub-scores, and not its own score, are what count for the turns of a conversation."""
        return False

    def minimal_value(self) -> Json:
        """Return the least that `target_field` must hold to pass, or `ABSENT` if the options do not say."""
        return ABSENT

    def minimal_tool_calls(self) -> tuple[ToolCall, ...]:
        """Return the calls that a passing reply makes, as far as the options spell them out."""
        return ()

    def required_tools(self) -> set[str]:
        """Return the names of the tools that must be called."""
        return set()

    def banned_tools(self) -> set[str]:
        """Return the names of the tools that this assertion bans outright, whatever the arguments."""
        return set()


@spec
class FieldCheck(Check):
    """A check that can be aimed at one field of the output, at the environment's state or at a file."""

    field: Annotated[FieldPath, doc("A path such as output.action, a JSONPath or a JSON Pointer.")] = "output"
    matches: Annotated[Literal["all", "any"], doc("Which of a JSONPath's several values must hold.")] = "all"
    code_fence: Annotated[bool, doc("If the output has one code fence with JSON in it, check that.")] = False
    state: Annotated[FieldPath | None, doc("A path in the environment's end state, to check instead.")] = None
    file: Annotated[
        Annotated[Name, AfterValidator(_require_inside_workspace)] | None,
        doc("A file in the trial's workspace, to check instead."),
    ] = None

    @property
    def target_field(self) -> str | None:
        return None if self.state or self.file else self.field

    @property
    def target_state(self) -> str | None:
        return self.state

    @property
    def target_file(self) -> str | None:
        return self.file

    def apply(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float] | None
    ) -> Coroutine[None, None, CheckResult]:
        if self.state or self.file:
            return self._apply_to_environment(context, services)
        return Check.apply(self, context, services, turn_scores)

    async def _apply_to_environment(self, context: CheckContext, services: GradingServices) -> CheckResult:
        """Evaluate the check, and word its failure as one of the state or the file."""
        if self.file and context.last.read_file(self.file) is None:
            return CheckResult.failed(Failure(Problem.NO_FILE, self.file))
        result = await self.evaluate(context, services)
        if result.failure is None:
            return result
        subject = result.failure.subject
        if self.state and subject.startswith(self.field):
            subject = f"state.{self.state}{subject.removeprefix(self.field)}"
        elif subject.startswith(self.field):
            subject = f"{self.file} {subject.removeprefix('output').lstrip('.')}".strip()
        return replace(result, failure=replace(result.failure, subject=subject, turn=0))

    @property
    def reads_structure(self) -> bool:
        """Whether it is about the output's whole shape, and not about the answer that this may wrap."""
        return False

    def select_values(self, reply: TurnReply) -> list[Json]:
        """Return the values of a reply that the check is to grade. Raises `Unobservable`."""
        if self.state or self.file:
            return self._select_from_environment(reply)
        if reply.is_large:
            announce_slow_work()
        if reply.has_reasoning and mentions_reasoning_tag(canonical.to_json(dump_spec(self))):
            reply = replace(reply, keeps_reasoning=True)
        values = self._find_values(reply)
        if values and self.is_prohibition and self.matches == "all" and reply.has_reasoning:
            shown = self._find_values(replace(reply, hides_only_thinking=True))
            return [*values, *(value for value in shown if value not in values)]
        return values

    def _select_from_environment(self, reply: TurnReply) -> list[Json]:
        """The line break that ends a file counts only for a check that has a text which ends in one."""
        values = reply.find_aimed_values(self.field, self.state, self.file)
        if self.file and self.field == "output" and '\\n"' not in canonical.to_json(dump_spec(self)):
            return [text.removesuffix("\n").removesuffix("\r") for text in values]
        return values

    def _find_values(self, reply: TurnReply) -> list[Json]:
        if self.code_fence:
            reply = reply.open_code_fence()
        if self.reads_structure:
            return reply.values(self.field)
        return reply.answers(self.field, with_other_fields=self.is_prohibition and self.matches == "all")

    def combine_results(self, results: Sequence[CheckResult], reply: TurnReply) -> CheckResult:
        """Combine the results for each value that the path found in a reply."""
        if not results:
            # A prohibition fails too, because a field that is not there has not been seen to be clean.
            failure = reply.missing_field(self.field, "a value")
            if self.file:
                failure = replace(failure, actual=reply.read_file(self.file) or "")
            elif self.state:
                failure = replace(failure, actual=canonical.as_text(reply.require_end_state().state))
            return CheckResult.failed(failure)
        if self.matches == "any":
            return max(results, key=lambda result: result.score)
        return worst_result(results)


@spec
class ValueCheck(FieldCheck):
    """A check that is a pure function of one value. This class handles `field`, `matches` and `turn`."""

    def grade_value(self, actual: Json) -> CheckResult:
        """Grade the output, or one value of the chosen field."""
        raise NotImplementedError

    async def evaluate(
        self, context: CheckContext, services: GradingServices, *, every_reply: bool = False
    ) -> CheckResult:
        context = context.at(self.turn)
        if len(context.replies) > 1 and (every_reply or self.is_prohibition):
            return worst_result(
                context.tag_turn(self._grade_reply(reply), reply) for reply in context.replies
            )
        reply = context.last
        return context.tag_turn(self._grade_reply(reply), reply)

    def _grade_reply(self, reply: TurnReply) -> CheckResult:
        values = self.select_values(reply)
        if len(values) == 1:
            return self.grade_value(values[0])
        return self.combine_results([self.grade_value(value) for value in values], reply)


@spec
class TextCheck(ValueCheck):
    """A value check with options for how loosely text is compared."""

    ignore_case: bool = False
    ignore_whitespace: Annotated[bool, doc("Any run of white space counts as one space.")] = False
    trim: Annotated[bool, doc("White space at the two ends does not count.")] = False
    exact_characters: Annotated[
        bool, doc("Typographic quotes, dashes and spaces differ from plain ones.")
    ] = False

    @property
    def folds_typography(self) -> bool:
        return not self.exact_characters

    def normalize(self, text: str) -> str:
        """Return the form in which a text is compared, which texts that read the same have in common."""
        if self.ignore_case:
            text = text.casefold()
        text = fold_text(text) if self.folds_typography else compose_accents(text)
        if self.ignore_whitespace:
            return " ".join(text.split())
        if self.trim:
            return text.strip()
        return text


def case_checks(case: Case) -> Mapping[str, Check]:
    """Return a case's checks by their digests. `Case` is in a lower layer, and knows only their base type."""
    return cast("Mapping[str, Check]", case.checks)


def walk_check(check: CheckSpec) -> Iterator[Check]:
    """Yield a check and every check nested in it, at any depth."""
    assert isinstance(check, Check)
    yield check
    for nested in check.nested_checks():
        yield from walk_check(nested)


def add_environment_reads(environment: CaseEnvironment, checks: Iterable[Check]) -> CaseEnvironment:
    """Return the environment with the files and commands that these checks need too."""
    parts = [part for check in checks for part in walk_check(check)]
    files = (*environment.checked_files, *(part.target_file for part in parts if part.target_file))
    commands = (*environment.commands, *(it.workspace_command for it in parts if it.workspace_command))
    return replace(
        environment, checked_files=tuple(dict.fromkeys(files)), commands=tuple(dict.fromkeys(commands))
    )


def check_digest(check: CheckSpec) -> str:
    """Return the id under which a check is stored. It changes whenever what the check demands changes."""
    return canonical.digest(dump_spec(check))
