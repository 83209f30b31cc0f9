"""Works out which of the repository's files make up each of the user's checkers.

Editing one of them can make any reply pass, so the gate asks for a review. A file counts if the checker was
seen to load it, and does not if it was written during the run: that is the agent's output. An environment's
`setup` and `state` decide what checks see, so they count as checkers.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from agentgate import canonical, limits
from agentgate.checks.base import Check, case_checks, check_digest, walk_check
from agentgate.checks.contracts import Contract
from agentgate.checks.custom import CustomCheck, ProcessCheck
from agentgate.config.project import Project
from agentgate.records.case import Case
from agentgate.records.environment import EnvironmentStep
from agentgate.runner.git import SOURCE_FILE, list_git_paths, run_git
from agentgate.runner.load_log import CopyFinder, is_file, is_installed

_WORD = re.compile(r"""[^\s"'`;&|<>()=$]+""")
_SHELL_SCRIPT = re.compile(rb"#!.*\b(?:ba|da|z|k)?sh\b")


def name_checker(target: str | Sequence[str]) -> str:
    """Return the key under which a run stores the files of this function or command."""
    return canonical.digest(target if isinstance(target, str) else list(target))


def list_checkers(checks: Iterable[Check]) -> dict[str, CustomCheck]:
    """Return one check for each checker that these checks, or those nested in them, run."""
    checkers: dict[str, CustomCheck] = {}
    for check in checks:
        for part in walk_check(check):
            if isinstance(part, ProcessCheck):
                checkers[name_checker(part.process)] = part
            elif isinstance(part, CustomCheck) and part.python_function:
                checkers[name_checker(part.python_function[0])] = part
    return checkers


def name_step(step: EnvironmentStep) -> str:
    """Return the key under which a run stores the files of an environment's step."""
    return canonical.digest({"step": step.function or step.line})


def list_steps(cases: Iterable[Case]) -> dict[str, EnvironmentStep]:
    """Return each `setup` and `state` of these cases by its key."""
    environments = {case.environment.digest: case.environment for case in cases if case.environment}
    return {name_step(step): step for it in environments.values() for step in (it.setup, it.state) if step}


def index_checks(cases: Iterable[Case], contracts: Iterable[Contract]) -> dict[str, Check]:
    """Return every check and every assertion by its digest."""
    checks = {digest: check for case in cases for digest, check in case_checks(case).items()}
    return checks | {check_digest(check): check for contract in contracts for check in contract.assertions}


def has_checkers(project: Project) -> bool:
    checks = index_checks(project.cases, project.config.contracts).values()
    return bool(list_checkers(checks) or list_steps(project.cases))


def list_named_files(commands: Iterable[str], folder: Path) -> set[Path]:
    """Return the files that commands name, also after a `cd` and inside the shell scripts that it names.

    What a shell or a compiled program loads cannot be observed, so this is all that is known of those.
    """
    files: set[Path] = set()
    folders = [folder]
    texts = list(commands)
    for text in texts:
        for word in (text, *_WORD.findall(text)):
            # A script often names its neighbours by way of a variable, as in `$HERE/rules.sh`.
            names = (word, word.rpartition("/")[2])
            for path in {Path(os.path.normpath(parent / name)) for parent in folders for name in names}:
                if os.path.isdir(path) and path not in folders and not word.startswith("/"):  # noqa: PTH112
                    folders.append(path)
                elif is_file(path) and path not in files:
                    files.add(path)
                    if script := _read_shell_script(path):
                        folders.append(path.parent)
                        texts.append(script)
    return files


def _read_shell_script(path: Path) -> str:
    """Return a shell script's commands, or an empty string for any other file."""
    if path.stat().st_size > limits.MB or not os.access(path, os.R_OK):
        return ""
    data = path.read_bytes()
    if path.suffix != ".sh" and not _SHELL_SCRIPT.match(data):
        return ""
    return re.sub(r"(?m)^\s*#.*", "", data.decode(errors="replace"))


class CheckerFileIndex:
    """Turns the paths that checkers loaded into digests of the project's own files."""

    def __init__(self, root: Path, environment: Mapping[str, str], started_ns: int) -> None:
        """`started_ns` is the file system's time before the first trial."""
        self._root = root
        self._started_ns = started_ns
        top = run_git(root, environment, "rev-parse", "--show-toplevel")
        self._top = Path(top) if top else root
        self._tracked = set(list_git_paths(self._top, environment, "ls-files")) if top else None
        self._copies = CopyFinder(self._top, self._tracked or ())

    def digest_files(self, loaded: Iterable[Path]) -> dict[str, str]:
        """Return the digest of each file that is part of a checker, by its path from the config's folder."""
        digests = {}
        for file in sorted({path for name in loaded for path in self._list_own_paths(name)}):
            status = file.stat()
            # An archive or another machine's clock can give a file a modification time in the future.
            if min(status.st_mtime_ns, status.st_ctime_ns) <= self._started_ns and os.access(file, os.R_OK):
                data = file.read_bytes().replace(b"\r\n", b"\n")
                digests[os.path.relpath(file, self._root)] = canonical.sha256(data)[:16]
        return digests

    def _list_own_paths(self, loaded: Path) -> Iterator[Path]:
        """Yield the file by the name under which it was loaded, and by the name that links lead to."""
        if not is_file(loaded):
            return
        target = loaded.resolve()
        if is_installed(target):
            if original := self._copies.find_original(target):
                yield self._top / original
        elif target.is_relative_to(self._top) and self._is_maintained(target):
            yield target
            if loaded.is_relative_to(self._top):
                yield loaded

    def _is_maintained(self, file: Path) -> bool:
        """Data that git does not track may be an output, a download or a secret, and differs by machine."""
        path = file.relative_to(self._top).as_posix()
        if self._tracked is None:
            return not any(part.startswith(".") for part in path.split("/"))
        return path in self._tracked or bool(SOURCE_FILE.fullmatch(path))
