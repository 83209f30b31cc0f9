"""Everything that the action tells the runner, masked on the way."""

from dataclasses import replace

from agentgate.errors import AgentgateError
from agentgate.github.workflow import Annotation, WorkflowCommands
from agentgate.phrase import escape_controls
from agentgate.redact import Redactor


class Log:
    def __init__(self, workflow: WorkflowCommands, mask: Redactor) -> None:
        self._workflow = workflow
        self.mask = mask

    def text(self, text: str) -> None:
        self._workflow.log_untrusted(escape_controls(self.mask(text)))

    def fold(self, title: str, text: str) -> None:
        self._workflow.log_untrusted(self.mask(text), group=title)

    def warning(self, message: str) -> None:
        self._workflow.warning(self.mask(message), title="agentgate")

    def annotate(self, annotation: Annotation) -> None:
        self._workflow.annotate(replace(annotation, message=self.mask(annotation.message)))

    def output(self, name: str, value: str) -> None:
        self._workflow.set_output(name, value)

    def hand_over(self, step: str, artifact: str, folder: str) -> None:
        """For one of the composite action's uploading steps. These are not outputs of the action."""
        self._workflow.set_output(f"{step}-name", artifact)
        self._workflow.set_output(f"{step}-path", folder)

    def summary(self, markdown: str) -> None:
        """It only repeats the report, so it must not cost the verdict."""
        try:
            self._workflow.add_summary(markdown)
        except AgentgateError as error:
            self.warning(str(error))
