"""Runs the user's own checkers: Python functions in long-lived workers, and programs once for each trial."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace

from agentgate import canonical
from agentgate.agents.base import AgentError, Outage
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.agents.python import make_python_pool
from agentgate.agents.worker_pool import FunctionRaised, WorkerPool
from agentgate.canonical import Json
from agentgate.checks.base import Check
from agentgate.checks.context import VALID_CHECKER_ANSWERS, CheckerError
from agentgate.errors import AgentgateError
from agentgate.net.errors import ErrorKind
from agentgate.runner.checker_files import CheckerFileIndex, list_checkers, list_named_files, name_checker
from agentgate.runner.load_log import LoadLog
from agentgate.runner.scratch import make_scratch_folder
from agentgate.secret_values import find_secrets


def withhold_secrets(context: ProcessContext, secrets: Iterable[str]) -> ProcessContext:
    """Return the context without these variables, and without those that look like secrets."""
    withheld = {name for name, value in context.environment.items() if find_secrets({name: value})}
    # A change could edit `.env` to relax a checker, which would not be seen to load that file.
    withheld.update(secrets, context.dotenv_variables)
    public = {name: value for name, value in context.environment.items() if name not in withheld}
    return replace(context, environment=public)


class CheckerProcesses:
    """The `CheckerRunner` of a run. A checker sees no secret variable unless its `pass_env` names it."""

    def __init__(
        self, checks: Iterable[Check], context: ProcessContext, python: str, secrets: Iterable[str] = ()
    ) -> None:
        """`secrets` names variables to withhold in addition to those that look like secrets."""
        self._full_environment = context.environment
        self._context = withhold_secrets(context, secrets)
        self._pools: dict[tuple[str, tuple[str, ...]], WorkerPool] = {}
        self._checks = list(checks)
        self._checkers = list_checkers(self._checks)
        self._python = python
        self._logs: dict[str, LoadLog] = {}
        self._started_ns = 0
        self._exits = ExitStack()

    async def start(self) -> None:
        """Import each function now, so that a broken one is found before any agent call is paid for."""
        if self._checkers and not self._logs:
            self._open_logs()
        for check in self._checks:
            if check.python_function and check.python_function not in self._pools:
                function, pass_env = check.python_function
                variables = self._build_variables(function, pass_env)
                pool = make_python_pool(function, self._python, variables, self._context)
                self._pools[function, pass_env] = pool
                await pool.start()

    async def close(self) -> None:
        with self._exits:
            await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def digest_files(self) -> dict[str, dict[str, str]]:
        """Return, for each checker that has been started, the digests of the project's files that it uses."""
        if not self._logs:
            return {}
        root = self._context.folder.resolve()
        try:
            index = CheckerFileIndex(root, self._full_environment, self._started_ns)
            return {
                name: index.digest_files(
                    self._logs[name].read() | list_named_files(check.source_candidates(), root)
                )
                for name, check in self._checkers.items()
            }
        except OSError as error:
            raise AgentgateError(f"the files that the checkers loaded cannot be read: {error}") from None

    def _open_logs(self) -> None:
        try:
            folder = self._exits.enter_context(make_scratch_folder())
            self._logs = {name: LoadLog(folder / name) for name in self._checkers}
            self._started_ns = folder.stat().st_mtime_ns
        except OSError as error:
            message = f"the checkers need a temporary folder: {error.strerror}"
            raise Outage(ErrorKind.REFUSED, message, hint="Set TMPDIR to a folder that has room.") from None

    async def call_function(
        self, function: str, pass_env: tuple[str, ...], payload: Json, timeout: float
    ) -> Json:
        try:
            return (await self._pools[function, pass_env].call({"input": payload}, timeout))[0]
        except AgentError as error:
            # A failed `assert` is how a function says no. It does not mean that the checker is broken.
            if isinstance(error, FunctionRaised) and error.exception_name == "AssertionError":
                return {"passed": False, "reason": error.exception_message}
            raise CheckerError(str(error)) from None

    async def run_program(
        self, command: Sequence[str], pass_env: tuple[str, ...], payload: Json, timeout: float
    ) -> Json:
        stdin = canonical.to_json(payload).encode()
        try:
            child = await ChildProcess.spawn(
                command, self._context, self._build_variables(command, pass_env), stdin=stdin
            )
        except AgentError as error:
            raise CheckerError(str(error)) from None
        try:
            async with asyncio.timeout(timeout):
                await child.exited.wait()
        except TimeoutError:
            raise CheckerError(f"no answer within {timeout:g} s") from None
        finally:
            await child.terminate()
        if child.exit_code:
            child.raise_if_out_of_memory("a checker")
            message = f"it {child.exit_description}"
            last_line = child.log.strip().rpartition("\n")[2]
            if last_line:
                message += f" ({last_line})"
            raise CheckerError(message)
        try:
            return canonical.parse(child.stdout.decode())
        except ValueError:
            raise CheckerError(f"it must print JSON: {VALID_CHECKER_ANSWERS}") from None

    def _build_variables(self, checker: str | Sequence[str], pass_env: Iterable[str]) -> Mapping[str, str]:
        passed = {name: self._full_environment[name] for name in pass_env if name in self._full_environment}
        log = self._logs.get(name_checker(checker))
        return passed | log.build_variables(self._context.environment) if log else passed
