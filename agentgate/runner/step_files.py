"""Learns which of the project's files an environment's `setup` and `state` use, as is done for checkers."""

from collections.abc import Iterable
from contextlib import ExitStack

from agentgate.agents.base import EnvironmentFailed
from agentgate.agents.process import ProcessContext
from agentgate.errors import AgentgateError
from agentgate.records.case import Case
from agentgate.records.environment import EnvironmentStep, list_project_paths
from agentgate.runner.checker_files import CheckerFileIndex, list_named_files, list_steps, name_step
from agentgate.runner.load_log import LoadLog, is_installed
from agentgate.runner.scratch import make_scratch_folder


class StepFiles:
    """The logs of what the steps of one version of a project load, from `open` until `close`."""

    def __init__(self, cases: Iterable[Case], processes: ProcessContext) -> None:
        self.logs: dict[str, LoadLog] = {}
        self._steps = list_steps(cases)
        self._processes = processes
        self._started_ns = 0
        self._exits = ExitStack()

    def open(self) -> None:
        """Raises `EnvironmentFailed`."""
        if self.logs or not self._steps:
            return
        try:
            folder = self._exits.enter_context(make_scratch_folder())
            self.logs = {name: LoadLog(folder / name) for name in self._steps}
            self._started_ns = folder.stat().st_mtime_ns
        except OSError as error:
            message = f"the environment needs a temporary folder: {error.strerror}"
            raise EnvironmentFailed(message, hint="Set TMPDIR to a folder that has room.") from None

    def close(self) -> None:
        self._exits.close()

    def build_variables(self, step: EnvironmentStep) -> dict[str, str]:
        """Return the variables with which a step logs its loads. There are none for a `teardown`."""
        log = self.logs.get(name_step(step))
        return log.build_variables(self._processes.environment) if log else {}

    def digest_files(self) -> dict[str, dict[str, str]]:
        """Return, for each step, the digests of the project's files that it has used so far."""
        if not self.logs:
            return {}
        root = self._processes.folder
        digests = {}
        try:
            index = CheckerFileIndex(root, self._processes.environment, self._started_ns)
            for name, step in self._steps.items():
                loaded = self.logs[name].read()
                # A shell script that Python or Node starts may call others in turn.
                started = [str(it) for it in loaded if it.is_relative_to(root) and not is_installed(it)]
                named = list_named_files([step.line, *list_project_paths(step.line), *started], root)
                digests[name] = index.digest_files(loaded | named)
        except OSError as error:
            raise AgentgateError(f"the files that the environment loaded cannot be read: {error}") from None
        return digests
