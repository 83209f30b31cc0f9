"""The `succeeds` check: a command that must exit with 0 in the trial's workspace."""

import dataclasses
from typing import Annotated, Any

from agentgate.checks.base import Check, CheckFiles
from agentgate.checks.context import CheckContext, CheckResult, GradingServices
from agentgate.errors import Place
from agentgate.records.environment import WorkspaceCommand, list_project_paths, to_shell_line
from agentgate.records.failure import Failure, Problem
from agentgate.records.spec import Command, Names, Positive, doc, spec


@spec
class Succeeds(Check):
    """A command must exit with 0 in the workspace, once the agent has finished."""

    key = "succeeds"
    needs_whole_conversation = True
    succeeds: Annotated[Command, doc("A command that must exit with 0 in the trial's workspace.")]
    timeout: Annotated[Positive, doc("Seconds after which it has failed.")] = 120
    pass_env: Annotated[Names, doc("Secret variables that the command gets; it gets no others.")] = ()
    source: Any = dataclasses.field(default=None, init=False)
    """Digests of the project's files that it names, so that editing one counts as editing the check."""

    @property
    def workspace_command(self) -> WorkspaceCommand:
        return WorkspaceCommand(to_shell_line(self.succeeds), self.timeout, self.pass_env)

    def read_files(self, files: CheckFiles, place: Place) -> None:
        names = list_project_paths(self.workspace_command.line)
        self.set_loaded("source", [files.digest_tree(name, place) for name in names])

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        command = self.workspace_command
        result = context.last.require_end_state().commands[command]
        if not result.problem:
            return CheckResult.passed()
        return CheckResult.failed(Failure(Problem.COMMAND_FAILED, command.line, result.problem, result.log))
