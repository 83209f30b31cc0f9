"""Appending each finished trial to the run's journal, so that `--resume` can use it after a crash."""

import asyncio
from collections.abc import Sequence

from agentgate.records.run import Run
from agentgate.redact import Redactor
from agentgate.runner.sanitizer import Sanitizer
from agentgate.store.journal import Journal, JournalEntry


class JournalWriter:
    """Batches trials into one write for each iteration of the event loop."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._journal = journal
        self._pending: list[JournalEntry] = []
        self._secrets_known: dict[Redactor, int] = {}
        journal.begin(run)

    def watch(self, redactors: Sequence[Redactor]) -> None:
        """Redact the whole journal again whenever one of these learns a new secret."""
        self._secrets_known = {
            redactor: self._secrets_known.get(redactor, redactor.learned) for redactor in redactors
        }

    def append(self, entry: JournalEntry) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(entry)

    def _flush(self) -> None:
        entries = self._pending
        self._pending = []
        if entries:
            self._journal.add(entries)
        for redactor, known_before in self._secrets_known.items():
            if redactor.learned > known_before:
                self._secrets_known[redactor] = redactor.learned
                self._journal.rewrite(Sanitizer(redactor).clean_run)
