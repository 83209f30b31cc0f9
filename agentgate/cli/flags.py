"""The flags that several commands share, as click decorators, and the parsing of their values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agentgate import limits
from agentgate.errors import UsageError

_Command = TypeVar("_Command", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
PROPORTION = click.FloatRange(0, 1)


def _combine(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    """Return one decorator that adds all the options, which `--help` lists in the order given."""

    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


config = click.argument("config", type=PATH, default=".")
settings_config = click.option(
    "--config", type=PATH, help="A config whose judge, providers and prices apply."
)
history_config = click.option("--config", type=PATH, help="The config, or its folder, whose runs are meant.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
concurrency = click.option(
    "--concurrency",
    type=click.IntRange(1, limits.MAX_CONCURRENCY),
    metavar="N",
    help="Agent calls at a time.",
)
model = click.option("--model", metavar="PROVIDER:MODEL", help="The model of every `prompt` agent.")
execution_mode = click.option(
    "--execution-mode",
    type=click.Choice(["live", "mock"]),
    default="live",
    help="mock: answer AgentCarousel fixtures from their mocks, which tests the fixtures alone.",
)
replay = _combine(
    click.option("--replay", is_flag=True, help="Answer models and tools from the recordings."),
    click.option("--replay-tools", is_flag=True, help="Call live models, and replay only the tools."),
)
live = click.option(
    "--live", is_flag=True, help="Play none of the baseline's tapes: every case calls the model."
)
reports = _combine(
    click.option("--markdown", type=FILE, help="Write the report as Markdown."),
    click.option("--junit", type=FILE, help="Write the report as JUnit XML."),
    as_json,
)

_FILTER_HELP = "Run only this {}. Takes globs, and may be repeated."
filters = _combine(
    click.option("--suite", multiple=True, metavar="NAME", help=_FILTER_HELP.format("suite")),
    click.option("--case", multiple=True, metavar="ID", help=_FILTER_HELP.format("case")),
    click.option("--tag", multiple=True, metavar="TAG", help=_FILTER_HELP.format("tag")),
)

baseline = click.option(
    "--baseline", metavar="RUN", help="A file, id or tag to compare with. [default: .agentgate/baseline.json]"
)
accept = click.option(
    "--accept", multiple=True, metavar="ID", help="Take this case's drop as the new normal. Takes globs."
)
locked = click.option("--locked", is_flag=True, help="Fail if the cases are not those of the baseline.")
setup = click.option(
    "--setup", default="", metavar="COMMAND", help="Installs the packages of the --base checkout."
)
shard = click.option("--shard", metavar="I/N", help="Run one share of the cases, for `merge` to judge.")
resume = click.option(
    "--resume", is_flag=True, help="Keep an unfinished run's trials, and run what is missing."
)

prompt = click.option(
    "--prompt", type=FILE, help="The file that the agent reads. [default: the `prompt` agent's]"
)
writer_max_tokens = click.option(
    "--max-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="The most for one answer of the model that writes.",
)


def parse_model_names(listed: str, minimum: int = 2) -> list[str]:
    """Split a comma-separated list of models. Raises `UsageError` if there are too few or one repeats."""
    names = [name.strip() for name in listed.split(",") if name.strip()]
    if len(names) < minimum or len(set(names)) < len(names):
        hint = "For example: --models openai:gpt-6-luna,anthropic:claude-haiku-4-5"
        raise UsageError(f"name at least {minimum} different models, with commas between them", hint=hint)
    return names
