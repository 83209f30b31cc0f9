"""Asks questions on a terminal: single ones, a signing key's password, and the series that `init` asks."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentgate.errors import UsageError
from agentgate.redact import Redactor

_T = TypeVar("_T")
_PASSWORD_VARIABLE = "AGENTGATE_KEY_PASSWORD"
_VARIABLE_REFERENCE = re.compile(r"\$\{[^}]*\}|\$[A-Z_][A-Z0-9_]*")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A shorter secret from the environment may also be an ordinary word, such as `postgres`.
_MIN_SECRET_LENGTH = 16


def can_ask() -> bool:
    """Return whether someone would see a question from `ask`, and could answer it."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str, **prompt_options: Any) -> str:
    """Ask on standard error, leaving standard output for the result. The options are `click.prompt`'s."""
    try:
        return str(click.prompt(question, err=True, **prompt_options))
    except click.Abort:
        raise KeyboardInterrupt from None


def read_key_password(environment: Mapping[str, str], *, confirm: bool = False) -> str:
    """Return a signing key's password from the environment, or else ask for it (twice, with `confirm`)."""
    if password := environment.get(_PASSWORD_VARIABLE):
        return password
    if not sys.stdin.isatty():
        raise UsageError(
            "the key needs a password", hint=f"Set {_PASSWORD_VARIABLE}, or type it on a terminal."
        )
    return ask("The key's password", hide_input=True, confirmation_prompt=confirm)


class Questionnaire:
    """A series of questions that all have defaults. With `use_defaults` (`--yes`), nothing is asked."""

    def __init__(self, redactor: Redactor, *, use_defaults: bool) -> None:
        if not use_defaults and not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("there is no terminal to ask on", hint="Add `--yes` to take the usual answers.")
        self.use_defaults = use_defaults
        self._redactor = redactor

    def ask_text(
        self, question: str, default: str, parse: Callable[[str], _T], from_flag: str | None = None
    ) -> _T:
        """Return the parsed answer. If `parse` raises `UsageError` for a typed answer, ask again.

        An answer that a flag already gave is used without asking, and an error in it ends the command.
        """
        if from_flag is not None:
            return parse(self._require_committable(from_flag))
        if self.use_defaults:
            return parse(self._require_committable(default))
        while True:
            with _abort_as_interrupt():
                answer = click.prompt(question, default=default, show_default=bool(default))
            try:
                return parse(self._require_committable(answer.strip()))
            except UsageError as error:
                click.echo(f"  {error}".replace("\n", "\n  "))

    def ask_choice(self, question: str, choices: Mapping[str, str]) -> str:
        """Return one of the names in `choices`, which maps them to descriptions. The first is the default."""
        default = next(iter(choices))
        if self.use_defaults:
            return default
        click.echo("".join(f"  {name:<9} {description}\n" for name, description in choices.items()))
        with _abort_as_interrupt():
            names = click.Choice(list(choices), case_sensitive=False)
            return str(click.prompt(question, default=default, type=names, show_choices=False))

    def confirm(self, question: str, *, default: bool) -> bool:
        """Return whether a person agreed. `--yes` does not, so it starts nothing that was not asked for."""
        with _abort_as_interrupt():
            return not self.use_defaults and click.confirm(question, default=default)

    def _require_committable(self, answer: str) -> str:
        """Refuse broken text and secrets, because every answer goes into a file that is committed."""
        if _SURROGATE.search(answer):
            hint = "Type it again, or set the terminal to UTF-8."
            raise UsageError("the answer is not UTF-8 text", hint=hint)
        literal_text = _VARIABLE_REFERENCE.sub("", answer)
        looks_like_key = bool(Redactor().spans(literal_text))
        known_spans = self._redactor.known_spans(literal_text)
        if looks_like_key or any(end - start >= _MIN_SECRET_LENGTH for start, end in known_spans):
            hint = "Give a variable's name and not its value. In a setting, write it as ${AGENT_KEY}."
            raise UsageError("the answer holds a password or key, which would be committed", hint=hint)
        return answer


@contextmanager
def _abort_as_interrupt() -> Iterator[None]:
    """Turn click's `Abort`, which would exit with 1 (`fail`), back into `KeyboardInterrupt`."""
    try:
        yield
    except click.Abort:
        click.echo()
        raise KeyboardInterrupt from None
