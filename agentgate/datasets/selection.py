"""Narrowing a run to some suites, cases or tags."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from agentgate.errors import UsageError
from agentgate.files.validation import suggest_name
from agentgate.records.case import Case
from agentgate.records.run import CaseSelection


def select_cases(cases: Sequence[Case], selection: CaseSelection) -> list[Case]:
    """The cases that every kind of filter lets through. A filter that names nothing is a typo."""
    if not selection:
        return list(cases)
    suites = _named("suite", selection.suites, (case.suite for case in cases))
    ids = _named("case", selection.cases, (case.id for case in cases))
    tags = _named("tag", selection.tags, (tag for case in cases for tag in case.tags))
    chosen = [
        case
        for case in cases
        if (not suites or case.suite in suites)
        and (not ids or case.id in ids)
        and (not tags or not tags.isdisjoint(case.tags))
    ]
    if not chosen:
        raise UsageError("no case passes all the filters", hint="Leave one of them out.")
    return chosen


def _named(what: str, patterns: Sequence[str], names: Iterable[str]) -> set[str]:
    known = dict.fromkeys(names)
    chosen: set[str] = set()
    for pattern in patterns:
        found = [pattern] if pattern in known else [name for name in known if fnmatchcase(name, pattern)]
        if not found:
            hint = suggest_name(pattern, known, f"{what}s") if known else f"No case has a {what}."
            raise UsageError(f"there is no {what} `{pattern}`", hint=hint)
        chosen.update(found)
    return chosen
