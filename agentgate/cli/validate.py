"""`validate` and `schema`."""

import json
from collections import Counter
from pathlib import Path

import click

from agentgate.cli.console import console
from agentgate.load.schema import config_schema
from agentgate.model.case import Options
from agentgate.phrase import count
from agentgate.pipeline.validating import check_agents, check_models


def validate(*, config: Path, model: str | None, execution_mode: str, as_json: bool) -> None:
    with console(as_json=as_json) as shell:
        project = shell.load(
            config, Options(model=model, mock=execution_mode == "mock", only_validating=True)
        )
        check_agents(project)
        notes = [*project.notes, *check_models(project)]
        suites = Counter(case.suite for case in project.cases)
        contracts = [contract.name for contract in project.config.contracts]
        if as_json:
            cases = [
                {"suite": case.suite, "id": case.id, "checks": len(case.checks)} for case in project.cases
            ]
            shell.print_json(
                {
                    "version": 1,
                    "valid": True,
                    "notes": notes,
                    "suites": suites,
                    "contracts": contracts,
                    "cases": cases,
                }
            )
        for note in notes:
            shell.say(f"Note: {note}")
        shell.say(
            f"{project.file} is valid: {count(len(project.cases), 'case')} in {count(len(suites), 'suite')},"
            f" {count(len(contracts), 'contract')}."
        )


def schema() -> None:
    click.echo(json.dumps(config_schema(), indent=2))
