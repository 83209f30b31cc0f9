"""Flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agentgate import limits

_F = TypeVar("_F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
SHARE = click.FloatRange(0, 1)

config = click.argument("config", type=PATH, default=".")
settings = click.option("--config", type=PATH, help="A config whose judge, providers and prices apply.")
beside = click.option("--config", type=PATH, help="The config, or its folder, whose runs are meant.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
concurrency = click.option(
    "--concurrency",
    type=click.IntRange(1, limits.MAX_CONCURRENCY),
    metavar="N",
    help="Agent calls at a time.",
)
model = click.option("--model", metavar="PROVIDER:MODEL", help="The model of every `prompt` agent.")
shard = click.option("--shard", metavar="I/N", help="Run one share of the cases, for `merge` to judge.")


def reports(command: _F) -> _F:
    command = click.option("--junit", type=FILE, help="Write the report as JUnit XML.")(as_json(command))
    return click.option("--markdown", type=FILE, help="Write the report as Markdown.")(command)


def models(command: _F) -> _F:
    command = click.option(
        "--execution-mode",
        type=click.Choice(["live", "mock"]),
        default="live",
        help="mock: answer AgentCarousel fixtures from their mocks, which tests the fixtures alone.",
    )(command)
    return model(command)


def replay(command: _F) -> _F:
    tools = click.option("--replay-tools", is_flag=True, help="Call live models, and replay only the tools.")
    return click.option("--replay", is_flag=True, help="Answer models and tools from the recordings.")(
        tools(command)
    )


def filters(command: _F) -> _F:
    for name, value in (("tag", "TAG"), ("case", "ID"), ("suite", "NAME")):
        text = f"Run only this {name}. Takes globs, and may be repeated."
        command = click.option(f"--{name}", f"{name}s", multiple=True, metavar=value, help=text)(command)
    return command
