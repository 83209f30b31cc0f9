"""A command's contact with its process: the environment it reads, everything it prints, and how it exits.

Every command runs inside `open_console`, which redacts its output and turns any error into a message and
an exit code. Slow imports are made late here, because some commands print only a line or two.
"""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click
from pydantic_core import to_json

from agentgate.api.context import RunContext
from agentgate.canonical import Json
from agentgate.cli.lazy_group import is_verbose
from agentgate.cli.progress import ProgressBar
from agentgate.errors import AgentgateError
from agentgate.github.workflow import escape_workflow_commands
from agentgate.logs import ROOT_LOGGER, get_logger
from agentgate.memory import report_lack_of_memory
from agentgate.phrase import escape_controls
from agentgate.records.verdict import Decision, Verdict

if TYPE_CHECKING:
    from agentgate.api.result import RunResult
    from agentgate.records.llm_settings import ModelSettings

logger = get_logger(__name__)

_VERDICT_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.ERROR: "red"}


class Console:
    """Prints for one command. With `as_json`, standard output gets nothing except the JSON object."""

    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.context = RunContext(
            on_progress=self.show_progress, on_message=partial(self.echo, err=True), use_dotenv=True
        )
        """The context for API calls. Its redactor learns the secrets of every project that it loads."""
        self.environment = self.context.environment
        self.redact = self.context.redactor
        self._progress_bar: ProgressBar | None = None
        if sys.stderr.isatty() and self.environment.get("TERM") != "dumb":
            self._progress_bar = ProgressBar()

    def load_model_settings(self, config: Path | None) -> "ModelSettings":
        """Return the judge, embeddings, providers and prices of a config, or the defaults without one."""
        from agentgate.records.llm_settings import ModelSettings

        if config is None:
            self.context.load_dotenv(Path())
            return ModelSettings()
        return self.context.load_project(config).config

    def echo(self, text: str, *, colour: str | None = None, err: bool = False) -> None:
        """Print redacted text to standard output, or with `err` to standard error."""
        self.clear_progress()
        if self.as_json and not err:
            return
        # The CLI also runs in workflow steps, where the runner reads commands from the output.
        safe_text = escape_workflow_commands(escape_controls(self.redact(text)))
        with _handle_write_errors(err=err):
            click.secho(safe_text, fg=colour, bold=bool(colour), err=err)

    def warn(self, problem: object) -> None:
        self.echo(f"warning: {problem}", err=True)

    def print_json(self, data: Json) -> None:
        """Print the object for `--json`. The caller must already have redacted it."""
        self.clear_progress()
        with _handle_write_errors(err=False):
            # `##[` would start a workflow command, and the escaped form is the same JSON value.
            click.echo(to_json(data, inf_nan_mode="null").replace(b"##[", b"##\\u005b"))

    def show_progress(self, done: int, total: int) -> None:
        if self._progress_bar:
            with _handle_write_errors(err=True):
                self._progress_bar.draw(done, total)

    def clear_progress(self) -> None:
        if self._progress_bar:
            with _handle_write_errors(err=True):
                self._progress_bar.clear()

    def print_report(self, decision: Decision) -> None:
        """Print the report as text, with its last line, the verdict, in colour."""
        from agentgate.report import terminal
        from agentgate.report.view import ReportLimits
        from agentgate.report.view_builder import ReportContext, build_view

        view = build_view(decision, ReportContext(), ReportLimits())
        body, _, verdict_line = terminal.render(view).rpartition("\n")
        self.echo(body)
        self.echo(verdict_line, colour=_VERDICT_COLOURS.get(decision.verdict, "yellow"))

    def print_baseline_location(self, result: "RunResult") -> None:
        """Say where a measurement stored its baseline. A shard stores none, so nothing is said about it."""
        if result.baseline_file:
            self.echo(f"Stored in {result.baseline_file}\n\n")
        elif result.decision:
            self.echo("No baseline was stored.\n\n")

    def exit_with_result(self, result: "RunResult") -> NoReturn:
        """Print the report, or a shard's progress, and exit with the result's code."""
        if self.as_json:
            self.print_json(result.to_dict())
        elif result.decision:
            self.print_report(result.decision)
        else:
            self.echo(result.headline)
        sys.exit(result.exit_code)

    def exit_with_error(self, error: AgentgateError) -> NoReturn:
        self.echo(f"error: {error}", err=True)
        if self.as_json:
            from agentgate.report.json_report import error_to_json

            error.message = self.redact(error.message)
            error.hint = self.redact(error.hint)
            with suppress(AgentgateError, BrokenPipeError):
                self.print_json(error_to_json(error))
        sys.exit(error.exit_code)


@contextmanager
def open_console(*, as_json: bool = False) -> Iterator[Console]:
    """Give a command its console. Any error inside ends in a message, and never in exit code 0 or 1."""
    console = Console(as_json=as_json)
    try:
        with report_lack_of_memory(), _raise_on_signals(), _show_logs_if_verbose(console):
            yield console
    except AgentgateError as error:
        console.exit_with_error(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Verdict.ERROR.exit_code)
    except (Exception, KeyboardInterrupt) as error:
        if _is_caused_by(error, KeyboardInterrupt):
            console.echo("Interrupted.", err=True)
            sys.exit(Verdict.INCOMPLETE.exit_code)
        console.echo(traceback.format_exc(), err=True)
        hint = "Please report it with the lines above."
        console.exit_with_error(AgentgateError(f"a bug in agentgate: {error!r}", hint=hint))


class _ConsoleLogHandler(logging.Handler):
    """Prints log records through the console, so that they are redacted and escaped like all other output."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, entry: logging.LogRecord) -> None:
        seconds = entry.relativeCreated / 1000
        line = f"{entry.levelname.lower()}: {seconds:.3f}s {entry.name}: {entry.getMessage()}"
        self._console.echo(line, err=True)


@contextmanager
def _show_logs_if_verbose(console: Console) -> Iterator[None]:
    """With `--verbose`, print agentgate's log records. Those of libraries stay off: they may hold secrets."""
    if not is_verbose():
        yield
        return
    root = logging.getLogger(ROOT_LOGGER)
    root.setLevel(logging.DEBUG)
    root.propagate = False
    # The handlers are replaced, because `init` opens a second console, which would print each record twice.
    previous_handlers = root.handlers
    root.handlers = [_ConsoleLogHandler(console)]
    try:
        logger.debug("Running `%s`", click.get_current_context().command_path)
        yield
    finally:
        root.handlers = previous_handlers


@contextmanager
def _handle_write_errors(*, err: bool) -> Iterator[None]:
    """Ignore a failed write to standard error, and treat one to standard output as an error."""
    try:
        yield
    except OSError as error:
        # Without this, Python would try the write again as it exits, and change the exit code.
        stream = sys.stderr if err else sys.stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if err:
            return
        if isinstance(error, BrokenPipeError):
            raise
        raise AgentgateError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def _raise_on_signals() -> Iterator[None]:
    """Make SIGINT and SIGTERM raise `KeyboardInterrupt` within the block, so that a command can clean up."""
    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        numbers.append(signal.SIGINT)
    previous_handlers = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _is_caused_by(error: BaseException | None, kind: type[BaseException]) -> bool:
    """Look inside wrapped errors too. Task groups wrap errors, as does Python while it defines a class."""
    if error is None:
        return False
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(kind) is not None
    return isinstance(error, kind) or _is_caused_by(error.__cause__, kind)
