"""From the runner to the journal."""

import asyncio
from collections.abc import Sequence

from agentgate.records.run import Run
from agentgate.redact import Redactor
from agentgate.runner.sanitizer import Sanitizer
from agentgate.store.journal import Journal, JournalEntry


class JournalWriter:
    """Writes once for each turn of the event loop, so many trials at a time cost one write."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._journal = journal
        self._waiting: list[JournalEntry] = []
        self._learned: dict[Redactor, int] = {}
        journal.begin(run)

    def watch(self, masks: Sequence[Redactor]) -> None:
        self._learned = {mask: self._learned.get(mask, mask.learned) for mask in masks}

    def note(self, entry: JournalEntry) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(entry)

    def _flush(self) -> None:
        entries, self._waiting = self._waiting, []
        if entries:
            self._journal.add(entries)
        for mask, before in self._learned.items():
            if mask.learned > before:
                self._learned[mask] = mask.learned
                self._journal.rewrite(Sanitizer(mask).clean_run)
