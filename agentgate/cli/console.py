"""The CLI's edge: the environment that it reads, all that it prints, and how it exits."""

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

from agentgate.canonical import Json
from agentgate.cli.progress import Bar
from agentgate.errors import AgentgateError
from agentgate.github.workflow import escape_workflow_commands
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.verdict import Decision, Verdict
from agentgate.redact import Redactor, find_secrets

if TYPE_CHECKING:
    from agentgate.config.project import LoadOptions, Project

_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.ERROR: "red"}


@record
class ReportFiles:
    markdown: Path | None = None
    junit: Path | None = None


class Console:
    def __init__(self, *, as_json: bool) -> None:
        self.as_json = as_json
        self.environment = dict(os.environ)
        self.redact = Redactor(find_secrets(self.environment))
        self._bar = Bar() if sys.stderr.isatty() and self.environment.get("TERM") != "dumb" else None

    def load_project(self, config: Path, options: "LoadOptions | None" = None) -> "Project":
        from agentgate.api.context import load_comment_template
        from agentgate.datasets.project import find_config, load_project

        project = load_project(find_config(config), self.environment, options)
        self.redact = self.redact.with_secrets(project.secrets)
        if project.config.report.template:
            load_comment_template(project)
        return project

    def echo(self, text: str, *, colour: str | None = None, err: bool = False) -> None:
        self.clear_progress()
        # The CLI also runs in workflow steps, whose logs are read for commands.
        if not self.as_json or err:
            with _writing(err=err):
                click.secho(
                    escape_workflow_commands(escape_controls(self.redact(text))),
                    fg=colour,
                    bold=bool(colour),
                    err=err,
                )

    def warn(self, problem: object) -> None:
        self.echo(f"warning: {problem}", err=True)

    def print_json(self, data: Json) -> None:
        self.clear_progress()
        with _writing(err=False):
            click.echo(to_json(data, inf_nan_mode="null").replace(b"##[", b"##\\u005b"))

    def show_progress(self, done: int, asked: int) -> None:
        if self._bar:
            with _writing(err=True):
                self._bar.draw(done, asked)

    def clear_progress(self) -> None:
        if self._bar:
            with _writing(err=True):
                self._bar.clear()

    def print_report(self, decision: Decision) -> None:
        from agentgate.report import terminal
        from agentgate.report.view import ReportLimits
        from agentgate.report.view_builder import ReportContext, build_view

        body, _, verdict = terminal.render(build_view(decision, ReportContext(), ReportLimits())).rpartition(
            "\n"
        )
        self.echo(body)
        self.echo(verdict, colour=_COLOURS.get(decision.verdict, "yellow"))

    def exit_with_report(self, decision: Decision, files: ReportFiles, project: "Project | None") -> NoReturn:
        """Write and print the reports, then exit with the verdict."""
        from agentgate.report.json_report import decision_to_json
        from agentgate.report.view_builder import ReportContext, build_view
        from agentgate.store.atomic_file import write_file

        if files.markdown:
            from agentgate.api.context import load_comment_template
            from agentgate.report.markdown import MarkdownRenderer

            markdown = load_comment_template(project) if project else MarkdownRenderer()
            write_file(
                files.markdown,
                self.redact(markdown.render(partial(build_view, decision, ReportContext()))).encode(),
            )
        if files.junit:
            from agentgate.report import junit

            write_file(files.junit, junit.render(decision))
        if self.as_json:
            self.print_json(decision_to_json(decision))
        else:
            self.print_report(decision)
        sys.exit(decision.exit_code)

    def exit_with_error(self, error: AgentgateError) -> NoReturn:
        self.echo(f"error: {error}", err=True)
        if self.as_json:
            from agentgate.report.json_report import error_to_json

            error.message, error.hint = self.redact(error.message), self.redact(error.hint)
            with suppress(AgentgateError, BrokenPipeError):
                self.print_json(error_to_json(error))
        sys.exit(error.exit_code)


@contextmanager
def _writing(*, err: bool) -> Iterator[None]:
    """A remark that cannot be written costs nothing. A result that cannot be written is an error."""
    try:
        yield
    except OSError as error:
        # Or Python would try again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
        if err:
            return
        if isinstance(error, BrokenPipeError):
            raise
        raise AgentgateError(f"cannot write to standard output: {error.strerror}") from None


@contextmanager
def _interruptible() -> Iterator[None]:
    """Within this, SIGINT and SIGTERM raise `KeyboardInterrupt`, so that a command can clean up."""
    numbers = [signal.SIGTERM] + [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is not signal.SIG_IGN)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _comes_of(error: BaseException | None, kind: type[BaseException]) -> bool:
    """Task groups wrap what is raised in them, and so does Python while it defines a class."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(kind) is not None
    return error is not None and (isinstance(error, kind) or _comes_of(error.__cause__, kind))


@contextmanager
def open_console(*, as_json: bool) -> Iterator[Console]:
    """A command's console. Whatever goes wrong inside ends in a message and never in exit code 0 or 1."""
    out = Console(as_json=as_json)
    try:
        with _interruptible():
            yield out
    except AgentgateError as error:
        out.exit_with_error(error)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(Verdict.ERROR.exit_code)
    except (Exception, KeyboardInterrupt) as error:
        if _comes_of(error, KeyboardInterrupt):
            out.echo("Interrupted.", err=True)
            sys.exit(Verdict.INCOMPLETE.exit_code)
        if _comes_of(error, MemoryError):
            hint = "Each reply in flight is held whole. Lower `--concurrency`, and add `--resume`."
            out.exit_with_error(AgentgateError("out of memory", hint=hint))
        out.echo(traceback.format_exc(), err=True)
        out.exit_with_error(
            AgentgateError(f"a bug in agentgate: {error!r}", hint="Please report it with the lines above.")
        )
