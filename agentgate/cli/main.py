"""The program: its commands, and what holds for all of them."""

import atexit
import gc
from typing import Any

import click

from agentgate.cli.commands import (
    drafting,
    evidence,
    gating,
    history,
    improving,
    models,
    page,
    recording,
    starting,
)
from agentgate.version import __version__

_AREAS = (starting, gating, recording, models, history, page, evidence, drafting, improving)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A run makes many long-lived objects and few cycles, so the collector's passes, and its last one
        # at exit, would be a fifth of the time.
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(4)
        except ImportError as error:
            # Python's own exit code would be 1, which here means that the agent got worse.
            click.echo(f"error: agentgate is not fully installed: {error}", err=True)
            ctx.exit(3)


@click.group(
    cls=_Commands,
    commands=[command for area in _AREAS for command in area.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="agentgate")
def main() -> None:
    """A merge gate for AI agents that tells regression from noise.

    Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 error, 4 incomplete, 5 review.
    """
