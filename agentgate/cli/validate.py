"""`validate` and `schema`."""

import json
from collections import Counter
from pathlib import Path

import click

from agentgate.agents.base import Workplace
from agentgate.agents.build import build_agent
from agentgate.cli.console import console
from agentgate.errors import Place
from agentgate.load.schema import config_schema
from agentgate.phrase import count


def validate(*, config: Path, as_json: bool) -> None:
    with console(as_json=as_json) as shell:
        project = shell.load(config)
        build_agent(
            project.config.agent, Workplace(project.file.parent, shell.environment), Place(str(project.file))
        )
        suites = Counter(case.suite for case in project.cases)
        contracts = [contract.name for contract in project.config.contracts]
        if as_json:
            cases = [
                {"suite": case.suite, "id": case.id, "checks": len(case.checks)} for case in project.cases
            ]
            shell.print_json(
                {"version": 1, "valid": True, "suites": suites, "contracts": contracts, "cases": cases}
            )
        shell.say(
            f"{project.file} is valid: {count(len(project.cases), 'case')} in {count(len(suites), 'suite')},"
            f" {count(len(contracts), 'contract')}."
        )


def schema() -> None:
    click.echo(json.dumps(config_schema(), indent=2))
