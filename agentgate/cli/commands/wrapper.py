"""`agentgate wrapper`: prints the `agentgate_tools` file that users copy into their project to wrap tools."""

from importlib.resources import files

import click

_WRAPPER_FILES = {"python": "agentgate_tools.py", "javascript": "agentgate_tools.mjs"}


@click.command()
@click.argument("language", type=click.Choice(list(_WRAPPER_FILES)))
def wrapper(*, language: str) -> None:
    """Print the file that wraps an agent's tools for recording."""
    source = files("agentgate.capture.scripts").joinpath(_WRAPPER_FILES[language])
    click.echo(source.read_bytes(), nl=False)
