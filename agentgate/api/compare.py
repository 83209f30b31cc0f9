"""`compare`: deciding on a stored run again, without calling the agent."""

from pathlib import Path

from agentgate.api.arguments import PathArgument, RunArgument, resolve_run, to_path
from agentgate.api.context import RunContext
from agentgate.api.result import RunResult
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, load_copy, require_baseline
from agentgate.api.targets import check_output_paths
from agentgate.errors import AgentgateError, UsageError
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.memory import report_lack_of_memory
from agentgate.store.history import LATEST
from agentgate.store.state import StateFolder


def compare(
    run: RunArgument | None = None,
    *,
    baseline: RunArgument | None = None,
    locked: bool = False,
    config: PathArgument | None = None,
    markdown: PathArgument | None = None,
    junit: PathArgument | None = None,
    context: RunContext | None = None,
) -> RunResult:
    """Compare a run with a baseline, as `agentgate compare` does.

    Each may be a result, a path, an id or a tag. `run` defaults to the latest run, and `baseline` to the
    one that the run was compared with. Ids and tags are looked up in the history beside `config`,
    which for a result defaults to its own.
    """
    context = context or RunContext()
    reports = to_path(markdown), to_path(junit)
    if config is None and isinstance(run, RunResult):
        config = run.run.config
    with report_lack_of_memory(), context.redacting():
        head = _find_head(run, to_path(config))
        if baseline is not None:
            against = require_baseline(resolve_run(baseline, to_path(config)))
        else:
            against = _find_default_baseline(run, head)
        check_output_paths(list(reports), [head.path, against.path])
        decision = head.decide(against)
        if locked:
            decision = apply_locked_flag(decision)
        result = RunResult(decision.run, decision, context.redactor)
        result.write_reports(*reports)
        return result


def _find_head(run: RunArgument | None, config: Path | None) -> StoredRun:
    if run is None or (isinstance(run, str) and run == LATEST and not Path(run).is_file()):
        state = StateFolder(locate_history(config).path.parent)
        if state.may_lack_last_run():
            hint = "Run it again, or name a stored run by its file or its id."
            raise AgentgateError(
                "the last run may not have been stored, so there is none to compare", hint=hint
            )
        # Not the history's newest entry, which may be a baseline that was measured since.
        if run is None and state.latest.exists():
            return resolve_run(state.latest, config)
    return resolve_run(run, config)


def _find_default_baseline(run: RunArgument | None, head: StoredRun) -> StoredRun:
    if isinstance(run, RunResult) and run.decision and (used := run.decision.baseline):
        return load_copy(used, head.history)
    found = head.baseline() or head.local_baseline()
    if found is None:
        hint = "Name one with `--baseline`, or see the run alone with `agentgate history show`."
        raise UsageError(f"there is no baseline to compare `{head.name}` with", hint=hint)
    return found
