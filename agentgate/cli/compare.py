"""`compare`."""

from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import find_baseline, find_run, load_from_file
from agentgate.api.targets import check_output_paths
from agentgate.cli.console import ReportFiles, open_console
from agentgate.errors import UsageError
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.store.state import StateFolder


def compare(
    *,
    run: str | None,
    baseline: str | None,
    locked: bool,
    config: Path | None,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        history = locate_history(config)
        # A baseline that was measured since is what the latest run would be compared with, not the change.
        latest = StateFolder(history.path.parent).latest
        now = load_from_file(latest, history) if run is None and latest.exists() else find_run(run, config)
        before = find_baseline(baseline, config) if baseline is not None else now.baseline()
        before = before or now.local_baseline()
        if before is None:
            hint = "Name one with `--baseline`, or see the run alone with `agentgate history show`."
            raise UsageError(f"there is no baseline to compare `{now.name}` with", hint=hint)
        check_output_paths([markdown, junit], [now.path, before.path])
        decision = now.decide(before)
        shell.exit_with_report(
            apply_locked_flag(decision) if locked else decision, ReportFiles(markdown, junit), None
        )
