"""`agentgate metrics`: prints reliability and coverage figures for stored runs."""

from pathlib import Path

import click

from agentgate.api.history import load_recent_runs
from agentgate.api.stored_runs import find_run
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.config.project import LoadOptions
from agentgate.datasets.tool_definitions import read_tools
from agentgate.errors import UsageError
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.records.run import Run
from agentgate.report.metrics import format_metrics


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--last", type=click.IntRange(1, 1000), metavar="N", help="Take the last N runs of the history together."
)
@click.option("--k", type=click.IntRange(1, 100), metavar="K", help="Show pass^1 to pass^K.")
@click.option("--tools", type=flags.FILE, help="The agent's tool definitions, to measure their coverage.")
@click.option("--config", type=flags.PATH, help="The config whose history and tools are used.")
@flags.as_json
def metrics(
    *,
    runs: tuple[str, ...],
    last: int | None,
    k: int | None,
    tools: Path | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Show injection resistance, stability, coverage and pass^k of stored runs.

    A RUN is a file, an id or a tag; the default is the latest.
    """
    with open_console(as_json=as_json) as console:
        if runs and last:
            raise UsageError("name runs, or give `--last`, not both")
        if last:
            stored_runs = load_recent_runs(last, config)
        else:
            stored_runs = [find_run(name, config) for name in runs or [None]]
        oldest_first = sorted((stored.run for stored in stored_runs), key=lambda run: run.started)
        if tools:
            tool_names = [tool.name for tool in read_tools(tools)]
        else:
            tool_names = _find_configured_tools(console, oldest_first[-1], config)
        result = compute_metrics(oldest_first, tool_names, k)
        if as_json:
            console.print_json(result.to_json())
        console.echo(format_metrics(result))


def _find_configured_tools(console: Console, run: Run, config: Path | None) -> list[str]:
    """Return the config's tool names, if it loads and is this run's config. Only coverage needs them."""
    if not any(trial.usage.tool_calls is not None for trial in run.trials()):
        return []
    from agentgate.generate.agent_profile import find_declared_tools

    try:
        project = console.context.load_project(config or Path(), LoadOptions(only_validating=True))
        if {case.key for case in project.cases}.isdisjoint(case.key for case in run.cases):
            return []
        return [tool.name for tool in find_declared_tools(project)]
    except UsageError as error:
        if config:
            console.warn(f"the agent's tools are not known: {error}")
        return []
