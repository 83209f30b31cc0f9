"""Keeps the files that an agent writes out of the digests of `process` checks.

A check's digest covers the files on its command line. If one of them is the agent's output, as in
`grep -q done out.txt`, every run would otherwise find the check edited.
"""

import copy
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from agentgate.checks.base import Check, check_digest, walk_check
from agentgate.checks.custom import ProcessCheck
from agentgate.checks.loader import CheckLoader
from agentgate.config.project import Project
from agentgate.files.folder import Folder
from agentgate.records.case import Case
from agentgate.records.run import Run
from agentgate.runner.checker_files import index_checks, name_checker
from agentgate.runner.git import SOURCE_FILE, GitFailed, list_git_paths
from agentgate.runner.load_log import is_file


def leave_outputs_out_of_checks(
    project: Project, baseline: Run | None, environment: Mapping[str, str]
) -> Project:
    """Return the project with the digest of each `process` check covering only the programs that it names.

    Any other file on its command line may be one that the agent writes. A check that the baseline knows by a
    digest of other files keeps that digest for as long as those files are unchanged.
    """
    contracts = project.config.contracts
    checks = index_checks(project.cases, contracts)
    naming_files = {digest: check for digest, check in checks.items() if _list_checks_naming_files(check)}
    if not naming_files:
        return project
    known = {}
    if baseline:
        known = {digest: digest for digest in list_check_digests(baseline)}
        known |= {alias: digest for digest, alias in baseline.check_aliases.items()}
    chooser = _SourceChooser(project.file.parent, environment)
    chosen = {digest: chooser.choose(check, known) for digest, check in naming_files.items()}
    digests = {
        digest: known.get(check_digest(check), check_digest(check)) for digest, check in chosen.items()
    }
    cases = [
        replace(case, checks={digests.get(key, key): chosen.get(key, it) for key, it in case.checks.items()})
        for case in project.cases
    ]
    contracts = tuple(
        replace(contract, assertions=tuple(chosen.get(check_digest(it), it) for it in contract.assertions))
        for contract in contracts
    )
    return replace(project, cases=cases, config=replace(project.config, contracts=contracts))


def find_check_aliases(cases: Iterable[Case], run: Run, folder: Path) -> dict[str, str]:
    """Return `Run.check_aliases`. Only a run shows that a file which looks like a program is an output."""
    loader = CheckLoader(Folder(folder))
    aliases = {}
    for digest, check in index_checks(cases, ()).items():
        outputs = {
            name
            for part in _list_checks_naming_files(check)
            for name in part.source_candidates()
            if os.path.normpath(name) not in run.checker_files.get(name_checker(part.process), ())
            and is_file(folder / name)
        }
        if outputs:
            aliases[digest] = check_digest(
                _leave_out(check, outputs | _list_data_files(check, folder), loader)
            )
    return {digest: alias for digest, alias in aliases.items() if alias != digest}


def list_check_digests(run: Run) -> set[str]:
    """Return the digests of a run's checks and of its contracts' assertions."""
    assertions = (entry for contract in run.policy.contracts for entry in contract.assertions)
    digests = {entry["digest"] for entry in assertions if "digest" in entry}
    return digests.union(*(case.checks for case in run.cases))


def _list_checks_naming_files(check: Check) -> list[ProcessCheck]:
    return [part for part in walk_check(check) if isinstance(part, ProcessCheck) and part.source]


class _SourceChooser:
    """Chooses which of the files that a `process` check names go into its digest."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._loader = CheckLoader(Folder(folder))
        try:
            flags = ("--others", "--ignored", "--exclude-standard", "--directory")
            self._ignored = tuple(list_git_paths(folder, environment, "ls-files", *flags))
        except GitFailed:
            self._ignored = ()

    def choose(self, check: Check, known: Collection[str]) -> Check:
        if check_digest(check) in known:
            return check
        files = _list_files(check, self._folder)
        data = _list_data_files(check, self._folder) | set(filter(self._is_ignored, files))
        # A file that the baseline's digest lacks is an output, whatever it looks like.
        for name in sorted(files):
            for left_out in ({name}, data | {name}):
                shortened = _leave_out(check, left_out, self._loader)
                if check_digest(shortened) in known:
                    return shortened
        return _leave_out(check, data, self._loader)

    def _is_ignored(self, name: str) -> bool:
        path = os.path.normpath(name)
        return any(
            path == entry or (entry.endswith("/") and path.startswith(entry)) for entry in self._ignored
        )


def _list_files(check: Check, folder: Path) -> set[str]:
    names = {name for part in _list_checks_naming_files(check) for name in part.source_candidates()}
    return {name for name in names if is_file(folder / name)}


def _list_data_files(check: Check, folder: Path) -> set[str]:
    return {
        name
        for name in _list_files(check, folder)
        if not (SOURCE_FILE.fullmatch(name) or os.access(folder / name, os.X_OK))
    }


def _leave_out(check: Check, names: Collection[str], loader: CheckLoader) -> Check:
    """Return a copy of the check whose digest does not cover these files."""
    check = copy.deepcopy(check)
    for part in _list_checks_naming_files(check):
        part.set_loaded(
            "source", loader.digest_code(name for name in part.source_candidates() if name not in names)
        )
    return check
