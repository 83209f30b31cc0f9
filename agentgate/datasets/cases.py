"""Builds a suite's `Case` objects from its rows, giving each an id and every check that applies to it."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.checks.base import Check, check_digest, walk_check
from agentgate.checks.loader import CheckLoader
from agentgate.checks.text import Equals
from agentgate.config.case import WrittenCase, WrittenTurn
from agentgate.config.placeholders import CaseValues, fill_check, needs_filling, reads_expected
from agentgate.datasets.attachments import AttachmentLoader
from agentgate.datasets.environments import SuiteEnvironments, list_levels
from agentgate.datasets.mocks import load_mocks
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedValue, NumberCell, locate
from agentgate.files.validation import validate
from agentgate.record import record
from agentgate.records.attachment import Attachment
from agentgate.records.case import Case, SimulatedUser
from agentgate.records.spec import to_plain_json

_WRITTEN_CASE = TypeAdapter(WrittenCase)
# Only short words of letters go into a derived id, so that no key or account number does.
_ID_WORD = re.compile(r"(?<!\S)[^\W\d_]{1,14}(?=[\s.,:;!?]|$)")
_TURN_HINT = (
    "Write each turn like `- {input: Hello, expected: Hi}`, and fixed earlier messages under `history`."
)


@record
class _Expectation:
    """The `expected` and the written checks of one turn or, if `turn` is None, of the case as a whole."""

    turn: int | None
    expected: Json
    checks: list[LocatedValue]
    input: Json
    is_null: bool
    """Whether `expected` is written, but as null."""


class CaseBuilder:
    """Builds the cases of one suite. `checks` are the suite's own, as written.

    `has_contract` says that a contract covers the suite, so that a case needs no checks of its own.
    Without `has_placeholders`, braces in a case's checks are text. `column_paths` is for `CaseValues`.
    """

    def __init__(
        self,
        suite: str,
        checks: Sequence[LocatedValue],
        loader: CheckLoader,
        *,
        has_contract: bool,
        environments: SuiteEnvironments | None = None,
        attachments: AttachmentLoader | None = None,
        has_placeholders: bool = True,
        column_paths: Mapping[str, tuple[str, ...]] | None = None,
    ) -> None:
        self._suite = suite
        self._loader = loader
        self._has_contract = has_contract
        self._environments = environments
        self._attachments = attachments
        self._has_placeholders = has_placeholders
        self._column_paths = column_paths or {}
        # A suite's check with placeholders is a template, which is loaded once for each case.
        # Only those that read `{{expected}}` take the place of the comparison with it.
        templates = [(check, place) for check, place in checks if needs_filling(check)]
        self._expected_templates = [(check, place) for check, place in templates if reads_expected(check)]
        self._other_templates = [(check, place) for check, place in templates if not reads_expected(check)]
        shared = (loader.load(check, place) for check, place in checks if not needs_filling(check))
        self._shared_checks = {check_digest(check): check for check in shared}
        self._suite_has_checker = _has_checker(self._shared_checks.values())
        self.unchecked_expected: list[Place] = []
        """The cases whose `expected` nothing reads, because their checks are only prohibitions or limits."""

    def build_cases(self, rows: Iterable[LocatedValue], suite_place: Place) -> list[Case]:
        """Return a case for each row. Raises `UsageError`, also if there are no rows."""
        cases: dict[str, Case] = {}
        for row, place in rows:
            case = self._build_case(row, place)
            if first := cases.get(case.id):
                what = "this input" if row.get("id") is None else f"the id `{case.id}`"
                hint = "Give each case an `id` of its own."
                raise UsageError(f"{what} is already used at {first.place}", place=place, hint=hint)
            cases[case.id] = case
        if not cases:
            hint = "Add one, or remove the suite."
            raise UsageError(f"the suite `{self._suite}` has no cases", place=suite_place, hint=hint)
        return list(cases.values())

    def _build_case(self, row: Json, place: Place) -> Case:
        written = validate(_WRITTEN_CASE, row, place)
        turns, expectations = _split_turns(written, row, place)
        own_checks = self._load_own_checks(expectations, written, place)
        checks = {check_digest(check): check for check in own_checks} | self._shared_checks
        suite_has_checker = self._suite_has_checker
        if self._other_templates:
            filled = self._fill_templates(self._other_templates, expectations[-1], written, place)
            checks |= {check_digest(check): check for check in filled}
            suite_has_checker = suite_has_checker or _has_checker(filled)
        if not checks and not self._has_contract:
            hint = "Give it `expected` or `checks`."
            raise UsageError("this case has nothing to check", place=place, hint=hint)
        _reject_missing_turns(checks.values(), None if written.user else len(turns), place)

        # A checker receives the case's `expected`. Built-in checks hold their own copy of what they need.
        expected_for_checker = None
        if written.expected is not None:
            if suite_has_checker or _has_checker(own_checks):
                expected_for_checker = written.expected
            elif written.checks and _only_forbid(own_checks):
                self.unchecked_expected.append(place)

        user = written.user
        case_id = written.id or _derive_id(turns, written)
        if not case_id.isprintable():
            raise UsageError("`id` holds a line break or control character", place=place, hint="Remove it.")
        environment = None
        if self._environments:
            levels = list_levels(written.environment, row, place)
            environment = self._environments.load(levels, checks.values(), place)
        return Case(
            suite=self._suite,
            id=case_id,
            turns=turns,
            checks=checks,
            place=place,
            tags=written.tags,
            known_failure=written.known_failure,
            history=written.history,
            context=written.context,
            expected=expected_for_checker,
            timeout=written.timeout,
            user=SimulatedUser(user.goal, user.persona, user.max_turns) if user else None,
            attachments=self._load_attachments(written, place),
            metadata=to_plain_json(written.metadata),
            environment=environment,
            mocks=load_mocks(written.mocks),
        )

    def _load_attachments(self, written: WrittenCase, place: Place) -> tuple[Attachment, ...]:
        if not written.attachments:
            return ()
        if self._attachments is None:
            raise UsageError("this case cannot have `attachments`", place=place)
        return self._attachments.load(written.attachments, place)

    def _load_own_checks(
        self, expectations: list[_Expectation], written: WrittenCase, place: Place
    ) -> list[Check]:
        """Return the checks that are particular to a case, including the suite's that read `expected`."""
        # The templates apply to each `expected` of a conversation. If it has none, they report that.
        has_any_expected = len(expectations) > 1 and any(item.expected is not None for item in expectations)
        checks = []
        for expectation in expectations:
            use_templates = expectation.expected is not None or not has_any_expected
            checks += self._load_checks(expectation, written, place, use_templates)
        return checks

    def _load_checks(
        self, expectation: _Expectation, written: WrittenCase, place: Place, use_templates: bool
    ) -> list[Check]:
        expected = expectation.expected
        checks = []
        for raw, check_place in expectation.checks:
            if self._has_placeholders and needs_filling(raw):
                raw = fill_check(raw, self._gather_values(expectation, written, place))
            checks.append(self._loader.load(raw, check_place))
        if self._expected_templates:
            if use_templates:
                checks += self._fill_templates(self._expected_templates, expectation, written, place)
        elif expectation.turn and expected is not None:
            _reject_unread_turn_expected(expectation, checks, place)
            if checks and _only_forbid(checks) and place not in self.unchecked_expected[-1:]:
                self.unchecked_expected.append(place)
        if not checks and expected is not None:
            checks = [Equals(equals=written.expected if expectation.turn is None else expected)]
        elif not checks and expectation.is_null and (expectation.turn or not _checks_turns(written)):
            raise UsageError(
                "`expected` is null, which may mean that the output must be null, or that anything will do",
                place=place,
                hint="Remove it, or write `checks: [{equals: null}]`. To ignore it in a whole file, set it"
                " aside under `metadata` in the suite's `columns`.",
            )
        if expectation.turn:
            return [_bind_to_turn(check, expectation.turn) for check in checks]
        return checks

    def _gather_values(self, expectation: _Expectation, written: WrittenCase, place: Place) -> CaseValues:
        return CaseValues(
            place,
            expectation.expected,
            expectation.input,
            written.context,
            written.metadata,
            self._column_paths,
        )

    def _fill_templates(
        self,
        templates: list[LocatedValue],
        expectation: _Expectation,
        written: WrittenCase,
        case_place: Place,
    ) -> list[Check]:
        values = self._gather_values(expectation, written, case_place)
        checks = []
        for template, template_place in templates:
            filled = fill_check(template, values)
            try:
                checks.append(self._loader.load(filled, template_place))
            except UsageError as error:
                message = f"{error.message} (for the case at {case_place})"
                raise UsageError(message, place=error.place, hint=error.hint) from None
        return checks


def _split_turns(
    written: WrittenCase, row: Json, place: Place
) -> tuple[tuple[Json, ...], list[_Expectation]]:
    """Return what the user says in each turn, and the expectations of single turns and of the whole case."""
    # Validation makes plain text of a cell, and a `number` check needs to know how the table meant it.
    expected = row["expected"] if isinstance(row.get("expected"), NumberCell) else written.expected
    checks = _locate_checks(written.checks, row, place)
    of_whole_case = _Expectation(None, expected, checks, written.input, _has_null_expected(row))
    if written.user:
        if written.input is not None or written.conversation:
            hint = "A simulated user writes every message. Put fixed earlier ones under `history`."
            raise UsageError("`user` takes the place of `input` and `conversation`", place=place, hint=hint)
        return (written.user.goal,), [replace(of_whole_case, input=written.user.goal)]
    if not written.conversation:
        if written.input is None:
            message = "`input` is empty" if "input" in row else "the key `input` is missing"
            raise UsageError(message, place=place, hint="Give the text or JSON to send, or a `conversation`.")
        return (written.input,), [of_whole_case]
    if written.input is not None:
        raise UsageError("this case has both `input` and `conversation`", place=place, hint="Keep one.")
    inputs: list[Json] = []
    expectations: list[_Expectation] = []
    for index, turn in enumerate(written.conversation):
        turn_place = locate(row["conversation"], index, place)
        if turn.role != "assistant":
            inputs.append(_get_user_input(turn, turn_place))
        elif not inputs or turn.input is not None or turn.content is not None:
            raise UsageError(
                "the agent's replies are real, so this turn takes `expected` or `checks` after a user's turn",
                place=turn_place,
                hint=_TURN_HINT,
            )
        is_null = _has_null_expected(row["conversation"][index])
        if turn.expected is not None or turn.checks or is_null:
            checks = _locate_checks(turn.checks, row["conversation"][index], turn_place)
            expectations.append(_Expectation(len(inputs), turn.expected, checks, inputs[-1], is_null))
    return tuple(inputs), [*expectations, of_whole_case]


def _has_null_expected(row: Json) -> bool:
    return "expected" in row and row["expected"] is None


def _checks_turns(written: WrittenCase) -> bool:
    return any(turn.expected is not None or turn.checks for turn in written.conversation)


def _only_forbid(checks: Iterable[Check]) -> bool:
    return all(check.is_prohibition or check.is_usage_limit for check in checks)


def _get_user_input(turn: WrittenTurn, place: Place) -> Json:
    if (turn.input is None) == (turn.content is None):
        raise UsageError("a user's turn needs one `input`", place=place, hint=_TURN_HINT)
    if turn.input is None:
        return turn.content
    return turn.input


def _locate_checks(checks: tuple[Json, ...], parent: Json, place: Place) -> list[LocatedValue]:
    return [(check, locate(parent["checks"], index, place)) for index, check in enumerate(checks)]


def _has_checker(checks: Iterable[Check]) -> bool:
    """Return whether any of the checks, or one nested in them, runs the user's own code."""
    return any(part.runs_user_code for check in checks for part in walk_check(check))


def _reject_unread_turn_expected(expectation: _Expectation, checks: Iterable[Check], place: Place) -> None:
    if _has_checker(checks) and not any(reads_expected(raw) for raw, _ in expectation.checks):
        turn = expectation.turn
        raise UsageError(
            f"a checker is handed the case's `expected`, so that of turn {turn} would not be read",
            place=place,
            hint='Give the check `args: "{{expected}}"`.',
        )


def _bind_to_turn(check: Check, turn: int) -> Check:
    """Return a copy of a check that looks at this turn, unless it names a turn itself."""
    bound = copy.copy(check)
    object.__setattr__(bound, "turn", check.turn or turn)
    return bound


def _reject_missing_turns(checks: Iterable[Check], turn_count: int | None, place: Place) -> None:
    """`turn_count` is None for a simulated user, with whom only a first and a last turn are certain."""
    for check in checks:
        for part in walk_check(check):
            if part.turn and abs(part.turn) > (turn_count or 1):
                limit = f"this case has {turn_count}" if turn_count else "a simulated user may stop after 1"
                message = f"a check looks at turn {part.turn}, but {limit}"
                raise UsageError(message, place=place)


def _derive_id(turns: tuple[Json, ...], written: WrittenCase) -> str:
    """Return an id made of the input's first words and a digest of all that is sent to the agent."""
    words = []
    if isinstance(turns[0], str):
        words = _ID_WORD.findall(turns[0][:80].lower())[:4]
    messages = [*(message.content for message in written.history), *turns, *written.attachments]
    if written.user and written.user.persona:
        messages.append(written.user.persona)
    digest = canonical.digest(messages if len(messages) > 1 else messages[0])
    return "-".join([*(words or ["case"]), digest[:10]])
