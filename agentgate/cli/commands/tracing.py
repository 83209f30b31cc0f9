"""`trace`, and what can be done with traces."""

from pathlib import Path
from typing import Any

import click

from agentgate.cli import flags

_config = click.option(
    "--config", type=click.Path(path_type=Path), default=".", help="The project whose traces are meant."
)
_verbose = click.option("--verbose", "-v", is_flag=True, help="Shorten nothing, and show each request.")


@click.command()
@click.argument("name", metavar="[TRACE]", required=False)
@_config
@_verbose
@flags.as_json
def show(**options: Any) -> None:
    """Show a trace again: a file, an id, or the latest."""
    from agentgate.cli.recording import traces

    traces.show(**options)


@click.command()
@click.argument("old", metavar="[OLD]", required=False)
@click.argument("new", metavar="[NEW]", required=False)
@_config
@flags.as_json
def diff(**options: Any) -> None:
    """Compare two traces. NEW defaults to the latest, and OLD to the one before it."""
    from agentgate.cli.recording import traces

    traces.diff(**options)


@click.command()
@click.argument("name", metavar="[TRACE]", required=False)
@_config
@click.option(
    "--to", type=flags.FILE, help="Add the case to this YAML or JSONL file, in place of printing it."
)
@click.option("--id", "case_id", metavar="ID", help="The new case's id.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag for it. May be repeated.")
@click.option("--expected", metavar="TEXT", help="What the output should have been.")
@click.option(
    "--expect",
    type=click.Choice(["both", "output", "tools", "nothing"]),
    help="What must be the same again. Both by default; nothing if the trace failed.",
)
def save(**options: Any) -> None:
    """Make a case of a trace: a file, an id, or the latest."""
    from agentgate.cli.recording import traces

    traces.save(**options)


class _Trace(click.Command):
    """Its first argument is a config, unless it names one of `commands`."""

    commands = {str(command.name): command for command in (show, diff, save)}  # noqa: RUF012

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and args[0] in self.commands:
            return self.commands[args[0]].make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(
    cls=_Trace, epilog="Then: `trace show`, `trace diff` and `trace save`, each with its own --help."
)
@flags.config
@click.option("--case", metavar="ID", help="The case to run.")
@click.option("--input", "text", metavar="TEXT", help="An input to run, in place of a case. - reads stdin.")
@click.option("--input-json", "data", metavar="JSON", help="The same, for an input that is not text.")
@click.option("--suite", metavar="NAME", help="The suite of that case, or whose agent gets the input.")
@click.option("--agent", metavar="FUNCTION", help="module:function or file.js to call. It needs no config.")
@click.option("--model", metavar="PROVIDER:MODEL", help="The model of a `prompt` agent.")
@flags.replay
@click.option("--no-checks", "--no-contracts", "no_checks", is_flag=True, help="Apply no check or contract.")
@click.option("--redact", multiple=True, metavar="WORDS", help="Mask fields named so, such as name,address.")
@click.option("--out", type=flags.FILE, help="Write the trace here, and not to .agentgate/traces.")
@_verbose
@flags.as_json
def trace(**options: Any) -> None:
    """Call the agent once, and show its steps, tokens and contract results."""
    from agentgate.cli.recording import trace

    trace.trace(**options)
