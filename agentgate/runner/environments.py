"""Gives each trial a fresh workspace, runs the environment's steps in it, and reads what the agent left."""

import asyncio
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from agentgate import canonical, limits
from agentgate.agents.base import AgentError, EnvironmentFailed
from agentgate.agents.process import UNSET, ChildProcess, ProcessContext
from agentgate.agents.python import make_python_pool
from agentgate.agents.worker_limit import WorkerLimit
from agentgate.agents.worker_pool import WorkerPool
from agentgate.canonical import Json
from agentgate.files.fixtures import copy_fixtures
from agentgate.logs import get_logger
from agentgate.records.case import Case
from agentgate.records.environment import (
    PROJECT_VARIABLE,
    TRIAL_VARIABLE,
    WORKSPACE_VARIABLE,
    CaseEnvironment,
    CommandResult,
    EndState,
    EnvironmentStep,
    WorkspaceCommand,
)
from agentgate.runner.checkers import withhold_secrets
from agentgate.runner.step_files import StepFiles
from agentgate.runner.workspaces import WorkspaceFolders, WorkspaceNote, read_workspace_file, remove_tree

logger = get_logger(__name__)

_SETUP_ATTEMPTS = 3
_SETUP_PAUSE_SECONDS = 0.2
_COMMAND_NOT_FOUND = 127
_MAX_METADATA_BYTES = 100_000
# The shell prints the exit code and stays, so that what `setup` left running is ended only with the trial.
_STAYING_SHELL = '/bin/sh -c "$1" >&2; echo $?; exec sleep 2000000000'
_BARE_PROGRAM = re.compile(r"(?:^|[;&|])\s*(?:\w+=\S*\s+)*([\w-][\w.-]*)(?![^\s;&|])")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|[<>]&""")


class _SetupProcess(ChildProcess):
    """The shell of a `setup` command. It stays as the leader of the group until it is terminated."""

    async def wait_for_exit_code(self) -> int:
        while not self.stdout.endswith(b"\n"):
            if self.exited.is_set():
                return self.exit_code or 1
            self.changed.clear()
            await self.changed.wait()
        return int(self.stdout)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.changed = asyncio.Event()
        super().connection_made(transport)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        super().pipe_data_received(fd, data)
        self.changed.set()

    def process_exited(self) -> None:
        super().process_exited()
        self.changed.set()


@dataclass(slots=True, eq=False)
class Workspace:
    """One trial's folder, from its setup until its teardown."""

    owner: "Environments"
    path: Path
    note: WorkspaceNote
    setup_process: ChildProcess | None = None


class Environments:
    """Runs the environments of one version of a project. Its methods raise `EnvironmentFailed`."""

    def __init__(
        self,
        cases: Sequence[Case],
        processes: ProcessContext,
        python: str,
        secrets: Iterable[str],
        project: Path,
    ) -> None:
        """`project` is the head's folder, by which a later run finds the workspaces of both versions."""
        self._environments = {case.environment.digest: case.environment for case in cases if case.environment}
        self._processes = replace(processes, folder=processes.folder.resolve(), workers=WorkerLimit())
        self._secrets = tuple(secrets)
        self._python = python
        self._pools: dict[str, WorkerPool] = {}
        self._folders = WorkspaceFolders(project)
        self._open: set[Workspace] = set()
        self.step_files = StepFiles(cases, self._processes)

    def has(self, environment: CaseEnvironment) -> bool:
        """Return whether this version has the same steps, fixtures and scripts."""
        return environment.digest in self._environments

    async def start(self) -> None:
        """Tear down what killed runs left, and import each function before any agent call is paid for."""
        self.step_files.open()
        for path, note in self._folders.claim_abandoned():
            logger.debug("Tearing down %s, which a killed run left", path)
            with suppress(EnvironmentFailed):
                await self._run_teardown(Workspace(self, path, note))
        for environment in self._environments.values():
            for step in (environment.setup, environment.state, environment.teardown):
                if step and step.function and step.function not in self._pools:
                    await self._get_pool(step.function).start()

    async def close(self) -> None:
        """Tear down the workspaces of trials that were interrupted."""
        try:
            await asyncio.gather(*map(self.tear_down, list(self._open)), return_exceptions=True)
        finally:
            self._folders.close(is_torn_down=not self._open)
            await asyncio.gather(*(pool.close() for pool in self._pools.values()))
            self.step_files.close()

    async def set_up(self, case: Case, trial_id: str) -> Workspace:
        """Return a workspace that is ready for the agent. A setup that fails starts again in a new one."""
        for attempt in range(1, _SETUP_ATTEMPTS):
            with suppress(EnvironmentFailed):
                return await self._try_to_set_up(case, trial_id)
            await asyncio.sleep(attempt * _SETUP_PAUSE_SECONDS)
        return await self._try_to_set_up(case, trial_id)

    async def read_end_state(
        self, workspace: Workspace, environment: CaseEnvironment, checks: "Environments"
    ) -> EndState:
        """Read the files, then the state, and last run the commands, which belong to the version `checks`."""
        try:
            files = {name: read_workspace_file(workspace.path, name) for name in environment.checked_files}
            # An agent that removed its workspace has failed its checks, which is no fault of the environment.
            workspace.path.mkdir(exist_ok=True)
        except OSError as error:
            raise EnvironmentFailed(f"the workspace cannot be read: {error.strerror}") from None
        state = await self._read_state(environment.state, workspace) if environment.state else None
        commands = {command: await checks._run_check(command, workspace) for command in environment.commands}
        return EndState(str(workspace.path), state, files, commands)

    async def tear_down(self, workspace: Workspace) -> None:
        """Run `teardown`, and remove the workspace even if that fails."""
        failure = None
        try:
            await self._run_teardown(workspace)
        except EnvironmentFailed as error:
            failure = error
        finally:
            if workspace.setup_process:
                await workspace.setup_process.terminate()
        self._open.discard(workspace)
        await asyncio.to_thread(remove_tree, workspace.path.parent)
        if failure:
            raise failure

    async def _try_to_set_up(self, case: Case, trial_id: str) -> Workspace:
        environment = case.environment
        assert environment is not None
        note = WorkspaceNote(trial_id, case.id, case.metadata, environment.teardown, environment.timeout)
        path = None
        try:
            path = self._folders.create(note)
            if environment.files:
                await asyncio.to_thread(copy_fixtures, self._processes.folder / environment.files, path)
        except OSError as error:
            if path:
                remove_tree(path.parent)
            hint = "Set TMPDIR to a folder that has room."
            raise EnvironmentFailed(f"the workspace cannot be made: {error.strerror}", hint=hint) from None
        workspace = Workspace(self, path, note)
        self._open.add(workspace)
        try:
            if environment.setup:
                await self._run_setup(environment.setup, workspace)
        except EnvironmentFailed:
            with suppress(EnvironmentFailed):
                await self.tear_down(workspace)
            raise
        return workspace

    async def _run_setup(self, step: EnvironmentStep, workspace: Workspace) -> None:
        if step.function:
            await self._call_function("setup", step.function, workspace)
            return
        command = ["/bin/sh", "-c", _STAYING_SHELL, "sh", step.line]
        child = workspace.setup_process = await self._spawn(
            _SetupProcess, command, workspace, self._processes, self.step_files.build_variables(step)
        )
        assert isinstance(child, _SetupProcess)
        try:
            async with asyncio.timeout(workspace.note.timeout):
                code = await child.wait_for_exit_code()
        except BaseException as error:
            # It must not go on to start something after the teardown.
            await child.terminate()
            if isinstance(error, TimeoutError):
                raise _describe_failure(
                    "setup", _describe_timeout(workspace.note.timeout), child.log
                ) from None
            raise
        if code:
            await child.terminate()
            raise _describe_failure("setup", f"exited with code {code}", child.log)

    async def _read_state(self, step: EnvironmentStep, workspace: Workspace) -> Json:
        if step.function:
            state = await self._call_function("state", step.function, workspace)
        else:
            child = await self._run_command("state", step.line, workspace)
            try:
                state = canonical.parse(child.stdout.decode())
            except ValueError as error:
                raise _describe_failure("state", f"did not print JSON: {error}", child.log) from None
        if state is None:
            raise _describe_failure("state", "gave nothing", "")
        return state

    async def _run_teardown(self, workspace: Workspace) -> None:
        step = workspace.note.teardown
        if step is None:
            return
        with suppress(OSError):
            workspace.path.mkdir(exist_ok=True)
        if step.function:
            await self._call_function("teardown", step.function, workspace)
        else:
            await self._run_command("teardown", step.line, workspace)

    async def _run_command(self, name: str, line: str, workspace: Workspace) -> ChildProcess:
        stdin = b"" if name == "state" else None
        variables = self.step_files.build_variables(EnvironmentStep(line))
        child = await self._spawn(
            ChildProcess, ["/bin/sh", "-c", line], workspace, self._processes, variables, stdin=stdin
        )
        problem = await _wait_for_problem(child, workspace.note.timeout)
        if child.oversized:
            problem = f"printed more than {limits.MAX_REPLY_BYTES // limits.MB} MB"
        if problem:
            raise _describe_failure(name, problem, child.log)
        return child

    async def _run_check(self, check: WorkspaceCommand, workspace: Workspace) -> CommandResult:
        """It may run code that the agent wrote, so like any checker it gets no secret unasked."""
        everything = self._processes.environment
        passed = {name: everything[name] for name in check.pass_env if name in everything}
        context = withhold_secrets(self._processes, self._secrets)
        command = ["/bin/sh", "-c", check.line]
        child = await self._spawn(ChildProcess, command, workspace, context, passed, stdin=None)
        problem = await _wait_for_problem(child, check.timeout)
        if child.exit_code == _COMMAND_NOT_FOUND:
            for program in _BARE_PROGRAM.findall(_QUOTED.sub("_", check.line)):
                lookup = ["/bin/sh", "-c", 'command -v "$1"', "sh", program]
                if await _wait_for_problem(
                    await self._spawn(ChildProcess, lookup, workspace, context), check.timeout
                ):
                    message = f"a `succeeds` check needs `{program}`, which is not installed"
                    raise EnvironmentFailed(message, stderr=child.log)
        return CommandResult(problem, child.log)

    async def _spawn(
        self,
        kind: type[ChildProcess],
        command: Sequence[str],
        workspace: Workspace,
        context: ProcessContext,
        variables: Mapping[str, str] | None = None,
        stdin: bytes | None = b"",
    ) -> ChildProcess:
        variables = {**(variables or {}), **self._build_variables(workspace)}
        try:
            return await kind.spawn(command, replace(context, folder=workspace.path), variables, stdin=stdin)
        except AgentError as error:
            raise EnvironmentFailed(f"in the trial's workspace, agentgate {error}") from None

    async def _call_function(self, name: str, function: str, workspace: Workspace) -> Json:
        note = workspace.note
        trial = {"id": note.trial, "workspace": str(workspace.path), "metadata": note.metadata}
        request = {"step": name, "trial": trial | {"case": note.case}}
        try:
            return (await self._get_pool(function).call(request, note.timeout))[0]
        except AgentError as error:
            raise EnvironmentFailed(
                f"the environment's `{name}` failed: {error}", stderr=error.stderr
            ) from None

    def _get_pool(self, function: str) -> WorkerPool:
        if function not in self._pools:
            variables = {PROJECT_VARIABLE: str(self._processes.folder)}
            variables |= self.step_files.build_variables(EnvironmentStep(function=function))
            self._pools[function] = make_python_pool(function, self._python, variables, self._processes)
        return self._pools[function]

    def _build_variables(self, workspace: Workspace) -> dict[str, str]:
        note = workspace.note
        metadata = canonical.to_json(note.metadata)
        return {
            "PWD": str(workspace.path),
            PROJECT_VARIABLE: str(self._processes.folder),
            WORKSPACE_VARIABLE: str(workspace.path),
            TRIAL_VARIABLE: note.trial,
            "AGENTGATE_CASE": note.case,
            "AGENTGATE_METADATA": metadata if len(metadata.encode()) <= _MAX_METADATA_BYTES else UNSET,
        }


async def _wait_for_problem(child: ChildProcess, timeout: float) -> str:
    """Wait for a command to end. Return how it failed, or an empty string if it exited with 0."""
    try:
        async with asyncio.timeout(timeout):
            await child.exited.wait()
    except TimeoutError:
        return _describe_timeout(timeout)
    finally:
        await child.terminate()
    child.raise_if_out_of_memory("a command in the workspace")
    return child.exit_description if child.exit_code else ""


def _describe_timeout(seconds: float) -> str:
    return f"did not end within {seconds:g} s"


def _describe_failure(step: str, problem: str, log: str) -> EnvironmentFailed:
    return EnvironmentFailed(f"the environment's `{step}` {problem}", stderr=log)
