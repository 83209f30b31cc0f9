"""Measuring a suite and drafting cases."""

import click

COMMANDS: list[click.Command] = []
