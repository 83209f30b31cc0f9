"""The progress bar that is drawn on standard error while trials run, if that is a terminal."""

import os
import sys
import time

import click

_SECONDS_PER_FRAME = 0.1
_MAX_BAR_WIDTH = 30
_ERASE_LINE = "\r\x1b[K"


class ProgressBar:
    """Shows trials done and time elapsed. It predicts no end, because the gate may ask for more trials."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._drawn_at: float | None = None

    def draw(self, done: int, total: int) -> None:
        now = time.monotonic()
        if self._drawn_at is not None and now - self._drawn_at < _SECONDS_PER_FRAME:
            return
        self._drawn_at = now
        minutes, seconds = divmod(int(now - self._started), 60)
        label = f" {done:,} of {total:,} trials  {minutes}:{seconds:02}"
        # A line that wraps cannot be erased. A terminal that does not know its size reports 0 columns.
        columns = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        width = max(0, min(_MAX_BAR_WIDTH, columns - len(label)))
        filled = width * done // max(total, done, 1)
        line = "█" * filled + "░" * (width - filled) + label
        click.echo(_ERASE_LINE + line[:columns], err=True, nl=False)

    def clear(self) -> None:
        if self._drawn_at is not None:
            self._drawn_at = None
            click.echo(_ERASE_LINE, err=True, nl=False)
