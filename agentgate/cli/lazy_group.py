"""A click group that imports a command only when it is run, and gives every command `--verbose`.

Importing a command loads much of agentgate, which takes several times as long as printing `--help`.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click

VERBOSE_FLAG = "--verbose"
_VERBOSE_KEY = "agentgate.verbose"


class LazyGroup(click.Group):
    """A group whose command `some-name` is the function `some_name` in the module `package.some_name`."""

    def __init__(self, *, package: str, summaries: Mapping[str, str], **settings: Any) -> None:
        # The placeholders are enough for click to list the commands, and to suggest one after a typo.
        placeholders = [click.Command(name, help=summary) for name, summary in summaries.items()]
        super().__init__(commands=placeholders, **settings)
        self._package = package
        _add_verbose_flag(self)

    def load_command(self, name: str) -> click.Command:
        """Import and return the real command."""
        identifier = name.replace("-", "_")
        command: click.Command = getattr(import_module(f"{self._package}.{identifier}"), identifier)
        _add_verbose_flag(command)
        for subcommand in getattr(command, "commands", {}).values():
            _add_verbose_flag(subcommand)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, remaining = super().resolve_command(ctx, args)
        if name is None:
            return None, None, remaining
        return name, self.load_command(name), remaining


def is_verbose() -> bool:
    """Return whether `--verbose` was given, before or after the name of the running command."""
    context = click.get_current_context()
    # `trace` and `trace show` declare the flag themselves, because it also makes them print more.
    return bool(context.meta.get(_VERBOSE_KEY) or context.params.get("verbose"))


def _add_verbose_flag(command: click.Command) -> None:
    if any(VERBOSE_FLAG in parameter.opts for parameter in command.params):
        return
    option = click.Option(
        [VERBOSE_FLAG],
        is_flag=True,
        expose_value=False,
        callback=_remember_verbose,
        help="Log what is being done to standard error.",
    )
    command.params.append(option)


def _remember_verbose(context: click.Context, _option: click.Parameter, given: bool) -> None:
    # A group shares its `meta` with the commands under it.
    if given:
        context.meta[_VERBOSE_KEY] = True
