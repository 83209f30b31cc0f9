"""The `tools` check."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentgate.canonical import digest
from agentgate.checks.sequence import argument_differences, check_sequence, fits, names_of
from agentgate.phrase import pluralize
from agentgate.records.failure import Failure, Problem, ToolScope
from agentgate.records.reply import ToolCall, format_tool_call
from agentgate.records.tools import ExpectedCall, ToolRules

_ATTEMPTS = ToolScope(include_errors=True)


def check_tools(
    rules: ToolRules, reported: Sequence[ToolCall], *, unfinished: bool = False
) -> Failure | None:
    """With `unfinished`, only what no later call could have mended counts."""
    for failure in _forbidden(rules, reported):
        return replace(failure, scope=_ATTEMPTS)
    every_tool = ToolScope(include_errors=rules.include_errors)
    for failure in _miscounted(rules, every_tool.select(reported), unfinished):
        return replace(failure, scope=every_tool)
    for failure in _too_early(rules, reported):
        return replace(failure, scope=_ATTEMPTS)
    scope = ToolScope(rules.only, rules.include_errors)
    calls = scope.select(reported)
    found = _duplicate(calls) if rules.no_duplicates else None
    if found is None and rules.calls is not None and not (unfinished and rules.calls):
        expected = [_matching(wanted, rules) for wanted in rules.expected()]
        found = check_sequence(expected, calls, rules.order if rules.calls else "exact")
    return replace(found, scope=scope) if found else None


def _matching(wanted: ExpectedCall, rules: ToolRules) -> ExpectedCall:
    return replace(wanted, match="exact") if rules.match == "exact" and not wanted.match else wanted


def _forbidden(rules: ToolRules, attempts: Sequence[ToolCall]) -> Iterator[Failure]:
    """A call that ended in an error counts here: the agent tried."""
    for call in attempts:
        if any(fits(never, call) for never in rules.never):
            yield Failure(Problem.FORBIDDEN_CALL, call.name, actual=format_tool_call(call))
        for wanted in rules.every:
            if wanted.name == call.name:
                yield from argument_differences(_matching(wanted, rules), call)


def _miscounted(rules: ToolRules, calls: Sequence[ToolCall], unfinished: bool) -> Iterator[Failure]:
    for name, bounds in rules.counts.items():
        made, (least, most) = sum(call.name == name for call in calls), bounds.range
        if (most is not None and made > most) or (made < least and not unfinished):
            limit = f"at least {least}" if made < least else f"at most {most}"
            yield Failure(
                Problem.CALL_COUNT, name, str(least) if least == most else limit, pluralize(made, "time")
            )


def _too_early(rules: ToolRules, attempts: Sequence[ToolCall]) -> Iterator[Failure]:
    """Trying the second call is enough to break the rule, and only a first call that worked keeps it."""
    done: set[str] = set()
    for call in attempts if rules.before else ():
        for first, then in rules.before:
            if call.name == then and first not in done:
                yield Failure(Problem.CALL_TOO_EARLY, then, first, names_of(attempts))
        if rules.include_errors or not call.error:
            done.add(call.name)


def _duplicate(calls: Sequence[ToolCall]) -> Failure | None:
    keys = [digest([call.name, call.args]) for call in calls]
    times = Counter(keys)
    for call, key in zip(calls, keys, strict=True):
        if times[key] > 1:
            actual = f"{format_tool_call(call)} {pluralize(times[key], 'time')}"
            return Failure(Problem.REPEATED_CALL, call.name, "1 time", actual)
    return None
