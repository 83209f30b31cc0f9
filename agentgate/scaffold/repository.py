"""What is there already: the repository, a config of ours or of another tool, and what it needs."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from agentgate.api.git import run_git
from agentgate.datasets.importers.carousel.discovery import holds_fixtures
from agentgate.datasets.project import find_config
from agentgate.errors import Place, UsageError
from agentgate.record import record

_USUAL_BRANCHES = ("main", "master", "trunk")


@record
class InitTarget:
    folder: Path
    top: Path
    """The top of the repository, or the folder itself if it is in none."""
    in_git: bool
    branch: str
    config: Path | None
    """The config file, or the folder of fixtures, that `agentgate run` would find."""

    def from_top(self, path: Path) -> str:
        return path.relative_to(self.top).as_posix()


def inspect_folder(folder: Path, environment: Mapping[str, str]) -> InitTarget:
    if not str(folder).isprintable() or "${{" in str(folder):
        raise UsageError("a workflow cannot name this folder", place=Place(str(folder)), hint="Rename it.")
    if folder.suffix.lower() in (".yaml", ".yml") and not folder.is_dir():
        hint = "Leave it out, or name the folder that gets the config."
        raise UsageError("`init` takes a folder, and not a config", place=Place(str(folder)), hint=hint)
    folder = folder.resolve()
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
    branch = _default_branch(top, environment) if top else "main"
    return InitTarget(
        folder, top or folder, top is not None, branch, _config_in(folder) if folder.is_dir() else None
    )


def _config_in(folder: Path) -> Path | None:
    try:
        found = find_config(folder)
    except UsageError as error:
        if error.place == Place(str(folder)):  # There are several.
            raise UsageError(error.message, place=error.place, hint="Call one `agentura.yaml`.") from None
        return None
    return found / "fixtures" if found.is_dir() and holds_fixtures(found / "fixtures") else found


def _default_branch(top: Path, environment: Mapping[str, str]) -> str:
    """What the remote says; else a usual name, since `init` is often run on a branch made for it."""
    if head := run_git(top, environment, "symbolic-ref", "refs/remotes/origin/HEAD"):
        return head.removeprefix("refs/remotes/origin/")
    refs = (run_git(top, environment, "for-each-ref", "--format=%(refname)") or "").split()
    for prefix in ("refs/remotes/origin/", "refs/heads/"):
        if usual := next((name for name in _USUAL_BRANCHES if prefix + name in refs), None):
            return usual
    return run_git(top, environment, "branch", "--show-current") or "main"


def find_setup_commands(site: InitTarget) -> list[str]:
    """The lines that install the agent's packages, by the nearest files that list them."""
    folders = [path for path in (site.folder, *site.folder.parents) if path.is_relative_to(site.top)]
    found = (
        next((line for folder in folders for line in lines(site, folder)), "") for lines in (_python, _node)
    )
    return list(filter(None, found))


def _python(site: InitTarget, folder: Path) -> Iterator[str]:
    project = folder / "pyproject.toml"
    if (folder / "requirements.txt").is_file():
        yield f"pip install -r {_argument(site, folder / 'requirements.txt')}"
    elif project.is_file() and re.search(rb"(?m)^dependencies\s*=", project.read_bytes()):
        # The agent runs from the checkout, so the project itself need not be one that can be built.
        yield f"uv pip install -r {_argument(site, project)}"
    elif project.is_file() and b"[tool.poetry" in project.read_bytes():
        yield f"pip install {_argument(site, folder, './')}"


def _node(site: InitTarget, folder: Path) -> Iterator[str]:
    if (folder / "package.json").is_file():
        verb = "ci" if (folder / "package-lock.json").is_file() else "install"
        yield f"npm {verb}" + ("" if folder == site.top else f" --prefix {_argument(site, folder)}")


def _argument(site: InitTarget, path: Path, start: str = "") -> str:
    return shlex.quote(start + os.path.relpath(path, site.top))
