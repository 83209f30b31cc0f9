"""Writing golden files from the agent's present answers."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from agentgate.checks.base import Exchange
from agentgate.checks.likeness import golden_text
from agentgate.errors import UsageError
from agentgate.load.selection import select
from agentgate.model.case import Case
from agentgate.model.checks import Golden, within
from agentgate.model.run import Selection
from agentgate.pipeline import gating
from agentgate.pipeline.request import Request
from agentgate.store.runs import write_file


@dataclass(slots=True)
class Updated:
    written: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """Files that were not touched, each with the reason."""


def update_goldens(request: Request) -> Updated:
    project = request.project
    cases = [case for case in select(project.cases, request.selection) if _goldens(case)]
    if not cases:
        raise UsageError("none of these cases has a `golden` check")
    paths = {check.golden: _inside(project.root, check, case) for case in cases for check in _goldens(case)}
    texts: dict[str, set[str]] = {name: set() for name in paths}

    def collect(exchange: Exchange) -> None:
        for check in _goldens(by_key[exchange.case.key]):
            texts[check.golden].update(map(golden_text, exchange.at(check.turn).last.values(check.field)))

    # Nothing is judged here, so no checker or model is paid for.
    by_key = {case.key: case for case in cases}
    bare = replace(
        project, config=replace(project.config, contracts=()), cases=[replace(c, checks={}) for c in cases]
    )
    run = gating.judge(
        replace(request, project=bare, selection=Selection(), fixed_runs=1, watch=collect), None
    ).run
    errors = {
        check.golden: case.trials[-1].error
        for case in run.cases
        if case.trials
        for check in _goldens(by_key[case.key])
    }
    updated = Updated()
    for name, found in texts.items():
        if len(found) != 1:
            why = errors.get(name) or (run.stop.reason if run.stop else "its field is not in the output")
            updated.left[name] = "it would have to hold different outputs" if found else why
            continue
        data = request.mask(found.pop()).encode()
        same = paths[name].is_file() and paths[name].read_bytes().replace(b"\r\n", b"\n") == data
        if not same:
            write_file(paths[name], data)
        (updated.unchanged if same else updated.written).append(name)
    return updated


def _goldens(case: Case) -> list[Golden]:
    return [part for check in case.checks.values() for part in within(check) if isinstance(part, Golden)]


def _inside(root: Path, check: Golden, case: Case) -> Path:
    path = (root / check.golden).resolve()
    if not path.is_relative_to(root):
        raise UsageError(
            f"`{check.golden}` is outside the config's folder, so it is not written", place=case.place
        )
    return path
