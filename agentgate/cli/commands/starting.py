"""Starting a project and checking its files."""

from pathlib import Path
from typing import Any

import click

from agentgate.cli import flags

AGENTS = ("sample", "python", "node", "command", "http", "prompt", "recorded")


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and take the usual answers.")
@click.option(
    "--agent", type=click.Choice(AGENTS), help="The type of agent; else a sample that needs no keys."
)
@click.option("--target", metavar="TEXT", help="The agent's function, module, command, address or file.")
@click.option("--model", metavar="PROVIDER:MODEL", help="For a `prompt` agent, or AgentCarousel's fixtures.")
@click.option("--action", metavar="OWNER/REPO@REF", help="Where the workflow gets agentgate from.")
@click.option("--baseline", is_flag=True, help="Also measure the baseline, which calls the agent.")
def init(**options: Any) -> None:
    """Write a config, first cases and the workflow, overwriting nothing."""
    from agentgate.cli.starting import init

    init.init(**options)


@click.command()
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="Leave the project in this new folder."
)
@flags.as_json
def demo(**options: Any) -> None:
    """See three regressions caught, with no keys and no set-up."""
    from agentgate.cli.starting import demo

    demo.demo(**options)


@click.command()
@flags.config
@flags.models
@click.option("--strict", is_flag=True, help="Exit with 2 if a case has checks that cannot fail.")
@flags.as_json
def validate(**options: Any) -> None:
    """Check the files, and find checks that cannot fail, without calling anything."""
    from agentgate.cli.starting import validate

    validate.validate(**options)


@click.command()
def schema() -> None:
    """Print the JSON Schema of agentgate.yaml, for editors."""
    from agentgate.cli.starting import validate

    validate.schema()


COMMANDS = [init, demo, validate, schema]
