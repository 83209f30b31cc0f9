"""From a suite's rows to its cases, each with every check that applies to it."""

import copy
import gc
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pydantic import TypeAdapter

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.config.case import WrittenCase
from agentgate.config.placeholders import fill_expected, reads_expected
from agentgate.datasets.checks import CheckLoader, name_of
from agentgate.datasets.turns import Asked, turns_of
from agentgate.errors import Place, UsageError
from agentgate.files.validation import validate
from agentgate.records.case import Case
from agentgate.records.checks import (
    Check,
    CustomCheck,
    Equals,
    MaxCost,
    MaxLatency,
    MaxTokens,
    NotContains,
    NotRegex,
    walk_check,
)

_SAY_NOTHING_OF_THE_ANSWER = (NotContains, NotRegex, MaxLatency, MaxTokens, MaxCost)
_CASE = TypeAdapter(WrittenCase)
# Only short runs of letters go into a derived id, so that no key or account number does.
_WORD = re.compile(r"(?<!\S)[^\W\d_]{1,14}(?=[\s.,:;!?]|$)")


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Cases hold no cycles, so the collector would walk all of them again and again for nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class CaseBuilder:
    """Makes the cases of one suite, whose own checks are given as written, each with its place."""

    def __init__(
        self, suite: str, checks: Sequence[tuple[Json, Place]], loader: CheckLoader, *, has_contract: bool
    ) -> None:
        self._suite = suite
        self._loader = loader
        self._has_contract = has_contract
        self._templates = [(check, place) for check, place in checks if reads_expected(check)]
        shared = (loader.load(check, place) for check, place in checks if not reads_expected(check))
        self._shared = {name_of(check): check for check in shared}
        self.unread: list[Place] = []
        """Cases with an `expected` whose own checks only say what the output must not be."""
        self._hands_on_expected = _hands_on_expected(self._shared.values())

    @_collector_paused()
    def build_cases(self, rows: Iterable[tuple[Json, Place]], suite_place: Place) -> list[Case]:
        cases: dict[str, Case] = {}
        for row, place in rows:
            case = self._make(row, place)
            if first := cases.get(case.id):
                what = f"the id `{case.id}`" if row.get("id") is not None else "this input"
                hint = "Give each case an `id` of its own."
                raise UsageError(f"{what} is already used at {first.place}", place=place, hint=hint)
            cases[case.id] = case
        if not cases:
            hint = "Add one, or remove the suite."
            raise UsageError(f"the suite `{self._suite}` has no cases", place=suite_place, hint=hint)
        return list(cases.values())

    def _make(self, row: Json, place: Place) -> Case:
        case = validate(_CASE, row, place)
        turns, asked = turns_of(case, row, place)
        # A suite's templates read each `expected` of a conversation, which must have at least one.
        optional = len(asked) > 1 and any(one.expected is not None for one in asked)
        own = [check for one in asked for check in self._checks(one, place, optional=optional)]
        checks = {name_of(check): check for check in own} | self._shared
        if not checks and not self._has_contract:
            raise UsageError(
                "this case has nothing to check", place=place, hint="Give it `expected` or `checks`."
            )
        _refuse_missing_turns(checks.values(), len(turns), place)
        if case.expected is not None and case.checks and not self._hands_on_expected:
            self.unread += [place] * all(isinstance(check, _SAY_NOTHING_OF_THE_ANSWER) for check in own)
        name = case.id or _derived_id(turns, case)
        if not name.isprintable():
            raise UsageError("`id` holds a line break or control character", place=place, hint="Remove it.")
        handed_on = case.expected is not None and (self._hands_on_expected or _hands_on_expected(own))
        return Case(
            self._suite,
            name,
            turns,
            checks,
            place,
            case.tags,
            case.known_failure,
            case.history,
            case.context,
            case.expected if handed_on else None,
            case.timeout,
        )

    def _checks(self, asked: Asked, place: Place, *, optional: bool) -> list[Check]:
        checks = [
            self._loader.load(
                fill_expected(raw, asked.expected, place) if reads_expected(raw) else raw, where
            )
            for raw, where in asked.checks
        ]
        if asked.turn and asked.expected is not None and not self._templates:
            _refuse_unread_expected(asked, checks, place)
        if self._templates and (asked.expected is not None or not optional):
            checks += self._from_templates(asked.expected, place)
        if not checks and asked.expected is not None:
            checks = [Equals(equals=asked.expected)]
        return [_at_turn(check, asked.turn) for check in checks] if asked.turn else checks

    def _from_templates(self, expected: Json, case: Place) -> Iterator[Check]:
        for template, where in self._templates:
            filled = fill_expected(template, expected, case)
            try:
                yield self._loader.load(filled, where)
            except UsageError as error:
                message = f"{error.message} (for the case at {case})"
                raise UsageError(message, place=error.place, hint=error.hint) from None


def _hands_on_expected(checks: Iterable[Check]) -> bool:
    """A checker of the user's is given the case's `expected`."""
    return any(isinstance(part, CustomCheck) for check in checks for part in walk_check(check))


def _refuse_unread_expected(asked: Asked, checks: Iterable[Check], place: Place) -> None:
    if _hands_on_expected(checks) and not any(reads_expected(raw) for raw, _ in asked.checks):
        message = f"a checker is handed the case's `expected`, so that of turn {asked.turn} would not be read"
        raise UsageError(message, place=place, hint='Give the check `args: "{{expected}}"`.')


def _at_turn(check: Check, turn: int) -> Check:
    placed = copy.copy(check)
    object.__setattr__(placed, "turn", check.turn or turn)
    return placed


def _refuse_missing_turns(checks: Iterable[Check], turns: int, place: Place) -> None:
    for check in checks:
        for part in walk_check(check):
            if part.turn and abs(part.turn) > turns:
                raise UsageError(f"a check looks at turn {part.turn}, but this case has {turns}", place=place)


def _derived_id(turns: tuple[Json, ...], case: WrittenCase) -> str:
    words = _WORD.findall(turns[0][:80].lower())[:4] if isinstance(turns[0], str) else []
    said = [*(message.content for message in case.history), *turns]
    return "-".join([*(words or ["case"]), canonical.digest(said if len(said) > 1 else said[0])[:10]])
