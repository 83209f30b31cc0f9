"""Running and judging."""

from typing import Any

import click

from agentgate.cli import flags

_locked = click.option("--locked", is_flag=True, help="Fail if the cases are not those of the baseline.")
_baseline = click.option(
    "--baseline", metavar="RUN", help="A file, id or tag to compare with. [default: .agentgate/baseline.json]"
)

_setup = click.option(
    "--setup", default="", metavar="COMMAND", help="Installs the packages of the --base checkout."
)
_resume = click.option(
    "--resume", is_flag=True, help="Keep an unfinished run's trials, and run what is missing."
)


@click.command()
@flags.config
@flags.models
@flags.replay
@_baseline
@_locked
@click.option("--no-baseline", is_flag=True, help="Compare with nothing.")
@click.option("--out", type=flags.FILE, help="Also write the run here.")
@flags.reports
@flags.filters
@flags.concurrency
@click.option("--runs", type=click.IntRange(1, 1000), metavar="N", help="Exactly N trials of every case.")
@click.option("--base", metavar="COMMIT", help="Check out this commit to tell drift from the change's doing.")
@click.option("--base-url", metavar="URL", help="The same, with a running copy of the base version.")
@_setup
@flags.shard
@_resume
def run(**options: Any) -> None:
    """Run the cases and judge the agent against its baseline."""
    from agentgate.cli import run

    run.run(**options)


@click.command()
@flags.config
@flags.models
@flags.replay
@click.option("--out", type=flags.FILE, help="Where to store it. [default: .agentgate/baseline.json]")
@click.option(
    "--baseline", "previous", metavar="RUN", help="Bring this baseline up to date instead of starting anew."
)
@click.option(
    "--accept", multiple=True, metavar="ID", help="Take this case's drop as the new normal. Takes globs."
)
@flags.reports
@flags.concurrency
@flags.shard
@_resume
def baseline(**options: Any) -> None:
    """Measure the agent deeply enough to gate against."""
    from agentgate.cli import run

    run.baseline(**options)


@click.command()
@click.argument("run", required=False)
@click.option(
    "--baseline", metavar="RUN", help="A file, id or tag. [default: the one that it was judged against]"
)
@_locked
@flags.beside
@flags.reports
def compare(**options: Any) -> None:
    """Judge a stored run (a file, id or tag; the latest by default) without calling the agent."""
    from agentgate.cli import compare

    compare.compare(**options)


@click.command()
@click.argument("runs", type=flags.FILE, nargs=-1, required=True)
@click.option("--out", type=flags.FILE, required=True, help="Where to write the whole run, or the baseline.")
@click.option("--config", type=flags.PATH, help="The config. [default: the shards' own]")
@_baseline
@_locked
@click.option("--no-calls", is_flag=True, help="Only join. If more trials are needed, it is incomplete.")
@click.option("--base", metavar="COMMIT", help="As for `run`. The shards need the same.")
@_setup
@flags.reports
@flags.concurrency
def merge(**options: Any) -> None:
    """Join shards, make the further trials that the gate asks for, and judge."""
    from agentgate.cli import merge

    merge.merge(**options)


@click.command("update-golden")
@flags.config
@flags.filters
@flags.concurrency
def update_golden(**options: Any) -> None:
    """Run the cases that have golden files once, and write their outputs to those files."""
    from agentgate.cli import golden

    golden.update(**options)


COMMANDS = [run, baseline, compare, merge, update_golden]
