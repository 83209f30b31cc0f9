"""The `tools` check: which tools the agent must or must not call, how often, and in what order."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.checks.base import Check
from agentgate.checks.call_matching import ExpectedCall, format_call_names, match_calls
from agentgate.checks.context import CheckContext, CheckResult, GradingServices, Unobservable
from agentgate.checks.text_folding import fold_value
from agentgate.phrase import pluralize
from agentgate.records.failure import Failure, Problem, ToolScope
from agentgate.records.reply import ToolCall, format_tool_call
from agentgate.records.spec import Count, Name, Names, as_list, doc, spec

_ALL_ATTEMPTS = ToolScope(include_errors=True)
_COUNT_ERRORS = "If the tool is meant to answer with an error here, add `include_errors: true` to the check."


@spec
class CallCount:
    """How often a tool must be called."""

    at_least: Count = 0
    at_most: Count | None = None
    exactly: Count | None = None

    def __post_init__(self) -> None:
        least, most = self.range
        if self.exactly is not None and (self.at_least or self.at_most is not None):
            raise ValueError("give `exactly`, or `at_least` and `at_most`")
        if most is None and not least:
            raise ValueError("any number of calls would do, so this could never fail")
        if most is not None and least > most:
            raise ValueError("`at_least` is above `at_most`")

    @property
    def range(self) -> tuple[int, int | None]:
        if self.exactly is None:
            return self.at_least, self.at_most
        return self.exactly, self.exactly


def _expand_bare_name(call: Json) -> Json:
    if isinstance(call, str):
        return {"name": call}
    return call


def _expand_bare_count(count: Json) -> Json:
    if isinstance(count, dict):
        return count
    return {"exactly": count}


def _wrap_single_pair(value: Json) -> Json:
    if isinstance(value, list) and value and isinstance(value[0], str):
        return [value]
    return value


_Call = Annotated[ExpectedCall, BeforeValidator(_expand_bare_name, json_schema_input_type=ExpectedCall | str)]
_Calls = Annotated[tuple[_Call, ...], BeforeValidator(as_list, json_schema_input_type=list[_Call] | _Call)]
_Count = Annotated[CallCount, BeforeValidator(_expand_bare_count, json_schema_input_type=CallCount | int)]


@spec
class ToolRules:
    """Rules for the agent's tool calls. All that are given must hold."""

    calls: Annotated[
        Annotated[tuple[_Call, ...], Field(max_length=limits.MAX_EXPECTED_CALLS)] | None,
        doc("The calls to expect, each paired with a call of its own. An empty list expects no call."),
    ] = None
    order: Annotated[
        Literal["exact", "subsequence", "any"],
        doc("exact: these calls in this order and no others. subsequence: in this order. any: in any order."),
    ] = "subsequence"
    match: Annotated[
        Literal["subset", "exact"],
        doc("subset: other arguments are ignored, at every depth. exact: they fail."),
    ] = "subset"
    only: Annotated[Names, doc("`calls` and `no_duplicates` look at these tools alone.")] = ()
    include_errors: Annotated[bool, doc("Also count the calls that ended in an error.")] = False
    counts: Annotated[dict[str, _Count], doc("For each tool a number, or at_least and at_most.")] = (
        dataclasses.field(default_factory=dict)
    )
    never: Annotated[_Calls, doc("Calls that must not even be tried.")] = ()
    every: Annotated[_Calls, doc("Arguments that every call to these tools must have.")] = ()
    before: Annotated[
        tuple[tuple[Name, Name], ...],
        BeforeValidator(_wrap_single_pair, json_schema_input_type=list[tuple[str, str]] | tuple[str, str]),
        doc("Pairs [A, B]: no call to B comes without a call to A before it."),
    ] = ()
    no_duplicates: Annotated[bool, doc("No call is repeated with the same arguments.")] = False

    def __post_init__(self) -> None:
        has_other_rule = self.counts or self.never or self.every or self.before or self.no_duplicates
        if self.calls is None and not has_other_rule:
            raise ValueError("give `calls`, `counts`, `never`, `every`, `before` or `no_duplicates`")
        if self.calls and self.order != "exact" and not self.expected():
            raise ValueError("`only` leaves out every call in `calls`, so this check could never fail")
        if any(first == then for first, then in self.before):
            raise ValueError("a pair under `before` names one tool twice")
        if any(not call.args for call in self.every):
            raise ValueError("a call under `every` needs `args`, or it could never fail")

    def expected(self) -> list[ExpectedCall]:
        """Return the entries of `calls` that `only` does not leave out."""
        return [call for call in self.calls or () if not self.only or call.name in self.only]


@spec
class ToolsCheck(Check):
    """The agent's tool calls must follow rules."""

    key = "tools"
    reads_only_tool_calls = True
    tools: Annotated[ToolRules, doc("What the agent's tool calls must be.")]

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        calls = context.known_calls()
        failure = check_tools(self.tools, calls, has_gap=bool(context.gap))
        if failure:
            explained = _point_to_failed_call(failure, self.tools, calls)
            if not check_tools(replace(self.tools, include_errors=True), calls, has_gap=bool(context.gap)):
                explained = replace(explained, remark=_COUNT_ERRORS)
            return CheckResult.failed(explained, failure.actual)
        if context.gap:
            raise Unobservable(context.gap)
        _require_arguments(self.tools, calls)
        return CheckResult.passed([call.name for call in calls])

    def grade_unfinished_calls(self, calls: Sequence[ToolCall], *, has_gap: bool) -> CheckResult:
        failure = check_tools(self.tools, calls, unfinished=True, has_gap=has_gap)
        if failure:
            return CheckResult.failed(failure, failure.actual)
        return CheckResult.passed()

    def minimal_tool_calls(self) -> tuple[ToolCall, ...]:
        return tuple(ToolCall(call.name, call.args or {}) for call in self.tools.calls or ())

    @property
    def requires_something(self) -> bool:
        return bool(self.required_tools())

    def required_tools(self) -> set[str]:
        counted = {name for name, count in self.tools.counts.items() if count.range[0]}
        return counted | {call.name for call in self.tools.expected()}


def check_tools(
    rules: ToolRules, attempts: Sequence[ToolCall], *, unfinished: bool = False, has_gap: bool = False
) -> Failure | None:
    """Return the first way in which the calls, including those that did not work, break the rules.

    With `unfinished`, the trial broke off, so only what no later call could have mended counts. With
    `has_gap`, calls may be missing anywhere in the list, so `before` cannot be broken either.
    """
    unfinished = unfinished or has_gap
    for failure in _find_forbidden_calls(rules, attempts):
        return replace(failure, scope=_ALL_ATTEMPTS)
    all_tools = ToolScope(include_errors=rules.include_errors)
    for failure in _find_wrong_counts(rules, all_tools.select(attempts), unfinished):
        return replace(failure, scope=all_tools)
    if not has_gap:
        for failure in _find_early_calls(rules, attempts):
            return replace(failure, scope=_ALL_ATTEMPTS)
    scope = ToolScope(rules.only, rules.include_errors)
    calls = scope.select(attempts)
    if rules.calls == ():
        # A model that was to use no tool and asked for one has gone wrong, whatever became of the call.
        asked = [call for call in attempts if (call.batch or call.seen == "hosted") and scope.covers(call)]
        if asked and not calls:
            calls = asked
            scope = ToolScope(rules.only, include_errors=True)
    for failure in _find_sequence_failures(rules, calls, unfinished):
        return replace(failure, scope=scope)
    return None


def _require_arguments(rules: ToolRules, calls: Sequence[ToolCall]) -> None:
    """Raise `Unobservable` if a rule is about the arguments of a call, and those are not known."""
    for call in calls:
        if call.args is not None:
            continue
        wanted = [*rules.never, *rules.every, *(_inherit_match_mode(it, rules) for it in rules.expected())]
        may_repeat = (
            rules.no_duplicates
            and ToolScope(rules.only).covers(call)
            and sum(it.name == call.name for it in calls) > 1
        )
        if may_repeat or any(it.may_name(call) and it.reads_arguments for it in wanted):
            raise Unobservable(
                f"the arguments of a call to `{call.name}` are not known; report them under `args`,"
                " as {} if it has none"
            )


def _point_to_failed_call(failure: Failure, rules: ToolRules, attempts: Sequence[ToolCall]) -> Failure:
    """Where a call is missing because it did not work, say why it did not, and have the report show it."""
    failed = [call for call in attempts if call.name == failure.subject and call.problem]
    if failed and failure.problem is Problem.CALL_COUNT:
        return replace(failure, scope=_ALL_ATTEMPTS)
    for call in failed if failure.problem is Problem.MISSING_CALL else ():
        if any(wanted.accepts(call) for wanted in rules.expected()):
            scope = ToolScope(rules.only, include_errors=True)
            return replace(failure, problem=Problem.FAILED_CALL, actual=call.problem, scope=scope)
    return failure


def _inherit_match_mode(wanted: ExpectedCall, rules: ToolRules) -> ExpectedCall:
    if rules.match == "exact" and not wanted.match:
        return replace(wanted, match="exact")
    return wanted


def _find_forbidden_calls(rules: ToolRules, attempts: Sequence[ToolCall]) -> Iterator[Failure]:
    """Apply `never` and `every`. A call that ended in an error counts, because the agent tried it."""
    for call in attempts:
        if any(forbidden.forbids(call) for forbidden in rules.never):
            yield Failure(Problem.FORBIDDEN_CALL, call.name, actual=format_tool_call(call))
        for wanted in rules.every:
            if wanted.may_name(call):
                yield from _inherit_match_mode(wanted, rules).compare_arguments(call)


def _find_wrong_counts(rules: ToolRules, calls: Sequence[ToolCall], unfinished: bool) -> Iterator[Failure]:
    for name, count in rules.counts.items():
        least, most = count.range
        made = sum(call.name == name for call in calls)
        if most is not None and made > most:
            expected = f"at most {most}"
        elif made < least and not unfinished:
            expected = f"at least {least}"
        else:
            continue
        if least == most:
            expected = str(least)
        yield Failure(Problem.CALL_COUNT, name, expected, pluralize(made, "time"))


def _find_early_calls(rules: ToolRules, attempts: Sequence[ToolCall]) -> Iterator[Failure]:
    """Apply `before`. Trying the second call breaks the rule, and only a first call that worked keeps it."""
    if not rules.before:
        return
    done: list[ToolCall] = []
    for call in attempts:
        for first, then in rules.before:
            if call.name == then and not any(it.name == first and _precedes(it, call) for it in done):
                yield Failure(Problem.CALL_TOO_EARLY, then, first, format_call_names(attempts))
        if not call.was_only_asked_for and (rules.include_errors or not call.error):
            done.append(call)


def _precedes(earlier: ToolCall, later: ToolCall) -> bool:
    """Return whether the model could have known the earlier call's result when it asked for the later."""
    return not earlier.batch or not later.batch or earlier.batch < later.batch


def _find_sequence_failures(
    rules: ToolRules, calls: Sequence[ToolCall], unfinished: bool
) -> Iterator[Failure]:
    """Apply `no_duplicates` and `calls`."""
    if rules.no_duplicates:
        yield from _find_duplicates(calls)
    if rules.calls is None:
        return
    expected = [_inherit_match_mode(wanted, rules) for wanted in rules.expected()]
    if unfinished and rules.calls:
        for call in calls if rules.order == "exact" else ():
            if not any(wanted.accepts(call) for wanted in expected):
                yield Failure(
                    Problem.EXTRA_CALL, call.name, format_call_names(expected), format_tool_call(call)
                )
        return
    # An empty list expects no call at all, whatever `order` says.
    failure = match_calls(expected, calls, rules.order if rules.calls else "exact")
    if failure:
        yield failure


def _find_duplicates(calls: Sequence[ToolCall]) -> Iterator[Failure]:
    calls = [call for call in calls if call.args is not None]
    digests = [canonical.digest([call.name, fold_value(call.args)]) for call in calls]
    times = Counter(digests)
    for call, digest in zip(calls, digests, strict=True):
        if times[digest] > 1:
            actual = f"{format_tool_call(call)} {pluralize(times[digest], 'time')}"
            yield Failure(Problem.REPEATED_CALL, call.name, "1 time", actual)
