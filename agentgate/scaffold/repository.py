"""Inspects the folder that `init` is run in: its repository, any existing config, and its dependencies."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from agentgate.datasets.importers.carousel.discovery import holds_fixtures
from agentgate.datasets.project import find_config
from agentgate.errors import Place, UsageError
from agentgate.logs import get_logger
from agentgate.record import record
from agentgate.runner.git import run_git

logger = get_logger(__name__)

_COMMON_DEFAULT_BRANCHES = ("main", "master", "trunk")


@record
class InitTarget:
    """The folder that is being set up, and what is already there."""

    folder: Path
    root: Path
    """The root of the repository, or the folder itself if it is not in one."""
    in_git: bool
    branch: str
    """The default branch."""
    config: Path | None
    """The config file, or the folder of fixtures, that `agentgate run` would find."""

    def format_relative(self, path: Path) -> str:
        """Return the path from the repository's root, as a workflow names it."""
        return path.relative_to(self.root).as_posix()


def inspect_folder(folder: Path, environment: Mapping[str, str]) -> InitTarget:
    """Describe the folder, which need not exist yet. Raises `UsageError` if it cannot be set up."""
    if not str(folder).isprintable() or "${{" in str(folder):
        raise UsageError("a workflow cannot name this folder", place=Place(str(folder)), hint="Rename it.")
    if folder.suffix.lower() in (".yaml", ".yml") and not folder.is_dir():
        hint = "Leave it out, or name the folder that gets the config."
        raise UsageError("`init` takes a folder, and not a config", place=Place(str(folder)), hint=hint)
    folder = folder.resolve()
    config = _find_existing_config(folder)
    root = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
    logger.debug("The repository is %s, and the existing config is %s", root, config)
    if root is None:
        return InitTarget(folder, folder, in_git=False, branch="main", config=config)
    return InitTarget(
        folder, root, in_git=True, branch=_find_default_branch(root, environment), config=config
    )


def find_setup_commands(target: InitTarget) -> list[str]:
    """Return the commands that install the agent's Python and Node packages, from the nearest manifests."""
    folders = [path for path in (target.folder, *target.folder.parents) if path.is_relative_to(target.root)]
    commands = []
    for find_command in (_find_python_command, _find_node_command):
        for folder in folders:
            if command := find_command(target, folder):
                commands.append(command)
                break
    return commands


def _find_existing_config(folder: Path) -> Path | None:
    if not folder.is_dir():
        return None
    try:
        config = find_config(folder)
    except UsageError as error:
        # The error is placed at the folder itself only when the folder holds several configs.
        if error.place == Place(str(folder)):
            raise UsageError(error.message, place=error.place, hint="Call one `agentura.yaml`.") from None
        return None
    if config.is_dir() and holds_fixtures(config / "fixtures"):
        return config / "fixtures"
    return config


def _find_default_branch(root: Path, environment: Mapping[str, str]) -> str:
    """Return the remote's default branch, or else an existing branch with a common default name.

    The current branch is the last resort, because `init` is often run on a branch that was made for it.
    """
    if remote_head := run_git(root, environment, "symbolic-ref", "refs/remotes/origin/HEAD"):
        return remote_head.removeprefix("refs/remotes/origin/")
    refs = (run_git(root, environment, "for-each-ref", "--format=%(refname)") or "").split()
    for prefix in ("refs/remotes/origin/", "refs/heads/"):
        for name in _COMMON_DEFAULT_BRANCHES:
            if prefix + name in refs:
                return name
    return run_git(root, environment, "branch", "--show-current") or "main"


def _find_python_command(target: InitTarget, folder: Path) -> str | None:
    requirements = folder / "requirements.txt"
    if requirements.is_file():
        return f"pip install -r {_quote_path(target, requirements)}"
    pyproject = folder / "pyproject.toml"
    if not pyproject.is_file():
        return None
    content = pyproject.read_bytes()
    if re.search(rb"(?m)^dependencies\s*=", content):
        # The agent runs from the checkout, so only its dependencies are installed and it need not build.
        return f"uv pip install -r {_quote_path(target, pyproject)}"
    if b"[tool.poetry" in content:
        return f"pip install {_quote_path(target, folder, prefix='./')}"
    return None


def _find_node_command(target: InitTarget, folder: Path) -> str | None:
    if not (folder / "package.json").is_file():
        return None
    command = "npm ci" if (folder / "package-lock.json").is_file() else "npm install"
    if folder != target.root:
        command += f" --prefix {_quote_path(target, folder)}"
    return command


def _quote_path(target: InitTarget, path: Path, prefix: str = "") -> str:
    return shlex.quote(prefix + os.path.relpath(path, target.root))
