"""Narrows a project's cases to those that the `--suite`, `--case` and `--tag` filters select."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from agentgate.errors import UsageError
from agentgate.files.validation import suggest_name
from agentgate.records.case import Case
from agentgate.records.run import CaseSelection


def select_cases(cases: Sequence[Case], selection: CaseSelection) -> list[Case]:
    """Return the cases that pass every kind of filter.

    Raises `UsageError` if no case is left, or if a filter matches nothing, which is probably a typo.
    """
    if not selection:
        return list(cases)
    suites = _match_names("suite", selection.suites, (case.suite for case in cases))
    ids = _match_names("case", selection.cases, (case.id for case in cases))
    tags = _match_names("tag", selection.tags, (tag for case in cases for tag in case.tags))
    selected = [
        case
        for case in cases
        if (not suites or case.suite in suites)
        and (not ids or case.id in ids)
        and (not tags or not tags.isdisjoint(case.tags))
    ]
    if not selected:
        raise UsageError("no case passes all the filters", hint="Leave one of them out.")
    return selected


def _match_names(what: str, patterns: Sequence[str], names: Iterable[str]) -> set[str]:
    """Return the names that the glob patterns match. A pattern that is itself a name matches only that."""
    known = dict.fromkeys(names)
    matched: set[str] = set()
    for pattern in patterns:
        if pattern in known:
            matched.add(pattern)
            continue
        found = [name for name in known if fnmatchcase(name, pattern)]
        if not found:
            hint = suggest_name(pattern, known, f"{what}s") if known else f"No case has a {what}."
            raise UsageError(f"there is no {what} `{pattern}`", hint=hint)
        matched.update(found)
    return matched
