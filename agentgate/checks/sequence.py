"""Pairing expected calls with actual ones, and saying what is wrong when that cannot be done."""

from collections.abc import Sequence

from agentgate.canonical import json_equal
from agentgate.checks.values import differences
from agentgate.phrase import pluralize
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import ToolCall, format_tool_call
from agentgate.records.tools import ExpectedCall


def argument_differences(wanted: ExpectedCall, call: ToolCall) -> list[Failure]:
    exact = wanted.match == "exact"
    if wanted.args is None or not (wanted.args or exact):
        return []
    return list(differences(wanted.args, call.args, call.name, subset=not exact, matchers=True))


def fits(wanted: ExpectedCall, call: ToolCall) -> bool:
    return wanted.name == call.name and not argument_differences(wanted, call)


def check_sequence(expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], order: str) -> Failure | None:
    candidates = [[index for index, call in enumerate(calls) if fits(wanted, call)] for wanted in expected]
    paired = _pair(candidates)
    spare = [call for index, call in enumerate(calls) if index not in paired]
    if len(paired) < len(expected):
        found = set(paired.values())
        return _unmatched(
            [wanted for index, wanted in enumerate(expected) if index not in found], spare, calls
        )
    if order == "exact" and spare:
        return _extra(spare[0], expected, calls)
    if order == "any" or _in_order(candidates):
        return None
    if [wanted.name for wanted in expected] == [call.name for call in calls]:
        return Failure(
            Problem.CALL_ORDER,
            "",
            ", ".join(map(format_tool_call, expected)),
            ", ".join(map(format_tool_call, calls)),
        )
    return Failure(Problem.CALL_ORDER, "", names_of(expected), names_of(calls))


def _pair(fitting: Sequence[Sequence[int]]) -> dict[int, int]:
    """The largest one-to-one pairing, as actual call -> expected call.

    Taking the first fit is not enough: a loose expectation may use up the one call that a
    stricter one needs, so earlier pairs are moved aside along augmenting paths.
    """
    paired: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for call in sorted(fitting[wanted], key=paired.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in paired or place(paired[call], tried):
                    paired[call] = wanted
                    return True
        return False

    for wanted in range(len(fitting)):
        place(wanted, set())
    return paired


def _in_order(fitting: Sequence[Sequence[int]]) -> bool:
    """Whether the pairing can keep the order. Here the earliest fit is always the best one."""
    position: int | None = -1
    for candidates in fitting:
        position = next((call for call in candidates if position is not None and call > position), None)
    return position is not None


def _unmatched(
    missing: Sequence[ExpectedCall], spare: Sequence[ToolCall], calls: Sequence[ToolCall]
) -> Failure:
    """The closest near miss of the first missing call, since a wrong argument says more than "missing"."""
    wanted = missing[0]
    near = [argument_differences(wanted, call) for call in spare if call.name == wanted.name]
    if near:
        return min(near, key=len)[0]
    return Failure(Problem.MISSING_CALL, wanted.name, format_tool_call(wanted), names_of(calls))


def _extra(extra: ToolCall, expected: Sequence[ExpectedCall], calls: Sequence[ToolCall]) -> Failure:
    copies = sum(call.name == extra.name and json_equal(call.args, extra.args) for call in calls)
    allowed = sum(fits(wanted, extra) for wanted in expected)
    if copies > allowed > 0:
        actual = f"{format_tool_call(extra)} {pluralize(copies, 'time')}"
        return Failure(Problem.REPEATED_CALL, extra.name, pluralize(allowed, "time"), actual)
    return Failure(Problem.EXTRA_CALL, extra.name, names_of(expected), format_tool_call(extra))


def names_of(calls: Sequence[ToolCall | ExpectedCall]) -> str:
    return ", ".join(call.name for call in calls) or "none"
