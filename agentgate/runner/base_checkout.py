"""Preparing the base commit to be run: a checkout with its own packages, environment and port.

The base can clear a pull request, so anything that it might share with the head is a reason not to use
it. A breaking change that both sides saw would look like drift.
"""

import os
import random
import re
import shutil
import socket
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from agentgate import canonical
from agentgate.agents.http import HttpSettings
from agentgate.agents.process import ProcessContext
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.config.project import Project
from agentgate.datasets.project import load_project
from agentgate.errors import AgentgateError
from agentgate.record import record
from agentgate.records.spec import dump_spec
from agentgate.runner.base_proof import BaseNotIsolated, BaseProof, complete_checkout
from agentgate.runner.git import list_git_paths, run_git
from agentgate.runner.load_log import LoadLog, install_in_virtualenv, is_installed
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.runner.scratch import make_scratch_folder
from agentgate.runner.setup_steps import bash_command, run_setup_step

_DEPENDENCY_FILE = re.compile(
    r"(?:^|/)(?:requirements[^/]*(?:/[^/]*)?\.(?:txt|in)|constraints[^/]*\.txt|pyproject\.toml|setup\.(?:py|cfg)"
    r"|Pipfile|environment\.ya?ml|package(?:-lock)?\.json|[^/]*\.lock|[^/]*-lock\.yaml|go\.(?:mod|sum)"
    r"|Cargo\.toml|Gemfile|Dockerfile)$"
)
_VIRTUALENV_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX")
# Inside a git hook, these would point every git command back at the user's repository.
_GIT_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
# The system gives higher ports to new connections, which could take one before the base's server starts.
_BASE_PORTS = range(20_000, 32_768)
_MAX_PORTS_TRIED = 200


@record
class PreparedBase:
    """The base's project, and where its agent runs."""

    project: Project
    processes: ProcessContext
    proof: BaseProof | None = None
    """None for a running copy, for which the user vouches."""


async def prepare_base(request: RunRequest, exits: AsyncExitStack) -> PreparedBase:
    """Raises `AgentgateError`."""
    source = request.base
    assert source is not None
    if source.url:
        processes = ProcessContext(request.project.root, request.environment, request.in_container)
        return PreparedBase(_point_at_running_copy(request.project, source.url), processes)
    try:
        return await _check_out(request, source, exits.enter_context(make_scratch_folder()))
    except OSError as error:
        raise AgentgateError(f"it cannot be checked out: {error.strerror}") from error


def find_repository(request: RunRequest) -> Path:
    """Return the top folder of the head's git checkout. Raises `BaseNotIsolated`."""
    top = run_git(request.project.root, request.environment, "rev-parse", "--show-toplevel")
    if top is None:
        raise BaseNotIsolated("the config is not in a git checkout")
    return Path(top)


async def fetch_commit(source: BaseSource, head: Path, base: Path, environment: Mapping[str, str]) -> None:
    """Check the commit out in the new repository `base`, which leaves the user's own as it was."""
    local_commit = run_git(
        head, environment, "rev-parse", "--verify", "--quiet", f"{source.commit}^{{commit}}"
    )
    remote = str(head) if local_commit else run_git(head, environment, "remote", "get-url", "origin")
    if remote is None:
        raise BaseNotIsolated(f"the checkout has neither `{source.commit}` nor a remote to fetch it from")

    variables = {name: value for name, value in environment.items() if name not in _GIT_HOOK_VARIABLES}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(source.git_settings))}
    variables["GIT_LFS_SKIP_SMUDGE"] = "1"
    for number, (key, value) in enumerate(source.git_settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    base.mkdir()
    for arguments in (
        ["init", "--quiet"],
        ["fetch", "--quiet", "--depth=1", "--no-tags", "--", remote, local_commit or source.commit],
        ["checkout", "--quiet", "--detach", "FETCH_HEAD"],
    ):
        await run_setup_step(f"`git {arguments[0]}`", ["git", *arguments], ProcessContext(base, variables))


def _point_at_running_copy(project: Project, url: str) -> Project:
    def with_base_url(agent: AgentSettings) -> AgentSettings:
        if not isinstance(agent, HttpSettings) or agent.url == url or agent != project.config.agents[0]:
            raise BaseNotIsolated("its address needs a single `http` agent, and must not be that agent's own")
        return replace(agent.with_url(url), start=None)

    return replace(project, config=project.config.with_agents(with_base_url))


async def _check_out(request: RunRequest, source: BaseSource, scratch: Path) -> PreparedBase:
    environment = request.environment
    head = find_repository(request)
    base = scratch / "checkout"
    venv = scratch / "venv"
    await fetch_commit(source, head, base, environment)

    edited, added = list_changed_files(head, base, environment)
    changed_files = [*complete_checkout(head, base, edited, environment), *added]
    for path in changed_files:
        if path.startswith((".github/workflows/", ".github/actions/")):
            raise BaseNotIsolated(f"the change edits `{path}`, so the base's own environment is not known")

    base_environment = _build_base_environment(environment, head, base, venv)
    config_path = base / request.project.loaded_from.resolve().relative_to(head)
    project = load_project(config_path, base_environment, request.project.options)
    head_folders = [str(head), *filter(None, map(environment.get, _VIRTUALENV_VARIABLES))]
    _refuse_sharing(project, source, changed_files, head_folders)

    if shutil.which("python3", path=environment.get("PATH")):
        options = [] if source.setup else ["--without-pip"]
        command = ["python3", "-I", "-m", "venv", *options, str(venv)]
        await run_setup_step("making its virtualenv", command, ProcessContext(scratch, environment))
    if source.setup:
        await run_setup_step(
            "its `setup`", bash_command(source.setup), ProcessContext(base, base_environment)
        )
    install_in_virtualenv(venv)
    project, logs = _log_loads(_move_to_free_ports(project), base_environment, scratch)
    edits_dependencies = any(map(_DEPENDENCY_FILE.search, changed_files))
    proof = BaseProof(
        logs=logs,
        head=head,
        scratch=scratch,
        checkout=base,
        changed_files=changed_files,
        changed_packages=[Path(folder).resolve() for folder in head_folders if edits_dependencies],
        head_environment=environment,
    )
    processes = ProcessContext(
        project.root, base_environment, request.in_container, request.withheld_variables
    )
    return PreparedBase(project, processes, proof)


def _log_loads(
    project: Project, environment: Mapping[str, str], scratch: Path
) -> tuple[Project, dict[str, LoadLog]]:
    """Have each agent that runs in a process log what it loads. Return its log by the name of each suite."""
    logs: list[tuple[AgentSettings, LoadLog]] = []

    def with_log(agent: AgentSettings) -> AgentSettings:
        if not (isinstance(agent, ProcessSettings) and agent.starts_process):
            return agent
        log = next((log for other, log in logs if other == agent), None)
        if log is None:
            log = LoadLog(scratch / f"loads-{len(logs)}")
            logs.append((agent, log))
        return replace(agent, env=agent.env | log.build_variables({**environment, **agent.env}))

    config = project.config
    logging_config = config.with_agents(with_log)
    by_suite = {
        suite.name: log
        for suite in config.suites
        for agent, log in logs
        if agent == config.agent_for_suite(suite.name)
    }
    return replace(project, config=logging_config), by_suite


def list_changed_files(head: Path, base: Path, environment: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """List the base's files that differ on disk in the head, and the files that the head adds."""
    edited = run_git(
        head, environment, f"--git-dir={base}/.git", f"--work-tree={head}", "diff", "--name-only", "-z"
    )
    if edited is None:
        raise BaseNotIsolated("git could not compare it with the change")
    present = list_git_paths(head, environment, "ls-files", "--cached", "--others", "--exclude-standard")
    added = [path for path in present if not os.path.lexists(base / path) and not is_installed(Path(path))]
    return list(filter(None, edited.split("\0"))), added


def _build_base_environment(
    environment: Mapping[str, str], head: Path, base: Path, venv: Path
) -> dict[str, str]:
    """Return the variables with the head's virtualenv replaced, and paths into the head moved to the base."""
    head_virtualenvs = tuple(
        f"{environment[name]}/" for name in _VIRTUALENV_VARIABLES if environment.get(name)
    )
    search_path = environment.get("PATH", os.defpath).split(":")
    search_path = [f"{venv}/bin", *(entry for entry in search_path if not entry.startswith(head_virtualenvs))]
    variables = {**environment, "PATH": ":".join(search_path), "NPM_CONFIG_PREFIX": str(venv)}
    for name in ("CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"):
        variables.pop(name, None)
    head_path = re.compile(re.escape(str(head)) + r"(?=$|[/:\s])")
    variables = {name: head_path.sub(lambda _: str(base), value) for name, value in variables.items()}
    return variables | {"VIRTUAL_ENV": str(venv)}


def _refuse_sharing(
    base: Project, source: BaseSource, changed_files: list[str], head_folders: list[str]
) -> None:
    """Raise `BaseNotIsolated` if the base would use the head's server, files or packages."""
    agents = base.config.agents
    if any(agent.is_external_server for agent in agents):
        raise BaseNotIsolated("its agent has no `agent.start`; give the address of a running copy instead")
    settings = canonical.to_json(dump_spec(tuple(agents)))
    for folder in head_folders:
        if f"{folder}/" in settings:
            raise BaseNotIsolated(f"its agent settings point into `{folder}`, which belongs to the change")
    has_fixed_interpreter = any(Path(agent.python_interpreter or "").is_absolute() for agent in agents)
    if source.setup and not has_fixed_interpreter:
        return
    for path in changed_files:
        if _DEPENDENCY_FILE.search(path):
            raise BaseNotIsolated(
                f"the change edits `{path}`, and no `setup` installs the base's own packages"
            )


def _move_to_free_ports(project: Project) -> Project:
    candidates = iter(random.SystemRandom().sample(_BASE_PORTS, _MAX_PORTS_TRIED))

    @cache
    def find_free_port(instead_of: int) -> int:
        for port in candidates:
            with suppress(OSError), socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
                return port
        raise AgentgateError("no port is free for its server")

    config = project.config.with_agents(lambda agent: agent.with_other_port(find_free_port))
    return replace(project, config=config)
