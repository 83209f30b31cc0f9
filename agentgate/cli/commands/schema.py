"""`agentgate schema`: prints the JSON Schema of the config file."""

import json

import click

from agentgate.config.schema import build_config_schema


@click.command()
def schema() -> None:
    """Print the JSON Schema of agentgate.yaml, for editors."""
    click.echo(json.dumps(build_config_schema(), indent=2))
