"""Going on from a stored run: its evidence stands, and only what is missing is run."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from agentgate import canonical
from agentgate.api.git import NEW_CODE, run_git
from agentgate.api.request import RunRequest
from agentgate.errors import UsageError
from agentgate.gate.shards import describe_mismatch
from agentgate.records.contracts import CONTRACT_RETRIES, FailureMode
from agentgate.records.run import Run
from agentgate.records.spec import dump_spec
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, Trial, TrialRole


class CannotResume(UsageError):
    """The stored trials measured something else."""


_NOT_THE_AGENTS = re.compile(r"\.|(?:node_modules|__pycache__)$")
# The config may lie in a home folder.
_MOST_OUTSIDE_GIT = 2000


def run_fingerprint(request: RunRequest, run: Run) -> str:
    """What decides a trial besides its case. Caps are left out, so that one can be raised to go on."""
    config = request.project.config
    gate = replace(config.gate, max_calls=None, max_cost_usd=None, deadline=None)
    suites = tuple(replace(suite, cases=None, columns=None, checks=()) for suite in config.suites)
    settings = canonical.to_json(dump_spec(replace(config, gate=gate, suites=suites, concurrency=1)))
    # Masked, so that a renewed key changes nothing and no digest of one is stored.
    read = [file.sha256 for file in run.files if file.role == "agent"]
    return canonical.digest([request.redactor(settings), _code(request), read])


def adopt(run: Run, earlier: Run) -> None:
    """Give a new run the earlier one's evidence, case by case. Raises `CannotResume`."""
    problem = "it is another shard" if run.shard != earlier.shard else describe_mismatch(earlier, run)
    if problem:
        raise CannotResume(
            f"the stored run cannot be continued: {problem}", hint="Start a new run, or undo the change."
        )
    retried = [
        c.name
        for c in run.policy.contracts
        if c.failure_mode is FailureMode.RETRY and not run.is_deterministic
    ]
    stored = {case.key: case.trials for case in earlier.cases}
    for case in run.cases:
        trials = [trial for trial in stored[case.key] if run.base or trial.role not in BASE_ROLES]
        whole, cut = _attempts(
            [t for t in trials if t.outcome in COMPLETED_OUTCOMES and not _foreseen(t)], retried
        )
        lost = [t for t in trials if t.outcome not in COMPLETED_OUTCOMES] + [
            _unretried(t, retried) for t in cut
        ]
        # A contract that was broken on the way stays broken. As a lost call, its trial can be made again.
        broken = [replace(t, outcome=Outcome.OUTAGE) for t in lost if any(c.violated for c in t.contracts)]
        case.trials = broken + whole
    run.seconds = earlier.seconds


def _foreseen(trial: Trial) -> bool:
    """A failure worked out for a replay that strayed. Kept alone, it would hide the gap in the recording."""
    return trial.outcome is Outcome.FAILED and not trial.usage.calls


def _unretried(trial: Trial, retried: list[str]) -> Trial:
    results = tuple(result for result in trial.contracts if result.contract not in retried)
    return replace(trial, contracts=results, error="its retries were cut short")


def _attempts(trials: list[Trial], contracts: list[str]) -> tuple[list[Trial], list[Trial]]:
    """Those with a result, and those whose retries were cut short, which can get none."""
    attempts: list[list[Trial]] = []
    for trial in trials:
        if trial.role is TrialRole.RETRY and attempts:
            attempts[-1].append(trial)
        else:
            attempts.append([trial])

    def is_open(first: Trial, *retries: Trial) -> bool:
        unmet = (c for c in contracts if first.violates(c) and not any(t.upholds(c) for t in retries))
        return len(retries) < CONTRACT_RETRIES and any(unmet)

    whole: list[Trial] = []
    cut: list[Trial] = []
    for attempt in attempts:
        (cut if is_open(*attempt) else whole).extend(attempt)
    return whole, cut


def _code(request: RunRequest) -> str:
    """The files that git tracks, as they are on disk, but for those that are compared by meaning."""
    project = request.project
    root, digest = project.root, hashlib.sha256()
    files = {str(project.file), *(case.place.file for case in project.cases)}
    apart = {os.path.relpath(os.path.realpath(file), root) for file in files}

    def listed(*flags: str) -> list[str]:
        return (run_git(root, request.environment, "ls-files", "-z", *flags, "--", ":/") or "").split("\0")

    tracked = listed("--stage")
    for entry in tracked:
        if entry.partition("\t")[2] not in apart:
            digest.update(entry.encode())
    # Of the files that are not yet added, only programs: the others may be this command's own output.
    if any(tracked):
        changed, others = listed("--modified"), listed("--others", "--exclude-standard")
    else:
        changed, others = [], list(islice(_files_under(root), _MOST_OUTSIDE_GIT))
    for path in (*changed, *filter(NEW_CODE.fullmatch, others)):
        if path and path not in apart:
            digest.update(path.encode())
            with suppress(OSError), (root / path).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _files_under(root: Path) -> Iterator[str]:
    """The nearest first, without hidden folders and installed packages."""
    folders = [root]
    for folder in folders:
        _, inner, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" not in files:
            yield from (os.path.relpath(folder / name, root) for name in sorted(files))
            folders += (folder / name for name in sorted(inner) if not _NOT_THE_AGENTS.match(name))
        del folders[_MOST_OUTSIDE_GIT:]
