"""Signed evidence."""

import click

COMMANDS: list[click.Command] = []
