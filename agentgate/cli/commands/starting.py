"""Starting a project and checking its files."""

from pathlib import Path
from typing import Any

import click

from agentgate.cli.commands import flags


@click.command()
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="Leave the project in this new folder."
)
@flags.as_json
def demo(**options: Any) -> None:
    """See three regressions caught, with no keys and no set-up."""
    from agentgate.cli import demo

    demo.demo(**options)


@click.command()
@flags.config
@flags.models
@click.option("--strict", is_flag=True, help="Exit with 2 if a case has checks that cannot fail.")
@flags.as_json
def validate(**options: Any) -> None:
    """Check the files, and find checks that cannot fail, without calling anything."""
    from agentgate.cli import validate

    validate.validate(**options)


@click.command()
def schema() -> None:
    """Print the JSON Schema of agentgate.yaml, for editors."""
    from agentgate.cli import validate

    validate.schema()


COMMANDS = [demo, validate, schema]
