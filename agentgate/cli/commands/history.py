"""Past runs."""

from typing import Any

import click

from agentgate.cli import flags
from agentgate.records.trend import MAX_TREND_POINTS

_run = click.argument("run", required=False)
_force = click.option("--force", is_flag=True, help="Move the tag if it is on another run.")
_tag = click.option("--tag", metavar="NAME", help="Also tag the run.")


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if bare else args)


@click.group(cls=_ListsByDefault)
def history() -> None:
    """List, show, tag, import and prune past runs.

    RUN is a file, an id, the start of an id or of its last part, or a tag. It defaults to the latest.
    """


@history.command("list")
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, metavar="N", help="0 is all.")
@click.option("--tagged", is_flag=True, help="Only runs with a tag.")
@flags.beside
@flags.as_json
def list_runs(**options: Any) -> None:
    """List the stored runs, the latest first. This is the default."""
    from agentgate.cli.history import listing

    listing.list_runs(**options)


@history.command()
@_run
@click.option("--out", type=flags.FILE, help="Also write the run, or the baseline, here.")
@flags.beside
@flags.as_json
def show(**options: Any) -> None:
    """Report on a run, against the baseline that it had."""
    from agentgate.cli.history import runs

    runs.show(**options)


@history.command()
@click.argument("name")
@_run
@_force
@flags.beside
@flags.as_json
def tag(**options: Any) -> None:
    """Name a run as a baseline, and keep it from being pruned."""
    from agentgate.cli.history import runs

    runs.tag(**options)


@history.command()
@click.argument("name")
@flags.beside
@flags.as_json
def untag(**options: Any) -> None:
    """Remove a tag. The run stays."""
    from agentgate.cli.history import runs

    runs.untag(**options)


@history.command()
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Spare the latest N runs.")
@click.option("--older-than", type=click.IntRange(0, 100_000), metavar="DAYS", help="Spare newer runs.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@flags.beside
@flags.as_json
def prune(**options: Any) -> None:
    """Remove old runs, but no tagged one and no baseline in use."""
    from agentgate.cli.history import runs

    runs.prune(**options)


@history.command("import")
@click.argument("file", type=flags.PATH)
@_tag
@_force
@flags.beside
@flags.as_json
def import_file(**options: Any) -> None:
    """Add a run file, or an artifact as a zip or a folder."""
    from agentgate.cli.history import importing

    importing.import_file(**options)


@history.command()
@click.argument("pull_request", type=click.IntRange(1))
@click.option("--repo", metavar="OWNER/NAME", help="[default: git's remote `origin`]")
@click.option("--workflow", default="agentgate.yml", show_default=True, metavar="FILE", help="The gate's.")
@click.option("--name", default="", metavar="NAME", help="The action's `name` input, if it has one.")
@_tag
@_force
@flags.beside
@flags.as_json
def fetch(**options: Any) -> None:
    """Add a pull request's run from GitHub. Needs GH_TOKEN."""
    from agentgate.cli.history import importing

    importing.fetch(**options)


@history.command()
@_run
@click.option(
    "--window", type=click.IntRange(2, MAX_TREND_POINTS), default=20, show_default=True, help="How many runs."
)
@click.option("--branch", metavar="NAME", help="Only runs on this branch.")
@click.option("--fail-on-regression", is_flag=True, help="Exit with 1 if the pass rate is falling.")
@flags.beside
@flags.as_json
def trend(**options: Any) -> None:
    """Pass rate, cost and latency from run to run."""
    from agentgate.cli.history import trend

    trend.trend(**options)


@click.command()
@_run
@click.option("--against", required=True, metavar="RUN", help="The reference: a tag, an id or a file.")
@click.option(
    "--latency-rise",
    type=click.FloatRange(0, min_open=True),
    default=0.25,
    show_default=True,
    metavar="SHARE",
    help="The rise in latency that counts as drift.",
)
@flags.beside
@flags.as_json
def drift(**options: Any) -> None:
    """Tell whether a run has moved away from a frozen reference."""
    from agentgate.cli.history import drift

    drift.drift(**options)


COMMANDS = [history, drift]
