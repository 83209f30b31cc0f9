"""Past runs."""

from pathlib import Path

import click

beside = click.option(
    "--config", type=click.Path(path_type=Path), help="The config, or its folder, whose runs are meant."
)

COMMANDS: list[click.Command] = []
