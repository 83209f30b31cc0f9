"""The progress bar, on a terminal's standard error."""

import os
import sys
import time

import click

_SECONDS_A_FRAME = 0.1
_WIDEST = 30
_WIPE = "\r\x1b[K"


class Bar:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._drawn_at: float | None = None

    def draw(self, done: int, asked: int) -> None:
        """`asked` grows when the gate wants more trials, so no time left is promised."""
        now = time.monotonic()
        if self._drawn_at is not None and now - self._drawn_at < _SECONDS_A_FRAME:
            return
        self._drawn_at = now
        minutes, seconds = divmod(int(now - self._began), 60)
        words = f" {done:,} of {asked:,} trials  {minutes}:{seconds:02}"
        # A line that wraps cannot be wiped. A terminal that does not know its size reports 0.
        columns = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        width = max(0, min(_WIDEST, columns - len(words)))
        filled = width * done // max(asked, done, 1)
        click.echo(_WIPE + ("█" * filled + "░" * (width - filled) + words)[:columns], err=True, nl=False)

    def clear(self) -> None:
        if self._drawn_at is not None:
            self._drawn_at = None
            click.echo(_WIPE, err=True, nl=False)
