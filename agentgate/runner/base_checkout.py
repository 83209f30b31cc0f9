"""The base commit in a checkout of its own, with its own packages, environment and port.

The base can clear a pull request, so anything that it might share with the pull request is a
reason not to use it: a breaking change that both sides saw would look like drift.
"""

import os
import re
import shutil
import socket
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from agentgate import canonical
from agentgate.agents.process import ProcessContext
from agentgate.config.project import Project
from agentgate.datasets.project import load_project
from agentgate.errors import AgentgateError
from agentgate.records.spec import dump_spec
from agentgate.runner.git import run_git
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.runner.setup_steps import bash_command, run_setup_step

_MANIFEST = re.compile(
    r"(?:^|/)(?:requirements[^/]*(?:/[^/]*)?\.(?:txt|in)|constraints[^/]*\.txt|pyproject\.toml|setup\.(?:py|cfg)"
    r"|Pipfile|environment\.ya?ml|package(?:-lock)?\.json|[^/]*\.lock|[^/]*-lock\.yaml|go\.(?:mod|sum)"
    r"|Cargo\.toml|Gemfile|Dockerfile)$"
)
_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")


class BaseNotIsolated(AgentgateError):
    """The base cannot be run apart from the change."""


async def check_out_base(
    request: RunRequest, offer: BaseSource, scratch: Path
) -> tuple[Project, ProcessContext]:
    """The base's own project, and where to run its agent. Raises `AgentgateError`."""
    project, environment = request.project, request.environment
    top = run_git(project.root, environment, "rev-parse", "--show-toplevel")
    if top is None:
        raise BaseNotIsolated("the config is not in a git checkout")
    head, base, venv = Path(top), scratch / "checkout", scratch / "venv"
    await fetch_commit(offer, head, base, environment)
    changed = _changed_files(head, base, environment)
    if workflow := next(
        (path for path in changed if path.startswith((".github/workflows/", ".github/actions/"))), ""
    ):
        raise BaseNotIsolated(f"the change edits `{workflow}`, so the base's own environment is not known")
    if (base / ".gitmodules").exists():
        raise BaseNotIsolated("it has submodules")
    own = _own_environment(environment, head, base, venv)
    found = load_project(base / project.loaded_from.resolve().relative_to(head), own, project.options)
    _refuse_sharing(found, offer, changed, [top, *filter(None, map(environment.get, _ENVIRONMENTS))])
    if shutil.which("python3", path=environment.get("PATH")):
        command = ["python3", "-I", "-m", "venv", *([] if offer.setup else ["--without-pip"]), str(venv)]
        await run_setup_step("making its virtualenv", command, ProcessContext(scratch, environment))
    if offer.setup:
        await run_setup_step("its `setup`", bash_command(offer.setup), ProcessContext(base, own))
    return _on_free_ports(found), ProcessContext(found.root, own, request.in_container)


async def fetch_commit(offer: BaseSource, head: Path, base: Path, environment: Mapping[str, str]) -> None:
    """Into a new repository, so the user's is left as it was; from theirs if it has the commit."""
    local = run_git(head, environment, "rev-parse", "--verify", "--quiet", f"{offer.commit}^{{commit}}")
    source = str(head) if local else run_git(head, environment, "remote", "get-url", "origin")
    if source is None:
        raise BaseNotIsolated(f"the checkout has neither `{offer.commit}` nor a remote to fetch it from")
    settings = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(offer.git_settings))}
    for number, (key, value) in enumerate(offer.git_settings.items()):
        settings |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    base.mkdir()
    # Inside a git hook these would point every command back at the user's repository.
    outside = {
        k: v for k, v in environment.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    for arguments in (
        ["init", "--quiet"],
        ["fetch", "--quiet", "--depth=1", "--no-tags", "--", source, local or offer.commit],
        ["checkout", "--quiet", "--detach", "FETCH_HEAD"],
    ):
        await run_setup_step(
            f"`git {arguments[0]}`", ["git", *arguments], ProcessContext(base, outside | settings)
        )


def _changed_files(head: Path, base: Path, environment: Mapping[str, str]) -> list[str]:
    """Files of the base that differ on disk in the change, and files that the change adds to git."""
    edited = run_git(
        head, environment, f"--git-dir={base}/.git", f"--work-tree={head}", "diff", "--name-only", "-z"
    )
    tracked = run_git(head, environment, "ls-files", "-z")
    if edited is None or tracked is None:
        raise BaseNotIsolated("git could not compare it with the change")
    added = [path for path in tracked.split("\0") if path and not os.path.lexists(base / path)]
    return [*filter(None, edited.split("\0")), *added]


def _own_environment(environment: Mapping[str, str], head: Path, base: Path, venv: Path) -> dict[str, str]:
    inside_head = re.compile(re.escape(str(head)) + r"(?=$|[/:\s])")
    theirs = tuple(f"{folder}/" for name in _ENVIRONMENTS if (folder := environment.get(name)))
    path = [entry for entry in environment.get("PATH", os.defpath).split(":") if not entry.startswith(theirs)]
    own = {**environment, "PATH": ":".join([f"{venv}/bin", *path]), "NPM_CONFIG_PREFIX": str(venv)}
    for name in ("CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"):
        own.pop(name, None)
    moved = {name: inside_head.sub(lambda _: str(base), value) for name, value in own.items()}
    return moved | {"VIRTUAL_ENV": str(venv)}


def _refuse_sharing(base: Project, offer: BaseSource, changed: list[str], theirs: list[str]) -> None:
    agents = base.config.agents
    if any(agent.is_external_server for agent in agents):
        raise BaseNotIsolated("its agent has no `agent.start`; give the address of a running copy instead")
    settings = canonical.to_json(dump_spec(tuple(agents)))
    if shared := next((folder for folder in theirs if f"{folder}/" in settings), ""):
        raise BaseNotIsolated(f"its agent settings point into `{shared}`, which belongs to the change")
    manifest = next((path for path in changed if _MANIFEST.search(path)), "")
    one_python = any(Path(agent.python_interpreter or "").is_absolute() for agent in agents)
    if manifest and (not offer.setup or one_python):
        raise BaseNotIsolated(
            f"the change edits `{manifest}`, and no `setup` installs the base's own packages"
        )


def _on_free_ports(project: Project) -> Project:
    @cache
    def free_port(instead_of: int) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return int(probe.getsockname()[1])

    return replace(project, config=project.config.with_agents(lambda agent: agent.with_other_port(free_port)))
