"""The workspace page."""

import click

COMMANDS: list[click.Command] = []
