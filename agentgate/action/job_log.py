"""Writes the job's log, annotations, outputs and summary, and redacts secrets from the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from agentgate.errors import AgentgateError
from agentgate.github.workflow import Annotation, WorkflowCommands
from agentgate.logs import ROOT_LOGGER
from agentgate.phrase import escape_controls
from agentgate.redact import Redactor


class JobLog:
    """The only way in which the action writes to the GitHub Actions runner."""

    def __init__(self, commands: WorkflowCommands, redactor: Redactor) -> None:
        self._commands = commands
        self.redactor = redactor
        """It is replaced once the config, which may name more secrets, has been read."""

    def text(self, text: str) -> None:
        """Print text that may be untrusted. The runner takes none of it for a command."""
        self._commands.log_untrusted(escape_controls(self.redactor(text)))

    def group(self, title: str, text: str) -> None:
        """Print a program's output in a collapsed group."""
        self._commands.log_untrusted(self.redactor(text), group=title)

    def debug(self, message: str) -> None:
        self._commands.debug(escape_controls(self.redactor(message)))

    def warning(self, message: str) -> None:
        self._commands.warning(self.redactor(message), title="agentgate")

    def annotate(self, annotation: Annotation) -> None:
        self._commands.annotate(replace(annotation, message=self.redactor(annotation.message)))

    def set_output(self, name: str, value: str) -> None:
        self._commands.set_output(name, value)

    def add_summary(self, markdown: str) -> None:
        """Add to the job's summary. It only repeats the report, so a failure is just a warning."""
        with self.warn_on_error():
            self._commands.add_summary(markdown)

    def forward_log_records(self) -> None:
        """From now on, print agentgate's diagnostic log records as `::debug::` lines."""
        logger = logging.getLogger(ROOT_LOGGER)
        logger.addHandler(_DebugHandler(self))
        logger.setLevel(logging.DEBUG)

    @contextmanager
    def warn_on_error(self) -> Iterator[None]:
        """Turn an `AgentgateError` in the block into a warning."""
        try:
            yield
        except AgentgateError as error:
            self.warning(str(error))

    @contextmanager
    def optional(self, product: str) -> Iterator[None]:
        """Turn any error in the block, even a bug, into a warning that the block's product is missing."""
        try:
            yield
        except AgentgateError as error:
            self.warning(f"There is no {product}: {error}")
        except Exception as error:
            self.warning(f"There is no {product}: a bug in agentgate: {error!r}")


class _DebugHandler(logging.Handler):
    def __init__(self, log: JobLog) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._log.debug(f"{record.name}: {record.getMessage()}")
        except OSError:
            self.handleError(record)
