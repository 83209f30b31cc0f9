"""`validate` and `schema`."""

import json
from collections import Counter
from pathlib import Path

import click

from agentgate.agents.base import Workplace
from agentgate.agents.build import build_agent
from agentgate.cli.console import console
from agentgate.load.project import Options
from agentgate.load.schema import config_schema
from agentgate.phrase import count


def validate(*, config: Path, model: str | None, execution_mode: str, as_json: bool) -> None:
    with console(as_json=as_json) as shell:
        project = shell.load(config, Options(model=model, mock=execution_mode == "mock"))
        # The files of recorded answers are read here; nothing is started.
        stored = [s.name for s in project.config.suites if project.config.kind != "live"]
        if stored:
            build_agent(project, stored, Workplace(project.file.parent, shell.environment))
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
                    "notes": project.notes,
                    "suites": suites,
                    "contracts": contracts,
                    "cases": cases,
                }
            )
        for note in project.notes:
            shell.say(f"Note: {note}")
        shell.say(
            f"{project.file} is valid: {count(len(project.cases), 'case')} in {count(len(suites), 'suite')},"
            f" {count(len(contracts), 'contract')}."
        )


def schema() -> None:
    click.echo(json.dumps(config_schema(), indent=2))
