"""A temporary folder for running a project with another prompt, without touching the user's own file.

A `prompt` agent is pointed at a temporary file. Any other agent is started in a copy of the project.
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

from agentgate.agents.prompt import BareModelSettings
from agentgate.agents.settings import AgentSettings
from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.limits import MB
from agentgate.logs import get_logger
from agentgate.optimize.prompt_file import PromptFile, uses_prompt_file
from agentgate.runner.git import run_git
from agentgate.runner.request import RunRequest
from agentgate.store.state import STATE_FOLDER

logger = get_logger(__name__)

MAX_COPIED_FILES = 100_000
_NOT_COPIED = (".git", STATE_FOLDER, "__pycache__")


class PromptWorkspace:
    """Holds one candidate prompt at a time, in a place from which the agent reads it."""

    def __init__(self, request: RunRequest, file: PromptFile, folder: Path) -> None:
        """Set the workspace up in `folder`. Raises `UsageError` if the project cannot be copied."""
        project = request.project
        self._file = file
        self._project = project
        # Python reuses a compiled file while the source has the same size and the same modification second,
        # so each candidate gets a second of its own.
        self._modification_times = itertools.count(int(time.time()))
        suites = {case.suite for case in project.cases}
        self._is_copy = not all(
            isinstance(project.config.agent_for_suite(name), BareModelSettings) for name in suites
        )
        if self._is_copy:
            root = _find_root(request)
            if not file.path.is_relative_to(root):
                raise UsageError(f"it is outside the project, `{root}`", place=Place(file.name))
            copy = folder / "project"
            logger.debug("Copying %s to %s", root, copy)
            _copy_project(root, copy, file.path)
            self._prompt_path = copy / file.path.relative_to(root)
            config_path = copy / project.file.parent.resolve().relative_to(root) / project.file.name
        else:
            self._prompt_path = folder / file.path.name
            config_path = project.file
        config = project.config.with_agents(self._redirect_prompt)
        self._redirected_project = replace(project, file=config_path, config=config)

    def install_prompt(self, text: str) -> Project:
        """Write this prompt, and return a project that runs with it until the next one is installed."""
        self._prompt_path.write_bytes(self._file.encode(text))
        # The access time is set to zero so that `check_prompt_was_read` can see a read.
        os.utime(self._prompt_path, (0, next(self._modification_times)))
        return self._redirected_project

    def check_prompt_was_read(self) -> None:
        """Raise `AgentgateError` if the trials that just ran did not read the installed prompt.

        An agent that finds the user's own file instead would make any two prompts look alike.
        """
        if self._is_copy and not self._prompt_path.stat().st_atime:
            raise AgentgateError(
                "the agent ran in a copy of the project, and was not seen to read the copy of this file",
                place=Place(self._file.name),
                hint="It must find the file from its working folder or its own source, not by an absolute"
                " path or in an installed package. If it does, set TMPDIR to a disk without `noatime`.",
            )

    def _redirect_prompt(self, agent: AgentSettings) -> AgentSettings:
        if isinstance(agent, BareModelSettings) and uses_prompt_file(agent, self._file, self._project):
            return replace(agent, prompt=str(self._prompt_path))
        return agent


@contextmanager
def open_workspace(request: RunRequest, file: PromptFile) -> Iterator[PromptWorkspace]:
    """Yield a workspace in which other prompts stand in for `file`, and delete it afterwards."""
    with tempfile.TemporaryDirectory(prefix="agentgate-prompt-", ignore_cleanup_errors=True) as folder:
        yield PromptWorkspace(request, file, Path(folder).resolve())


def _find_root(request: RunRequest) -> Path:
    """Return the root of the git repository, or the project's folder if it is not in one."""
    root = Path(run_git(request.project.root, request.environment, "rev-parse", "--show-toplevel") or "")
    if root.name:
        return root.resolve()
    return request.project.root


def _copy_project(root: Path, copy: Path, prompt: Path) -> None:
    """Copy the project. Code cannot be linked, because Python and Node follow links to the original."""
    file_numbers = itertools.count(1)

    def copy_folder(folder: Path) -> None:
        (copy / folder.relative_to(root)).mkdir()
        for path in folder.iterdir():
            if next(file_numbers) > MAX_COPIED_FILES:
                message = f"it holds over {MAX_COPIED_FILES:,} files, too many to copy"
                raise UsageError(message, place=Place(str(root)))
            destination = copy / path.relative_to(root)
            leads_to_prompt = prompt.is_relative_to(path)
            if path.is_symlink():
                target = Path(os.path.realpath(path))
                if target.is_relative_to(root):
                    target = copy / target.relative_to(root)
                destination.symlink_to(target)
            elif not leads_to_prompt and (path.name in _NOT_COPIED or path == copy.parent):
                continue
            elif not leads_to_prompt and _should_link(path):
                destination.symlink_to(path)
            elif path.is_dir():
                copy_folder(path)
            else:
                shutil.copy(path, destination)

    try:
        copy_folder(root)
        prompt_copy = copy / prompt.relative_to(root)
        prompt_copy.chmod(prompt_copy.stat().st_mode | 0o600)
    except OSError as error:
        raise UsageError(f"cannot copy it: {error.strerror}", place=Place(str(error.filename))) from None


def _should_link(path: Path) -> bool:
    """Return whether to link to this path rather than copy it.

    Packages and data are too large to copy, and keys must not be left in a temporary folder.
    """
    if not os.access(path, os.R_OK):
        return True
    if path.is_dir():
        environment_markers = (path / "pyvenv.cfg", path / "conda-meta")
        return path.name == "node_modules" or any(marker.exists() for marker in environment_markers)
    return not path.is_file() or path.name.startswith(".env") or path.stat().st_size > MB
