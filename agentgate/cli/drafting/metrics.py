"""`metrics`."""

from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_run, load_from_history
from agentgate.cli.console import Console, open_console
from agentgate.config.project import LoadOptions
from agentgate.datasets.tool_definitions import read_tools
from agentgate.errors import UsageError
from agentgate.gate.analysis.metrics import compute_metrics
from agentgate.records.run import Run
from agentgate.report.metrics import format_metrics


def metrics(
    *,
    runs: tuple[str, ...],
    last: int | None,
    k: int | None,
    tools: Path | None,
    config: Path | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        if runs and last:
            raise UsageError("name runs, or give `--last`, not both")
        stored = _last(last, config) if last else [find_run(name, config) for name in runs or [None]]
        chosen = sorted((one.run for one in stored), key=lambda run: run.started)
        names = [tool.name for tool in read_tools(tools)] if tools else _tools_of(shell, chosen[-1], config)
        found = compute_metrics(chosen, names, k)
        if as_json:
            shell.print_json(found.to_json())
        shell.echo(format_metrics(found))


def _last(number: int, config: Path | None) -> list[StoredRun]:
    """Oldest first. A baseline holds trials of other days, and a carousel's runs are of other models."""
    history = locate_history(config)
    entries = [
        one for one in history.list_entries() if one.summary.role == "run" and not one.summary.carousel
    ]
    if not entries:
        hint = "Make one with `agentgate run`; a baseline is named by its id or file."
        raise UsageError(f"there is no run in `{history.path.parent}` yet", hint=hint)
    like = entries[0].summary
    alike = [one for one in entries if (one.summary.config, one.summary.kind) == (like.config, like.kind)]
    return [load_from_history(entry, history) for entry in reversed(alike[:number])]


def _tools_of(shell: Console, run: Run, config: Path | None) -> list[str]:
    """From the config, if it is at hand and is this run's. The other figures need none."""
    if not any(trial.usage.tool_calls is not None for trial in run.trials()):
        return []
    from agentgate.generate.agent_profile import find_declared_tools

    try:
        project = shell.load_project(config or Path(), LoadOptions(only_validating=True))
        is_its_own = not {case.key for case in project.cases}.isdisjoint(case.key for case in run.cases)
        return [tool.name for tool in find_declared_tools(project)] if is_its_own else []
    except UsageError as error:
        if config:
            shell.warn(f"the agent's tools are not known: {error}")
        return []
