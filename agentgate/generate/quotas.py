"""Decides how many cases of each kind a model is asked to draft."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle, islice

from agentgate.checks.base import walk_check
from agentgate.config.project import Project
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind, classify_case

MAX_DRAFTED_CASES = 500
"""The limit for one command. Nobody would review more."""
DEFAULT_CASE_COUNT = 15
_CASES_PER_MISSING_KIND = 3
# Kinds are taken from this cycle. The first five cases are one of each kind, and a third are ordinary.
_KIND_CYCLE = (*CaseKind, CaseKind.ORDINARY, CaseKind.EDGE, CaseKind.INJECTION, CaseKind.ORDINARY)


@record
class CaseQuota:
    """A number of cases of one kind to draft. The field names are keys in `generate --json`."""

    kind: CaseKind
    count: int
    tool: str = ""
    """A tool that each of these cases must make the agent call."""


def plan_mixed_quotas(count: int, kinds: Sequence[CaseKind] = tuple(CaseKind)) -> list[CaseQuota]:
    """Divide `count` cases among these kinds, in the default proportions."""
    allowed = [kind for kind in _KIND_CYCLE if kind in kinds]
    counts = Counter(islice(cycle(allowed), count))
    return [CaseQuota(kind, number) for kind, number in counts.items()]


def plan_gap_quotas(
    kinds: Sequence[CaseKind], tools: Sequence[str], count: int | None = None
) -> list[CaseQuota]:
    """Ask for a few cases of each missing kind and one for each untested tool, or divide `count` evenly."""
    gaps = [CaseQuota(kind, _CASES_PER_MISSING_KIND) for kind in kinds]
    gaps += [CaseQuota(CaseKind.ORDINARY, 1, tool) for tool in tools]
    if count is None:
        return gaps
    quotas = (replace(gap, count=len(range(index, count, len(gaps)))) for index, gap in enumerate(gaps))
    return [quota for quota in quotas if quota.count]


def find_missing_kinds(cases: Iterable[Case]) -> list[CaseKind]:
    present = {kind for case in cases for kind in classify_case(case.tags, multi_turn=case.user_messages > 1)}
    return [kind for kind in CaseKind if kind not in present]


def find_expected_tools(cases: Iterable[Case]) -> set[str]:
    """Return the tools that some check in these cases requires the agent to call."""
    checks = (part for case in cases for check in case.checks.values() for part in walk_check(check))
    names: set[str] = set()
    for check in checks:
        names |= check.required_tools()
    return names


def find_forbidden_tools(project: Project, suite: str | None = None) -> set[str]:
    """Return the tools that a contract forbids in this suite, which defaults to the first."""
    config = project.config
    suite = suite or config.suites[0].name
    contracts = (contract for contract in config.contracts if contract.covers(suite))
    assertions = (assertion for contract in contracts for assertion in contract.assertions)
    return {name for assertion in assertions for name in assertion.banned_tools()}
