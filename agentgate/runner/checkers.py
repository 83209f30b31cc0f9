"""Runs the user's own checkers: Python functions in long-lived workers, and programs once for each trial."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from agentgate import canonical
from agentgate.agents.base import AgentError
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.agents.python import make_python_pool
from agentgate.agents.worker_pool import FunctionRaised, WorkerPool
from agentgate.canonical import Json
from agentgate.checks.base import Check
from agentgate.checks.context import VALID_CHECKER_ANSWERS, CheckerError
from agentgate.secret_values import find_secrets


class CheckerProcesses:
    """The `CheckerRunner` of a run. A checker sees no secret variable unless its `pass_env` names it."""

    def __init__(
        self, checks: Iterable[Check], context: ProcessContext, python: str, secrets: Iterable[str] = ()
    ) -> None:
        """`secrets` names variables to withhold in addition to those that look like secrets."""
        self._full_environment = context.environment
        withheld = {name for name, value in context.environment.items() if find_secrets({name: value})}
        withheld.update(secrets)
        public = {name: value for name, value in context.environment.items() if name not in withheld}
        self._context = replace(context, environment=public)
        self._pools: dict[tuple[str, tuple[str, ...]], WorkerPool] = {}
        for check in checks:
            if check.python_function and check.python_function not in self._pools:
                function, pass_env = check.python_function
                variables = self._select_variables(pass_env)
                self._pools[function, pass_env] = make_python_pool(function, python, variables, self._context)

    async def start(self) -> None:
        """Import each function now, so that a broken one is found before any agent call is paid for."""
        for pool in self._pools.values():
            await pool.start()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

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
                command, self._context, self._select_variables(pass_env), stdin=stdin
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
            message = f"it {child.exit_description}"
            last_line = child.log.strip().rpartition("\n")[2]
            if last_line:
                message += f" ({last_line})"
            raise CheckerError(message)
        try:
            return canonical.parse(child.stdout.decode())
        except ValueError:
            raise CheckerError(f"it must print JSON: {VALID_CHECKER_ANSWERS}") from None

    def _select_variables(self, names: Iterable[str]) -> Mapping[str, str]:
        return {name: self._full_environment[name] for name in names if name in self._full_environment}
