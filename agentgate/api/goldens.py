"""`update-golden`: running the cases that have a `golden` check, and writing their outputs to its files."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from agentgate.api import evaluation
from agentgate.checks.base import GoldenTarget, walk_check
from agentgate.checks.context import CheckContext, Unobservable
from agentgate.checks.fuzzy import format_golden
from agentgate.config.settings import Config
from agentgate.datasets.selection import select_cases
from agentgate.errors import UsageError
from agentgate.records.case import Case, CaseKey
from agentgate.runner.request import RunRequest
from agentgate.store.atomic_file import write_file


@dataclass(slots=True)
class GoldenUpdate:
    """What `update_goldens` did to each file."""

    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Files that were not touched, each with the reason."""
    redacted: list[str] = field(default_factory=list)
    """Files that differ from the output, because it holds a secret."""


async def update_goldens(request: RunRequest) -> GoldenUpdate:
    project = request.project
    selected = select_cases(project.cases, request.selection)
    goldens = {case.key: _list_golden_targets(case, project.config) for case in selected}
    cases = [case for case in selected if goldens[case.key]]
    if not cases:
        raise UsageError("none of these cases has a `golden` check")
    paths = {
        check.file: _resolve_inside(project.root, check, case)
        for case in cases
        for check in goldens[case.key]
    }
    texts: dict[str, set[str]] = {name: set() for name in paths}
    answered: set[CaseKey] = set()
    updated = GoldenUpdate()

    def collect(context: CheckContext) -> None:
        answered.add(context.case.key)
        for check in goldens[context.case.key]:
            try:
                values = context.at(check.turn).last.find_aimed_values(
                    check.field, check.state, check.workspace_file
                )
            except Unobservable:
                values = []
            texts[check.file].update(map(format_golden, values))
            if not values:
                updated.skipped[check.file] = "its field is not in the output"
                if check.state or check.workspace_file:
                    updated.skipped[check.file] = "the agent did not leave that state or file"

    run = await evaluation.run_without_checks(replace(request, on_reply=collect), cases)
    for record in run.cases:
        if record.key not in answered:
            why = evaluation.explain_missing_reply(record, run)
            updated.skipped |= {check.file: why for check in goldens[record.key]}
    for name, outputs in texts.items():
        if len(outputs) > 1:
            updated.skipped.setdefault(name, "it would have to hold different outputs")
        if name not in updated.skipped:
            _write_if_changed(name, paths[name], outputs.pop(), request, updated)
    return updated


def _write_if_changed(name: str, path: Path, text: str, request: RunRequest, updated: GoldenUpdate) -> None:
    data = request.redactor(text).encode()
    if data != text.encode():
        updated.redacted.append(name)
    if path.is_file() and path.read_bytes().replace(b"\r\n", b"\n") == data:
        updated.unchanged.append(name)
    else:
        write_file(path, data)
        updated.written.append(name)


def _list_golden_targets(case: Case, config: Config) -> list[GoldenTarget]:
    rules = [
        rule for contract in config.contracts if contract.covers(case.suite) for rule in contract.assertions
    ]
    return [
        part.golden_target
        for check in (*case.checks.values(), *rules)
        for part in walk_check(check)
        if part.golden_target
    ]


def _resolve_inside(root: Path, check: GoldenTarget, case: Case) -> Path:
    path = (root / check.file).resolve()
    if not path.is_relative_to(root):
        raise UsageError(
            f"`{check.file}` is outside the config's folder, so it is not written", place=case.place
        )
    return path
