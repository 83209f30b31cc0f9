"""What the calling program lends to a use case: its environment variables and its callbacks."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.logs import hold_logs, redact_logs
from agentgate.redact import Redactor
from agentgate.secret_values import find_dotenv_secrets, find_secrets

# The loaders and the template engine are imported late: commands that only read stored runs never need them.
if TYPE_CHECKING:
    from agentgate.config.project import LoadOptions, Project
    from agentgate.report.markdown import MarkdownRenderer


class RunContext:
    """The environment that configs and agents see, the secrets in it, and where progress is reported.

    `environment` defaults to a copy of the process's own. `on_progress` receives the number of trials
    finished and the number requested so far. `on_message` receives warnings and remarks, redacted.
    With `use_dotenv`, a project's `.env` file supplies the variables that the environment lacks.
    """

    def __init__(
        self,
        environment: Mapping[str, str] | None = None,
        *,
        on_progress: Callable[[int, int], None] = lambda finished, requested: None,
        on_message: Callable[[str], None] = lambda message: None,
        use_dotenv: bool = False,
    ) -> None:
        self.environment = dict(os.environ if environment is None else environment)
        self.redactor = Redactor(find_secrets(self.environment))
        """It also learns the secrets of each project that is loaded."""
        self.on_progress = on_progress
        self._on_message = on_message
        self.use_dotenv = use_dotenv
        self.dotenv_variables: set[str] = set()
        """The names of the variables that a `.env` has supplied."""
        self.withheld_variables: set[str] = set()
        """Those from a `.env` that are kept from the agent, because it may choose another file itself."""

    def load_dotenv(self, folder: Path) -> None:
        """Under `use_dotenv`, add the missing variables from the `.env` nearest to this folder."""
        from agentgate.files.dotenv import find_nearest_dotenv, is_contradicted, read_dotenv

        file = find_nearest_dotenv(folder) if self.use_dotenv else None
        if file is None:
            return
        try:
            variables = read_dotenv(file)
        except UsageError as error:
            # It may be encrypted and not needed. If a key is missing for want of it, that is an error later.
            self.warn(f"{file} is not read: {error.message}")
            return
        self.redactor.add_secrets(find_dotenv_secrets(variables))
        missing = {name: value for name, value in variables.items() if name not in self.environment}
        self.environment.update(missing)
        self.dotenv_variables.update(missing)
        if missing and is_contradicted(missing, folder):
            self.withheld_variables.update(missing)

    def load_project(
        self, config: Path, options: "LoadOptions | None" = None, dummy_keys: Mapping[str, str] | None = None
    ) -> "Project":
        """Load a config file, or the one in a folder, with its cases. Raises `UsageError`."""
        from agentgate.datasets.project import find_config, load_project

        with hold_logs(lambda: self.redactor):
            file = find_config(config)
            self.load_dotenv(file if file.is_dir() else file.parent)
            project = load_project(file, {**self.environment, **(dummy_keys or {})}, options)
            self.redactor.add_secrets(project.secrets)
        if project.config.report.template:
            # A broken template must be reported now, not after the run has been paid for.
            load_comment_template(project)
        return project

    def notify(self, message: str) -> None:
        self._on_message(self.redactor(message))

    def warn(self, problem: object) -> None:
        self.notify(f"warning: {problem}")

    @contextmanager
    def redacting(self) -> Iterator[None]:
        """Redact our secrets from what the block logs, and from an `AgentgateError` that it raises."""
        try:
            with redact_logs(self.redactor):
                yield
        except AgentgateError as error:
            error.message = self.redactor(error.message)
            error.hint = self.redactor(error.hint)
            error.args = (error.message,)
            raise


def load_comment_template(project: "Project") -> "MarkdownRenderer":
    """Return the renderer of the project's comment, with its own template if any. Raises `UsageError`."""
    from agentgate.files.folder import Folder
    from agentgate.report.markdown import MarkdownRenderer

    name = project.config.report.template
    if not name:
        return MarkdownRenderer()
    folder = Folder(project.file.parent)
    return MarkdownRenderer(folder.read_text(name, Place(str(project.file))), folder.display_name(name))
