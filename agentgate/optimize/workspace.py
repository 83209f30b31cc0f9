"""Running a project with another prompt, while the user's own file stays as it is.

A `prompt` agent is pointed at a scratch file. Any other agent is started in a copy of the project.
"""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from agentgate.api.git import run_git
from agentgate.api.request import RunRequest
from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.limits import MB
from agentgate.optimize.prompt_file import PromptFile, uses_prompt_file
from agentgate.records.agents import AgentSettings, Asking
from agentgate.store.state import STATE_FOLDER

MOST_FILES = 100_000
_LEFT_OUT = (".git", STATE_FOLDER, "__pycache__")


class PromptWorkspace:
    def __init__(self, request: RunRequest, file: PromptFile, scratch: Path) -> None:
        self._file, self._project = file, request.project
        # Python trusts its compiled files while a source's size and second are the same.
        self._seconds = itertools.count(int(time.time()))
        suites = {case.suite for case in self._project.cases}
        self._copied = not all(
            isinstance(self._project.config.agent_for_suite(name), Asking) for name in suites
        )
        self._slot = scratch / file.path.name
        config = self._project.file
        if self._copied:
            top = Path(run_git(self._project.root, request.environment, "rev-parse", "--show-toplevel") or "")
            top = top.resolve() if top.name else self._project.root
            if not file.path.is_relative_to(top):
                raise UsageError(f"it is outside the project, `{top}`", place=Place(file.name))
            _copy(top, scratch / "project", file.path)
            self._slot = scratch / "project" / file.path.relative_to(top)
            config = scratch / "project" / config.parent.resolve().relative_to(top) / config.name
        self._staged = replace(self._project, file=config, config=self._project.config.with_agents(self._aim))

    def with_prompt(self, text: str) -> Project:
        """The project that runs with this prompt, until the next is asked for."""
        self._slot.write_bytes(self._file.encode(text))
        os.utime(self._slot, (0, next(self._seconds)))
        return self._staged

    def check_read(self) -> None:
        """After trials. An agent that finds the user's own file would make any two prompts look alike."""
        if self._copied and not self._slot.stat().st_atime:
            raise AgentgateError(
                "the agent ran in a copy of the project, and was not seen to read the copy of this file",
                place=Place(self._file.name),
                hint="It must find the file from its working folder or its own source, not by an absolute"
                " path or in an installed package. If it does, set TMPDIR to a disk without `noatime`.",
            )

    def _aim(self, agent: AgentSettings) -> AgentSettings:
        if isinstance(agent, Asking) and uses_prompt_file(agent, self._file, self._project):
            return replace(agent, prompt=str(self._slot))
        return agent


@contextmanager
def open_workspace(request: RunRequest, file: PromptFile) -> Iterator[PromptWorkspace]:
    with tempfile.TemporaryDirectory(prefix="agentgate-prompt-", ignore_cleanup_errors=True) as scratch:
        yield PromptWorkspace(request, file, Path(scratch).resolve())


def _copy(top: Path, copy: Path, prompt: Path) -> None:
    """Code is really copied, because Python and Node follow links back to the original folder."""
    files = itertools.count(1)

    def fill(folder: Path) -> None:
        (copy / folder.relative_to(top)).mkdir()
        for path in folder.iterdir():
            twin = copy / path.relative_to(top)
            if next(files) > MOST_FILES:
                raise UsageError(
                    f"it holds over {MOST_FILES:,} files, too many to copy", place=Place(str(top))
                )
            if path.is_symlink():
                end = Path(os.path.realpath(path))
                twin.symlink_to(copy / end.relative_to(top) if end.is_relative_to(top) else end)
            elif not prompt.is_relative_to(path) and (path.name in _LEFT_OUT or path == copy.parent):
                continue
            elif not prompt.is_relative_to(path) and _is_shared(path):
                twin.symlink_to(path)
            elif path.is_dir():
                fill(path)
            else:
                shutil.copy(path, twin)

    try:
        fill(top)
        slot = copy / prompt.relative_to(top)
        slot.chmod(slot.stat().st_mode | 0o600)
    except OSError as error:
        raise UsageError(f"cannot copy it: {error.strerror}", place=Place(str(error.filename))) from None


def _is_shared(path: Path) -> bool:
    """Packages and data are too large to copy, and keys must not be left in a temporary folder."""
    if not os.access(path, os.R_OK):
        return True
    if path.is_dir():
        return path.name == "node_modules" or any((path / n).exists() for n in ("pyvenv.cfg", "conda-meta"))
    return not path.is_file() or path.name.startswith(".env") or path.stat().st_size > MB
