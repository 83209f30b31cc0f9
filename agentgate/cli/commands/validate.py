"""`agentgate validate`: loads a project and reports what is wrong with it, without calling the agent."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import click

from agentgate.api.validation import check_agents, check_models
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.weak_cases import WeakCase, find_weak_cases
from agentgate.errors import UsageError
from agentgate.phrase import pluralize

# How many weak cases are listed under each piece of advice. `--json` has them all.
_MAX_CASES_LISTED = 5


@click.command()
@flags.config
@flags.model
@flags.execution_mode
@click.option("--strict", is_flag=True, help="Exit with 2 if a case has checks that cannot fail.")
@flags.as_json
def validate(*, config: Path, model: str | None, execution_mode: str, strict: bool, as_json: bool) -> None:
    """Check the files, and find checks that cannot fail, without calling anything."""
    with open_console(as_json=as_json) as console:
        options = LoadOptions(model=model, mock=execution_mode == "mock", only_validating=True)
        project = console.context.load_project(config, options)
        check_agents(project)
        notes = [*project.notes, *check_models(project)]
        weak_cases = find_weak_cases(project.cases, project.config)
        valid = not (strict and weak_cases)
        if as_json:
            console.print_json(
                {
                    "version": 1,
                    "valid": valid,
                    "notes": notes,
                    **_serialize_project(project),
                    "weak_checks": [_serialize_weak_case(console, weak) for weak in weak_cases],
                }
            )
        for note in notes:
            console.echo(f"Note: {note}")
        _print_weak_cases(console, weak_cases)
        console.echo(_format_summary(project, len(weak_cases), valid=valid))
        if not valid:
            sys.exit(UsageError.exit_code)


def _print_weak_cases(console: Console, weak_cases: Sequence[WeakCase]) -> None:
    by_advice: defaultdict[str, list[WeakCase]] = defaultdict(list)
    for weak in weak_cases:
        by_advice[weak.advice].append(weak)
    for advice, group in by_advice.items():
        for weak in group[:_MAX_CASES_LISTED]:
            console.echo(f"{weak.case.place}: warning: `{weak.case.id}`: {weak.problem}")
        if len(group) > _MAX_CASES_LISTED:
            console.echo(f"  And {len(group) - _MAX_CASES_LISTED:,} more, which --json lists. {advice}")
        else:
            console.echo(f"  {advice}")


def _format_summary(project: Project, weak_count: int, *, valid: bool) -> str:
    state = "is valid" if valid else "fails --strict"
    cases = pluralize(len(project.cases), "case")
    suites = pluralize(len({case.suite for case in project.cases}), "suite")
    contracts = pluralize(len(project.config.contracts), "contract")
    summary = f"{project.file} {state}: {cases} in {suites}, {contracts}."
    if weak_count:
        summary += f" {pluralize(weak_count, 'case has', 'cases have')} checks that cannot fail."
    return summary


def _serialize_project(project: Project) -> dict[str, Json]:
    return {
        "suites": Counter(case.suite for case in project.cases),
        "contracts": [contract.name for contract in project.config.contracts],
        "cases": [{"suite": case.suite, "id": case.id, "checks": len(case.checks)} for case in project.cases],
    }


def _serialize_weak_case(console: Console, weak: WeakCase) -> Json:
    return {
        "suite": weak.case.suite,
        "id": weak.case.id,
        "file": weak.case.place.file,
        "line": weak.case.place.line,
        "passed_by": weak.passed_by,
        "other": weak.other.id if weak.other else None,
        "message": console.redact(str(weak.problem)),
    }
