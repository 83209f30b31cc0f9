"""From a suite's rows to its cases, each with every check that applies to it."""

import re

from pydantic import TypeAdapter

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.files import Folder, rows_of
from agentgate.load.placeholders import reads_expected, with_expected
from agentgate.load.text import place_of
from agentgate.load.validate import validate
from agentgate.model.case import Case, WrittenCase
from agentgate.model.checks import Check, Equals
from agentgate.model.config import Config, Suite
from agentgate.model.spec import written

_CASE = TypeAdapter(WrittenCase)
_CHECK: TypeAdapter[Check] = TypeAdapter(Check)
# Only short runs of letters go into a derived id, so that no key or account number does.
_WORD = re.compile(r"(?<!\S)[^\W\d_]{1,14}(?=[\s.,:;!?]|$)")


def load_cases(config: Config, suite: Suite, raw: Json, folder: Folder, place: Place) -> list[Case]:
    """The cases of `suite`, which the config holds as `raw` at `place`."""
    maker = _CaseMaker(suite, raw, place, has_contract=any(c.covers(suite.name) for c in config.contracts))
    cases: dict[str, Case] = {}
    for row, here in rows_of(suite.cases, folder, place_of(raw, "cases", place)):
        case = maker.make(row, here)
        if first := cases.get(case.id):
            what = f"the id `{case.id}`" if row.get("id") is not None else "this input"
            raise UsageError(
                f"{what} is already used at {first.place}",
                place=here,
                hint="Give each case an `id` of its own.",
            )
        cases[case.id] = case
    if not cases:
        raise UsageError(
            f"the suite `{suite.name}` has no cases", place=place, hint="Add one, or remove the suite."
        )
    return list(cases.values())


class _CaseMaker:
    def __init__(self, suite: Suite, raw: Json, place: Place, *, has_contract: bool) -> None:
        self._suite = suite
        self._has_contract = has_contract
        self._shared: dict[str, Check] = {}
        self._templates: list[tuple[Json, Place]] = []
        for index, check in enumerate(suite.checks):
            here = place_of(raw["checks"], index, place)
            if reads_expected(check):
                self._templates.append((check, here))
            else:
                _add(self._shared, validate(_CHECK, check, here))

    def make(self, row: Json, place: Place) -> Case:
        case = validate(_CASE, row, place)
        if case.input is None:
            raise UsageError(
                "`input` is empty", place=place, hint="Give the text or JSON to send to the agent."
            )
        checks: dict[str, Check] = {}
        for index, check in enumerate(case.checks):
            filled = with_expected(check, case.expected, place) if reads_expected(check) else check
            _add(checks, validate(_CHECK, filled, place_of(row["checks"], index, place)))
        for template, where in self._templates:
            _add(checks, _from_template(template, where, case.expected, place))
        if not checks and case.expected is not None:
            _add(checks, Equals(equals=case.expected))
        checks |= self._shared
        if not checks and not self._has_contract:
            raise UsageError(
                "this case has nothing to check", place=place, hint="Give it `expected` or `checks`."
            )
        name = case.id or _derived_id(case.input)
        if not name.isprintable():
            raise UsageError("`id` holds a line break or control character", place=place, hint="Remove it.")
        return Case(self._suite.name, name, case.input, checks, case.tags, case.known_failure, place)


def _from_template(template: Json, where: Place, expected: Json, case: Place) -> Check:
    filled = with_expected(template, expected, case)
    try:
        return validate(_CHECK, filled, where)
    except UsageError as error:
        raise UsageError(
            f"{error.message} (for the case at {case})", place=error.place, hint=error.hint
        ) from None


def _add(checks: dict[str, Check], check: Check) -> None:
    checks[canonical.digest(written(check))] = check


def _derived_id(value: Json) -> str:
    words = _WORD.findall(value[:80].lower())[:4] if isinstance(value, str) else []
    return "-".join([*(words or ["case"]), canonical.digest(value)[:10]])
