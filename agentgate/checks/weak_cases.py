"""Finding checks that cannot fail, by grading replies that no working agent would give.

A case is judged by all its checks together, so a guard beside a real check is no finding. Nothing is
called: a judge or a checker of the user's is taken to refuse every such reply.
"""

import re
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar, cast

from agentgate.canonical import as_text
from agentgate.checks.answers import answer_of
from agentgate.checks.base import CheckContext, CheckResult, TurnReply, Unobservable
from agentgate.checks.contracts import evaluate_contract
from agentgate.checks.evaluate import evaluate
from agentgate.config.settings import Config, SuiteLimits
from agentgate.phrase import Phrase, say, truncate
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.checks import Check, MaxCost, MaxLatency, MaxTokens, OnField, Regex
from agentgate.records.contracts import Contract, FailureMode
from agentgate.records.reply import Reply, Usage

PAIRS = 40_000
"""How many times in all one case is shown another's answer: every pair of up to 200 cases."""
NEIGHBOURS = 2
"""Each case is shown at least this many answers: those that sort next to its own."""

_T = TypeVar("_T")
_EMPTY = Reply("", ())
_FREE = Usage(latency_ms=0, input_tokens=0, output_tokens=0, cost_usd=0)
_LIMITS = (MaxLatency, MaxTokens, MaxCost)
_ANY_ANSWER = Regex(regex="^")
_LOOKS_AROUND = re.compile(r"(?<!\\)\$|\\[ZzB]|\(\?<?[=!]")
# Compiling a pattern costs more than all the rest, and one that starts with a literal can fail.
_NEEDS_A_CHARACTER = re.compile(r"(?:\(\?[ims]+\))?(?:\^|\\b)?(?:\w|\\[$.dw])(?![*?{])[^|]*")


@record
class WeakCase:
    case: Case
    passed_by: Literal["empty", "echo", "other", "anything"]
    other: Case | None = None
    """With `other`: the case whose answer passes."""
    pattern: str = ""
    """With `anything`: the regex that every text matches, among checks that can fail."""

    @property
    def problem(self) -> Phrase:
        if self.other:
            return say("the answer to {} would pass", self.other.id)
        if self.pattern:
            return say("any text would pass the regex {}", truncate(self.pattern, 60))
        return say(f"{'an empty reply' if self.passed_by == 'empty' else 'an echo of the input'} would pass")

    @property
    def advice(self) -> str:
        return {
            "empty": "Add a check on what the reply must say or do.",
            "echo": "Check for something that is in the answer and not in the question.",
            "other": "Check for something that only this case's answer has.",
            "anything": "Look for a stray `|`, `*` or `?`.",
        }[self.passed_by]


def find_weak_cases(cases: Sequence[Case], config: Config | None = None) -> list[WeakCase]:
    """The cases that a wrong reply would pass, in their order, each with the first such reply found.

    With `config`, a contract that would block the reply counts as a check.
    """
    contracts = config.contracts if config else ()
    measured = {suite.name for suite in config.suites if suite.limits != SuiteLimits()} if config else set()
    suites: dict[str, list[Case]] = defaultdict(list)
    for case in cases:
        if not _only_measured(case, case.suite in measured):
            suites[case.suite].append(case)
    found = {}
    for suite, members in suites.items():
        blocking = [c for c in contracts if c.covers(suite) and c.failure_mode is not FailureMode.SOFT_FAIL]
        prober = _Prober(blocking)
        for case, others in _with_others(members, max(NEIGHBOURS, PAIRS // len(cases))):
            if weakness := prober.weakness(case, others):
                found[case.key] = weakness
    return [found[case.key] for case in cases if case.key in found]


def _only_measured(case: Case, by_its_suite: bool) -> bool:
    """A case that is there for its time, tokens or cost is not about the answer."""
    return bool(case.checks) and all(
        isinstance(check, _LIMITS) or (by_its_suite and check == _ANY_ANSWER)
        for check in case.checks.values()
    )


def _with_others(cases: Sequence[Case], most: int) -> Iterator[tuple[Case, Iterable[tuple[Case, Reply]]]]:
    """Each case with up to `most` answers that are not its own. Answers that start alike come first."""
    owners: dict[str, tuple[Case, Reply]] = {}
    names = []
    for case in cases:
        answer = answer_of(case)
        names.append(_name(answer) if answer else "")
        if answer:
            owners.setdefault(names[-1], (case, answer))
    order = sorted(owners)
    positions = {name: position for position, name in enumerate(order)}
    for number, (case, own) in enumerate(zip(cases, names, strict=True)):
        start = positions.get(own, number)
        near = (order[(start + 1 + step) % len(order)] for step in range(min(most, len(order))))
        yield case, (owners[name] for name in near if name != own)


def _name(answer: Reply) -> str:
    calls = [as_text([call.name, call.args]) for call in answer.tool_calls or ()]
    return "\0".join([as_text(answer.output).strip().casefold(), *calls])


class _Prober:
    def __init__(self, contracts: Sequence[Contract]) -> None:
        self._contracts = contracts
        self._given_up: set[str] = set()
        """Checks on text that cannot be graded here. A runaway pattern takes its time limit only once."""

    async def grade(self, check: Check, exchange: CheckContext) -> CheckResult:
        raise Unobservable

    def weakness(self, case: Case, others: Iterable[tuple[Case, Reply]]) -> WeakCase | None:
        if self._passes(case, [_EMPTY] * len(case.turns)):
            return WeakCase(case, "empty")
        if self._passes(case, [Reply(said, ()) for said in case.turns]):
            return WeakCase(case, "echo")
        for other, answer in others if case.checks else ():
            if self._passes(case, [answer] * len(case.turns)) and not _same_answer(case, other, answer):
                return WeakCase(case, "other", other)
        for name, check in case.checks.items():
            if isinstance(check, Regex) and self._matches_anything(name, check, case):
                return WeakCase(case, "anything", pattern=check.regex)
        return None

    def _matches_anything(self, name: str, check: Regex, case: Case) -> bool:
        """What finds the empty text finds it at the start of every other, unless it looks at what follows."""
        if _NEEDS_A_CHARACTER.fullmatch(check.regex) or _LOOKS_AROUND.search(check.regex):
            return False
        return self._holds(name, check, _exchange(case, [_EMPTY] * len(case.turns)))

    def _passes(self, case: Case, replies: Sequence[Reply]) -> bool:
        exchange = _exchange(case, replies)
        for name, check in sorted(case.checks.items(), key=lambda named: isinstance(named[1], Regex)):
            if not self._holds(name, check, exchange):
                return False
        results = (_now(evaluate_contract(contract, exchange, self, {})) for contract in self._contracts)
        return all(seen.held for result in results for seen in result.observations)

    def _holds(self, name: str, check: Check, exchange: CheckContext) -> bool:
        if name in self._given_up:
            return False
        try:
            return _now(evaluate(check, exchange, self)).failure is None
        except Unobservable:
            if isinstance(check, OnField):
                self._given_up.add(name)
            return False


def _same_answer(case: Case, other: Case, answer: Reply) -> bool:
    """Whether the two cases plainly want the same, one of them in more detail."""
    if case.turns == other.turns or case.checks.keys() <= other.checks.keys():
        return True
    own = answer_of(case)
    if own and own.tool_calls:
        return [call.name for call in own.tool_calls] == [call.name for call in answer.tool_calls or ()]
    text = as_text(answer.output).strip().casefold()
    patterns = (check.regex for check in case.checks.values() if isinstance(check, Regex))
    return any(text in pattern.replace("\\", "").casefold() for pattern in patterns)


def _exchange(case: Case, replies: Sequence[Reply]) -> CheckContext:
    return CheckContext(case, [TurnReply(reply, _FREE, turn) for turn, reply in enumerate(replies, 1)])


def _now(grading: Coroutine[Any, Any, _T]) -> _T:
    """Grading waits only for an examiner, and ours never waits, so it needs no event loop."""
    try:
        grading.send(None)
    except StopIteration as done:
        return cast(_T, done.value)
    raise AssertionError("a check waited")
