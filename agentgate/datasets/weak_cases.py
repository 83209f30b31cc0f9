"""Finds cases whose checks are too weak, by grading replies that no working agent would give.

The wrong replies are an empty one, an echo of the input, and the answers to other cases. A case's checks
are graded together, so a loose check beside a strict one is not reported. Nothing is called: a judge or a
user's checker is assumed to reject every such reply.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from agentgate.canonical import Json, as_text
from agentgate.checks.base import Check, case_checks
from agentgate.checks.context import (
    ABSENT,
    CheckContext,
    TurnReply,
    Unobservable,
)
from agentgate.checks.contracts import Contract, evaluate_contract
from agentgate.checks.offline import NoServices, run_without_loop
from agentgate.config.settings import Config, SuiteLimits
from agentgate.phrase import Phrase, say, truncate
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.contracts import FailureMode
from agentgate.records.field_paths import is_json_path, split_path
from agentgate.records.reply import Reply, ToolCall, Usage

MAX_PAIRS = 40_000
"""How many times in all a case is tried with another's answer. It allows every pair of up to 200 cases."""
MIN_NEIGHBOURS = 2
"""Each case is tried with at least this many other answers: those that sort next to its own."""

_EMPTY_REPLY = Reply("", ())
_NO_USAGE = Usage(latency_ms=0, input_tokens=0, output_tokens=0, cost_usd=0)
_LOOKS_AROUND = re.compile(r"(?<!\\)\$|\\[ZzB]|\(\?<?[=!]")
# Compiling a pattern costs more than all the rest, and one that starts with a literal can plainly fail.
_NEEDS_A_CHARACTER = re.compile(r"(?:\(\?[ims]+\))?(?:\^|\\b)?(?:\w|\\[$.dw])(?![*?{])[^|]*")


@record
class WeakCase:
    """A case, and the kind of wrong reply that passes it."""

    case: Case
    passed_by: Literal["empty", "echo", "other", "anything"]
    other: Case | None = None
    """For `other`, the case whose answer passes."""
    pattern: str = ""
    """For `anything`, the regex that every text matches, although the case's other checks can fail."""

    @property
    def problem(self) -> Phrase:
        if self.other:
            return say("the answer to {} would pass", self.other.id)
        if self.pattern:
            return say("any text would pass the regex {}", truncate(self.pattern, 60))
        if self.passed_by == "empty":
            return say("a reply that does nothing would pass")
        return say("an echo of the input would pass")

    @property
    def advice(self) -> str:
        return {
            "empty": "Add a check on what the reply must say or do.",
            "echo": "Check for something that is in the answer and not in the question.",
            "other": "Check for something that only this case's answer has.",
            "anything": "Look for a stray `|`, `*` or `?`.",
        }[self.passed_by]


def find_weak_cases(cases: Sequence[Case], config: Config | None = None) -> list[WeakCase]:
    """Return the cases that a wrong reply would pass, in order, each with the first such reply found.

    With `config`, a contract that would block the reply counts as a check.
    """
    blocking: list[Contract] = []
    suites_with_limits: set[str] = set()
    if config:
        blocking = [one for one in config.contracts if one.failure_mode is not FailureMode.SOFT_FAIL]
        suites_with_limits = {suite.name for suite in config.suites if suite.limits != SuiteLimits()}
    suites: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if not _is_only_measured(case, case.suite in suites_with_limits):
            suites[case.suite].append(case)
    found = {}
    for suite, members in suites.items():
        tester = _WrongReplyTester([contract for contract in blocking if contract.covers(suite)])
        for case, others in _pair_with_other_answers(members, max(MIN_NEIGHBOURS, MAX_PAIRS // len(cases))):
            if weakness := tester.find_weakness(case, others):
                found[case.key] = weakness
    return [found[case.key] for case in cases if case.key in found]


def build_minimal_reply(case: Case) -> Reply | None:
    """Return the least that a right last reply would say, as far as the case's checks spell it out.

    Returns None if no check names a text, a value or a call. A pattern or a judge names none.
    """
    values_by_field: dict[str, list[Json]] = {}
    calls: tuple[ToolCall, ...] | None = None
    for check in case_checks(case).values():
        if check.turn not in (None, -1, len(case.turns)):
            continue
        calls = check.minimal_tool_calls() or calls
        value = check.minimal_value()
        if value is not ABSENT and check.target_field:
            values_by_field.setdefault(check.target_field, []).append(value)
    if not values_by_field and not calls:
        return None
    output = _join_values(values_by_field.pop("output", [""]))
    if values_by_field:
        output = _build_document(values_by_field, output)
    return Reply(output, calls)


def _join_values(values: list[Json]) -> Json:
    if len(values) == 1:
        return values[0]
    return " ".join(map(as_text, values))


def _build_document(values_by_field: Mapping[str, list[Json]], output: Json) -> Json:
    """Return a JSON object that holds the output and has each field's values at that field's path."""
    document: dict[str, Json] = {}
    if isinstance(output, dict):
        document.update(output)
    elif output:
        document["text"] = output
    for path, values in values_by_field.items():
        if is_json_path(path):
            continue
        *parents, last = split_path(path.removeprefix("output."))
        holder = document
        for key in parents:
            inner = holder.get(key)
            # The object is copied, because it may belong to a check.
            holder[key] = dict(inner) if isinstance(inner, dict) else {}
            holder = holder[key]
        holder[last] = _join_values(values)
    return document


def _is_only_measured(case: Case, suite_has_limits: bool) -> bool:
    """Return whether a case exists for its time, tokens or cost, so that its answer does not matter."""
    return bool(case.checks) and all(
        check.is_usage_limit or (suite_has_limits and check.is_placeholder)
        for check in case_checks(case).values()
    )


def _pair_with_other_answers(
    cases: Sequence[Case], limit: int
) -> Iterator[tuple[Case, Iterable[tuple[Case, Reply]]]]:
    """Yield each case with up to `limit` answers that are not its own, those that start alike first."""
    answers: dict[str, tuple[Case, Reply]] = {}
    own_keys = []
    for case in cases:
        answer = build_minimal_reply(case)
        key = ""
        if answer:
            key = _make_sort_key(answer)
            answers.setdefault(key, (case, answer))
        own_keys.append(key)
    order = sorted(answers)
    positions = {key: position for position, key in enumerate(order)}
    for index, (case, own_key) in enumerate(zip(cases, own_keys, strict=True)):
        start = positions.get(own_key, index)
        nearest = (order[(start + 1 + step) % len(order)] for step in range(min(limit, len(order))))
        yield case, (answers[key] for key in nearest if key != own_key)


def _make_sort_key(answer: Reply) -> str:
    calls = [as_text([call.name, call.args]) for call in answer.tool_calls or ()]
    return "\0".join([as_text(answer.output).strip().casefold(), *calls])


class _WrongReplyTester:
    """Tries wrong replies on the cases of one suite."""

    def __init__(self, contracts: Sequence[Contract]) -> None:
        self._contracts = contracts
        self._services = NoServices()
        self._unobservable: set[str] = set()
        """Checks on a field that cannot be graded here. A runaway pattern thus costs its time limit once."""

    def find_weakness(self, case: Case, others: Iterable[tuple[Case, Reply]]) -> WeakCase | None:
        turns = len(case.turns)
        if self._passes(case, [_EMPTY_REPLY] * turns):
            return WeakCase(case, "empty")
        if self._passes(case, [Reply(turn, ()) for turn in case.turns]):
            return WeakCase(case, "echo")
        if not case.checks:
            return None
        for other, answer in others:
            if self._passes(case, [answer] * turns) and not _expect_same_answer(case, other, answer):
                return WeakCase(case, "other", other)
        for digest, check in case_checks(case).items():
            pattern = check.required_pattern
            if not pattern or _NEEDS_A_CHARACTER.fullmatch(pattern) or _LOOKS_AROUND.search(pattern):
                continue
            # A pattern that matches the empty text, and looks at nothing around it, matches every text.
            if self._holds(digest, check, _build_context(case, [_EMPTY_REPLY] * turns)):
                return WeakCase(case, "anything", pattern=pattern)
        return None

    def _passes(self, case: Case, replies: Sequence[Reply]) -> bool:
        context = _build_context(case, replies)
        # Patterns are tried last, because they are slow to compile.
        checks = sorted(case_checks(case).items(), key=lambda item: bool(item[1].required_pattern))
        for digest, check in checks:
            if not self._holds(digest, check, context):
                return False
        for contract in self._contracts:
            result = run_without_loop(evaluate_contract(contract, context, self._services, {}))
            if not all(assertion.held for assertion in result.observations):
                return False
        return True

    def _holds(self, digest: str, check: Check, context: CheckContext) -> bool:
        if digest in self._unobservable:
            return False
        try:
            return run_without_loop(check.evaluate(context, self._services)).failure is None
        except Unobservable:
            if check.target_field:
                self._unobservable.add(digest)
            return False


def _expect_same_answer(case: Case, other: Case, answer: Reply) -> bool:
    """Return whether two cases plainly want the same answer, one of them in more detail."""
    if case.turns == other.turns or case.checks.keys() <= other.checks.keys():
        return True
    own = build_minimal_reply(case)
    if own and own.tool_calls:
        return [call.name for call in own.tool_calls] == [call.name for call in answer.tool_calls or ()]
    text = as_text(answer.output).strip().casefold()
    patterns = filter(None, (check.required_pattern for check in case_checks(case).values()))
    return any(text in pattern.replace("\\", "").casefold() for pattern in patterns)


def _build_context(case: Case, replies: Sequence[Reply]) -> CheckContext:
    return CheckContext(case, [TurnReply(reply, _NO_USAGE, turn) for turn, reply in enumerate(replies, 1)])
