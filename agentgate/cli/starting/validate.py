"""`validate` and `schema`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from agentgate.api.validation import check_agents, check_models
from agentgate.canonical import Json
from agentgate.checks.weak_cases import WeakCase, find_weak_cases
from agentgate.cli.console import Console, open_console
from agentgate.config.project import LoadOptions
from agentgate.config.schema import build_config_schema
from agentgate.errors import UsageError
from agentgate.phrase import pluralize

_SHOWN = 5
"""Cases listed for each kind of wrong reply; `--json` has them all."""


def validate(*, config: Path, model: str | None, execution_mode: str, strict: bool, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        project = shell.load_project(
            config, LoadOptions(model=model, mock=execution_mode == "mock", only_validating=True)
        )
        check_agents(project)
        notes = [*project.notes, *check_models(project)]
        weak = find_weak_cases(project.cases, project.config)
        suites = Counter(case.suite for case in project.cases)
        contracts = [contract.name for contract in project.config.contracts]
        refused = strict and bool(weak)
        if as_json:
            cases = [
                {"suite": case.suite, "id": case.id, "checks": len(case.checks)} for case in project.cases
            ]
            shell.print_json(
                {
                    "version": 1,
                    "valid": not refused,
                    "notes": notes,
                    "suites": suites,
                    "contracts": contracts,
                    "cases": cases,
                    "weak_checks": [_data(shell, weakness) for weakness in weak],
                }
            )
        for note in notes:
            shell.echo(f"Note: {note}")
        _warn(shell, weak)
        size = f"{pluralize(len(project.cases), 'case')} in {pluralize(len(suites), 'suite')}"
        doubt = f" {pluralize(len(weak), 'case has', 'cases have')} checks that cannot fail." if weak else ""
        state = "fails --strict" if refused else "is valid"
        shell.echo(f"{project.file} {state}: {size}, {pluralize(len(contracts), 'contract')}.{doubt}")
        if refused:
            sys.exit(UsageError.exit_code)


def _warn(shell: Console, weak: Sequence[WeakCase]) -> None:
    kinds: dict[str, list[WeakCase]] = {}
    for weakness in weak:
        kinds.setdefault(weakness.advice, []).append(weakness)
    for advice, alike in kinds.items():
        for weakness in alike[:_SHOWN]:
            shell.echo(f"{weakness.case.place}: warning: `{weakness.case.id}`: {weakness.problem}")
        more = f"And {len(alike) - _SHOWN:,} more, which --json lists. " if len(alike) > _SHOWN else ""
        shell.echo(f"  {more}{advice}")


def _data(shell: Console, weakness: WeakCase) -> Json:
    case = weakness.case
    return {
        "suite": case.suite,
        "id": case.id,
        "file": case.place.file,
        "line": case.place.line,
        "passed_by": weakness.passed_by,
        "other": weakness.other.id if weakness.other else None,
        "message": shell.redact(str(weakness.problem)),
    }


def schema() -> None:
    click.echo(json.dumps(build_config_schema(), indent=2))
