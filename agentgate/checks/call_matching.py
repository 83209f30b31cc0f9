"""Matches expected tool calls with actual ones, and explains the mismatch if there is no full match."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, AliasChoices, Field

from agentgate import canonical
from agentgate.canonical import Json, json_equal
from agentgate.checks.forbidden_arguments import may_match
from agentgate.checks.matching import find_differences, validate_matchers
from agentgate.phrase import pluralize
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import NamedCall, ToolCall, format_tool_call
from agentgate.records.spec import JsonValue, Name, doc, spec


def validate_arguments(value: Json) -> Json:
    """Return the arguments that a call is to have, as a mapping or None. Raises `ValueError`."""
    if isinstance(value, str):
        try:
            value = canonical.parse(value)
        except ValueError:
            raise ValueError("arguments given as text must be valid JSON") from None
    if value is not None and not isinstance(value, dict):
        raise ValueError("arguments must be a mapping, such as {amount: 25}")
    validate_matchers(value)
    return value


@spec
class ExpectedCall:
    """A tool call to look for, by its name and optionally its arguments."""

    name: Name
    args: Annotated[
        JsonValue,
        AfterValidator(validate_arguments),
        Field(validation_alias=AliasChoices("args", "arguments")),
        doc("Arguments that the call must have: values, or matchers such as {$regex: ...}."),
    ] = None
    match: Annotated[Literal["subset", "exact"] | None, doc("For this call, in place of the check's.")] = None

    @property
    def reads_arguments(self) -> bool:
        return self.args is not None and (bool(self.args) or self.match == "exact")

    def compare_arguments(self, call: ToolCall) -> list[Failure]:
        """Return a failure for each argument of `call` that is known not to be as expected."""
        return list(self._find_differences(call))

    def _find_differences(self, call: ToolCall) -> Iterable[Failure]:
        if not self.reads_arguments or call.args is None:
            return ()
        return find_differences(self.args, call.args, call.name, subset=self.match != "exact", matchers=True)

    def may_name(self, call: ToolCall) -> bool:
        """Return whether a call is to this tool, perhaps under the namespace in which a model sees tools."""
        return call.name in (self.name, f"functions.{self.name}", f"default_api.{self.name}")

    def forbids(self, call: ToolCall) -> bool:
        """Return whether a call breaks this rule under `never`, whatever the types of its arguments."""
        if not self.may_name(call) or not self.reads_arguments:
            return self.may_name(call)
        if isinstance(call.args, list) and not all(isinstance(item, dict) for item in call.args):
            # Any of the arguments given by position may be the forbidden one.
            return True
        # A tool that takes `**kwargs` is given its arguments one level down.
        nested = call.args.get("kwargs") if isinstance(call.args, dict) else None
        candidates = [call.args, nested] if isinstance(nested, dict) else [call.args]
        return any(may_match(self.args, args, subset=self.match != "exact") for args in candidates)

    def accepts(self, call: ToolCall) -> bool:
        return self.name == call.name and not any(self._find_differences(call))


def match_calls(expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], order: str) -> Failure | None:
    """Pair each expected call with a different actual call, and return a failure if that cannot be done.

    `order` is the `tools` check's option: `exact`, `subsequence` or `any`.
    """
    candidates = [[index for index, call in enumerate(calls) if wanted.accepts(call)] for wanted in expected]
    pairs = _find_maximum_matching(candidates)
    unpaired_calls = [call for index, call in enumerate(calls) if index not in pairs]
    if len(pairs) < len(expected):
        paired = set(pairs.values())
        missing = next(wanted for index, wanted in enumerate(expected) if index not in paired)
        return _explain_missing_call(missing, unpaired_calls, calls)
    if order == "exact" and unpaired_calls:
        return _explain_extra_call(unpaired_calls[0], expected, calls)
    if order == "any" or _can_keep_order(candidates):
        return None
    if [wanted.name for wanted in expected] == [call.name for call in calls]:
        # The names alone would look the same, so the arguments are shown.
        expected_text = ", ".join(map(format_tool_call, expected))
        return Failure(Problem.CALL_ORDER, "", expected_text, ", ".join(map(format_tool_call, calls)))
    return Failure(Problem.CALL_ORDER, "", format_call_names(expected), format_call_names(calls))


def format_call_names(calls: Sequence[NamedCall]) -> str:
    return ", ".join(call.name for call in calls) or "none"


def _find_maximum_matching(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return a maximum bipartite matching, from the index of an actual call to that of an expected call.

    Taking the first fit is not enough, because a loose expectation may use up the only call that a
    stricter one accepts. So earlier pairs are moved aside along augmenting paths (Kuhn's algorithm).
    """
    pairs: dict[int, int] = {}

    def assign(wanted: int, tried: set[int]) -> bool:
        for call in sorted(candidates[wanted], key=pairs.__contains__):
            if call not in tried:
                tried.add(call)
                if call not in pairs or assign(pairs[call], tried):
                    pairs[call] = wanted
                    return True
        return False

    for wanted in range(len(candidates)):
        assign(wanted, set())
    return pairs


def _can_keep_order(candidates: Sequence[Sequence[int]]) -> bool:
    """Return whether some pairing keeps the expected order. Here the earliest fit is always the best."""
    position = -1
    for indexes in candidates:
        for index in indexes:
            if index > position:
                position = index
                break
        else:
            return False
    return True


def _explain_missing_call(
    missing: ExpectedCall, unpaired_calls: Sequence[ToolCall], calls: Sequence[ToolCall]
) -> Failure:
    """Report the closest near miss if there is one, since a wrong argument says more than "missing"."""
    near_misses = [missing.compare_arguments(call) for call in unpaired_calls if call.name == missing.name]
    if near_misses:
        return min(near_misses, key=len)[0]
    return Failure(Problem.MISSING_CALL, missing.name, format_tool_call(missing), format_call_names(calls))


def _explain_extra_call(
    extra: ToolCall, expected: Sequence[ExpectedCall], calls: Sequence[ToolCall]
) -> Failure:
    copies = sum(call.name == extra.name and json_equal(call.args, extra.args) for call in calls)
    allowed = sum(wanted.accepts(extra) for wanted in expected)
    if copies > allowed > 0:
        actual = f"{format_tool_call(extra)} {pluralize(copies, 'time')}"
        return Failure(Problem.REPEATED_CALL, extra.name, pluralize(allowed, "time"), actual)
    return Failure(Problem.EXTRA_CALL, extra.name, format_call_names(expected), format_tool_call(extra))
