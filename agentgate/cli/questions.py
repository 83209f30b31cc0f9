"""Questions on a terminal, each with a usual answer."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import click

from agentgate.errors import UsageError

_T = TypeVar("_T")


class Questions:
    def __init__(self, *, yes: bool) -> None:
        """With `yes`, nothing is asked and every answer is the usual one."""
        if not yes and not (sys.stdin and sys.stdin.isatty()):
            raise UsageError("there is no terminal to ask on", hint="Add `--yes` to take the usual answers.")
        self.yes = yes

    def text(self, question: str, usual: str, read: Callable[[str], _T], given: str | None = None) -> _T:
        """`read` raises `UsageError` to refuse an answer, which is then asked for again. A flag's is not."""
        if given is not None or self.yes:
            return read(usual if given is None else given)
        while True:
            with _interruptible():
                answer = click.prompt(question, default=usual, show_default=bool(usual))
            try:
                return read(answer.strip())
            except UsageError as error:
                click.echo(f"  {error}".replace("\n", "\n  "))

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
