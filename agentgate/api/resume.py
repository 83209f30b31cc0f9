"""Resuming from a stored run: checking that it measured the same thing, and taking over its trials."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agentgate import canonical
from agentgate.errors import UsageError
from agentgate.gate.change_gate import ChangeGate
from agentgate.gate.shards import describe_mismatch
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.replay import Replay, ReplayRole
from agentgate.records.run import Run
from agentgate.records.spec import dump_spec
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, Trial, TrialRole
from agentgate.records.verdict import Cause
from agentgate.runner.git import SOURCE_FILE, run_git
from agentgate.runner.request import RunRequest

_SKIPPED_FOLDER = re.compile(r"\.|(?:node_modules|__pycache__)$")
# Outside git the config may lie in a home folder, which is far too large to read whole.
_MAX_FILES_OUTSIDE_GIT = 2000


class CannotResume(UsageError):
    """The stored trials measured something else."""


class InputsChanged(CannotResume):
    """The stored trials were made with other environment variables, or other files outside git."""


def run_fingerprint(request: RunRequest, run: Run) -> str:
    """Return a digest of the settings and code that decide a trial, apart from its case.

    Spending caps are left out, so that a run can be resumed after one is raised.
    """
    config = request.project.config
    gate = replace(config.gate, max_calls=None, max_cost_usd=None, max_trial_cost_usd=None, deadline=None)
    suites = tuple(replace(suite, cases=None, columns=None, checks=()) for suite in config.suites)
    settings = canonical.to_json(dump_spec(replace(config, gate=gate, suites=suites, concurrency=1)))
    agent_files = [file.sha256 for file in run.files if file.role == "agent"]
    # Redacted, so that renewing a key changes nothing and no digest of a key is stored.
    return canonical.digest([request.redactor(settings), _digest_code(request), agent_files])


def resume_trials(run: Run, earlier: Run) -> None:
    """Give a new run those trials of an earlier attempt that still hold. Raises `CannotResume`.

    A crash is run again, because its cause may have been outside the agent and may have gone.
    """
    _require_same_run(run, earlier)
    before = earlier.local_inputs
    now = run.local_inputs
    if before and now and before != now:
        what = "an environment variable" if before.variables != now.variables else "a file outside git"
        raise InputsChanged(f"{what} has changed")
    cases = [replace(case, trials=list(map(_reopen_crash, case.trials))) for case in earlier.cases]
    adopt_trials(run, replace(earlier, cases=cases))


def is_finished(run: Run, baseline: Run | None) -> bool:
    """Return whether a stored run ended by itself, with no trial left to make up for."""
    if run.stop or _has_unrun_case(run, baseline):
        return False
    return all(case.trials[-1].outcome in COMPLETED_OUTCOMES for case in run.cases if case.trials)


def _has_unrun_case(run: Run, baseline: Run | None) -> bool:
    without_trials = [case for case in run.cases if not case.trials]
    if run.shard or not without_trials:
        return False
    if not all(case.replays for case in without_trials):
        return True
    # Only the gate can tell whether the replays settled these cases, or sent them live.
    return any(reason.cause is Cause.STOPPED_EARLY for reason in ChangeGate(run, baseline).assess().reasons)


def _reopen_crash(trial: Trial) -> Trial:
    return replace(trial, outcome=Outcome.OUTAGE) if trial.outcome is Outcome.CRASHED else trial


def _require_same_run(run: Run, earlier: Run) -> None:
    problem = "it is another shard" if run.shard != earlier.shard else describe_mismatch(earlier, run)
    if problem:
        hint = "Start a new run, or undo the change."
        raise CannotResume(f"the stored run cannot be continued: {problem}", hint=hint)


def adopt_trials(run: Run, earlier: Run) -> None:
    """Give a new run the completed trials of an earlier one. Raises `CannotResume`."""
    _require_same_run(run, earlier)
    retry_contracts = [
        contract.name
        for contract in run.policy.contracts
        if contract.failure_mode is FailureMode.RETRY and not run.is_deterministic
    ]
    keeps_base = bool(
        run.base and earlier.base and earlier.base.is_proved and run.base.label == earlier.base.label
    )
    stored = {case.key: case for case in earlier.cases}
    for case in run.cases:
        trials = [trial for trial in stored[case.key].trials if keeps_base or not _compares_with_base(trial)]
        case.trials = _select_reusable(trials, retry_contracts)
        case.ran_after = stored[case.key].ran_after
        case.no_tape = stored[case.key].no_tape
        case.replays = _select_reusable_replays(stored[case.key].replays, keeps_base=keeps_base)
    if run.base and keeps_base:
        run.base = replace(run.base, is_proved=True)
    run.checker_files = dict(earlier.checker_files)
    run.seconds = earlier.seconds


def _select_reusable_replays(replays: tuple[Replay, ...], *, keeps_base: bool) -> tuple[Replay, ...]:
    """Replays cost no model call, so a case plays its tapes anew if one crashed or met an outage."""
    if any(
        replay.trial and replay.trial.outcome not in (Outcome.PASSED, Outcome.FAILED) for replay in replays
    ):
        return ()
    return tuple(
        replay
        for replay in replays
        if (replay.trial or replay.divergence)
        and (keeps_base or replay.role in (ReplayRole.HEAD, ReplayRole.PACED))
    )


def _compares_with_base(trial: Trial) -> bool:
    """Whether a trial is of use only together with a proved base. A violated contract always counts."""
    if trial.role is TrialRole.BESIDE:
        return not any(result.violated for result in trial.contracts)
    return trial.role in BASE_ROLES


def _select_reusable(trials: list[Trial], retry_contracts: list[str]) -> list[Trial]:
    unfinished = [trial for trial in trials if trial.outcome not in COMPLETED_OUTCOMES]
    completed = [
        trial for trial in trials if trial.outcome in COMPLETED_OUTCOMES and not _is_provisional(trial)
    ]
    finished: list[Trial] = []
    for attempt in _group_with_retries(completed):
        if _still_has_retries(attempt, retry_contracts):
            unfinished += [_without_results(trial, retry_contracts) for trial in attempt]
        else:
            finished += attempt
    # A contract that an unfinished trial violated stays violated. Marked as an outage, it is run again.
    violating = [
        replace(trial, outcome=Outcome.OUTAGE)
        for trial in unfinished
        if any(result.violated for result in trial.contracts)
    ]
    return violating + finished


def _is_provisional(trial: Trial) -> bool:
    """Whether it is a failure inferred for a replay that left its recording. Alone, it would hide the gap."""
    return trial.outcome is Outcome.FAILED and not trial.usage.calls


def _group_with_retries(trials: list[Trial]) -> list[list[Trial]]:
    """Group each trial with the retries that a `retry` contract made after it."""
    attempts: list[list[Trial]] = []
    for trial in trials:
        if trial.role is TrialRole.RETRY and attempts:
            attempts[-1].append(trial)
        else:
            attempts.append([trial])
    return attempts


def _still_has_retries(attempt: list[Trial], retry_contracts: list[str]) -> bool:
    first, *retries = attempt
    if len(retries) >= CONTRACT_RETRIES:
        return False
    return any(
        first.violates(contract) and not any(retry.upholds(contract) for retry in retries)
        for contract in retry_contracts
    )


def _without_results(trial: Trial, contracts: list[str]) -> Trial:
    results = tuple(result for result in trial.contracts if result.contract not in contracts)
    return replace(trial, contracts=results, error="its retries were cut short")


def _digest_code(request: RunRequest) -> str:
    """Digest the repository as it is on disk, except the config and cases, which are compared by meaning."""
    project = request.project
    root = project.root
    config_and_cases = {str(project.file), *(case.place.file for case in project.cases)}
    excluded = {os.path.relpath(os.path.realpath(file), root) for file in config_and_cases}

    def list_files(*flags: str) -> list[str]:
        return (run_git(root, request.environment, "ls-files", "-z", *flags, "--", ":/") or "").split("\0")

    digest = hashlib.sha256()
    index = list_files("--stage")
    for entry in index:
        if entry.partition("\t")[2] not in excluded:
            digest.update(entry.encode())
    if any(index):
        modified = list_files("--modified")
        untracked = list_files("--others", "--exclude-standard")
    else:
        modified = []
        untracked = list(islice(_walk_files(root), _MAX_FILES_OUTSIDE_GIT))
    for path in (*modified, *filter(SOURCE_FILE.fullmatch, untracked)):
        if path and path not in excluded:
            digest.update(path.encode())
            with suppress(OSError), (root / path).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _walk_files(root: Path) -> Iterator[str]:
    """Yield the files under `root` breadth first, without hidden folders and installed packages."""
    folders = [root]
    for folder in folders:
        _, subfolders, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" not in files:
            yield from (os.path.relpath(folder / name, root) for name in sorted(files))
            folders += (folder / name for name in sorted(subfolders) if not _SKIPPED_FOLDER.match(name))
        del folders[_MAX_FILES_OUTSIDE_GIT:]
