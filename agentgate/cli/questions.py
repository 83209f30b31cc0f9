"""Questions on a terminal."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from agentgate.errors import UsageError
from agentgate.redact import Redactor

_T = TypeVar("_T")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$[A-Z_][A-Z0-9_]*")
# A shorter secret of the environment may be an ordinary word, such as `postgres`.
_SHORTEST_KNOWN = 16


def can_ask() -> bool:
    """Whether somebody sees what `ask` asks, and can answer."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str, **how: Any) -> str:
    """On standard error, which leaves standard output to the result. `how` is for `click.prompt`."""
    try:
        return str(click.prompt(question, err=True, **how))
    except click.Abort:
        raise KeyboardInterrupt from None


class Questions:
    """A row of them, each with a usual answer."""

    def __init__(self, mask: Redactor, *, yes: bool) -> None:
        """With `yes`, nothing is asked and every answer is the usual one."""
        if not yes and not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("there is no terminal to ask on", hint="Add `--yes` to take the usual answers.")
        self.yes, self._mask = yes, mask

    def text(self, question: str, usual: str, read: Callable[[str], _T], given: str | None = None) -> _T:
        """`read` raises `UsageError` to refuse an answer, which is then asked for again. A flag's is not."""
        if given is not None or self.yes:
            return read(self._fit(usual if given is None else given))
        while True:
            with _interruptible():
                answer = click.prompt(question, default=usual, show_default=bool(usual))
            try:
                return read(self._fit(answer.strip()))
            except UsageError as error:
                click.echo(f"  {error}".replace("\n", "\n  "))

    def _fit(self, answer: str) -> str:
        """Every answer goes into a file that is committed."""
        if re.search("[\ud800-\udfff]", answer):
            raise UsageError(
                "the answer is not UTF-8 text", hint="Type it again, or set the terminal to UTF-8."
            )
        bare = _VARIABLE.sub("", answer)
        known = (end - start >= _SHORTEST_KNOWN for start, end in self._mask.known_spans(bare))
        if Redactor().spans(bare) or any(known):
            hint = "Give a variable's name and not its value. In a setting, write it as ${AGENT_KEY}."
            raise UsageError("the answer holds a password or key, which would be committed", hint=hint)
        return answer

    def choice(self, question: str, choices: Mapping[str, str]) -> str:
        """One of the names, the first being the usual one."""
        usual = next(iter(choices))
        if self.yes:
            return usual
        click.echo("".join(f"  {name:<9} {about}\n" for name, about in choices.items()))
        with _interruptible():
            names = click.Choice(list(choices), case_sensitive=False)
            return str(click.prompt(question, default=usual, type=names, show_choices=False))

    def confirm(self, question: str, *, usual: bool) -> bool:
        """Only a person can agree: `yes` starts nothing that was not asked for."""
        with _interruptible():
            return not self.yes and click.confirm(question, default=usual)


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        yield
    except click.Abort:
        click.echo()
        raise KeyboardInterrupt from None
