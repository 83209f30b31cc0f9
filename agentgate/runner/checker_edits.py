"""Asks git which of the files that a run's checkers loaded were edited by the change."""

import os
from collections.abc import Collection
from pathlib import Path

from agentgate.records.run import Run
from agentgate.runner.check_digests import list_check_digests
from agentgate.runner.checker_files import index_checks, list_checkers, list_steps
from agentgate.runner.git import SOURCE_FILE, GitFailed, list_git_paths, run_git
from agentgate.runner.project_version import ProjectVersion
from agentgate.runner.request import ChangedFiles, RunRequest


def list_edited_checker_files(request: RunRequest, head: ProjectVersion, run: Run) -> tuple[str, ...]:
    """Return the files that differ from the base commit, of the checkers that it already had.

    The baseline's commit stands in for the base if the baseline holds no digests of these files.
    """
    if not run.checker_files:
        return ()
    changes = request.changed_files or _compare_with_baseline_commit(request)
    if changes is None:
        return ()
    checks = index_checks(head.cases, head.project.config.contracts)
    old_checkers = list_checkers(check for digest, check in checks.items() if digest in changes.old_checks)
    before = request.base_policy or request.stored_baseline
    old_cases = {case.key for case in before.cases} if before else set()
    old_steps = list_steps(case for case in head.cases if case.key in old_cases)
    adds_cases = any(case.key not in old_cases for case in run.cases)
    edited = set()
    for name in {
        name for checker in (*old_checkers, *old_steps) for name in run.checker_files.get(checker, ())
    }:
        path = Path(os.path.relpath(request.project.root / name, changes.repository))
        # New data is most likely for the new cases, if any, while new code can take the place of the old.
        is_for_new_cases = adds_cases and not SOURCE_FILE.fullmatch(path.as_posix())
        if (_is_listed(path, changes.added) and not is_for_new_cases) or _is_listed(path, changes.edited):
            edited.add(name)
    return tuple(sorted(edited))


def list_removed_checker_files(request: RunRequest, run: Run, baseline: Run | None) -> tuple[str, ...]:
    """Return the files that the run's checkers loaded for the baseline, and that the change removes.

    A checker that reads every rule in a folder, or a file if it exists, is weaker without one.
    """
    if baseline is None:
        return ()
    root = request.project.root
    loaded = {name for checker in run.checker_files for name in baseline.checker_files.get(checker, ())}
    removed = sorted(name for name in loaded if not (root / name).exists())
    if changes := request.changed_files:
        # The default branch may have removed others since the baseline.
        paths = {name: Path(os.path.relpath(root / name, changes.repository)) for name in removed}
        removed = [name for name in removed if _is_listed(paths[name], changes.edited)]
    return tuple(removed)


def _is_listed(path: Path, paths: Collection[str]) -> bool:
    """A folder on the way to the file is listed if it is a link."""
    return any(part.as_posix() in paths for part in (path, *path.parents))


def _compare_with_baseline_commit(request: RunRequest) -> ChangedFiles | None:
    baseline = request.stored_baseline
    if baseline is None or baseline.checker_files or not baseline.source.commit:
        return None
    top = run_git(request.project.root, request.environment, "rev-parse", "--show-toplevel")
    if top is None or (baseline.environment and baseline.environment.uncommitted):
        return None

    def list_changes(kinds: str) -> frozenset[str]:
        flags = ("--name-only", "--no-renames", f"--diff-filter={kinds}", "--end-of-options")
        return frozenset(
            list_git_paths(Path(top), request.environment, "diff", *flags, baseline.source.commit)
        )

    try:
        return ChangedFiles(Path(top), list_changes("MT"), list_changes("A"), list_check_digests(baseline))
    except GitFailed:
        return None
