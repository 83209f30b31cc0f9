"""Appending each finished trial to the run's journal, so that `--resume` can use it after a crash."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from agentgate.records.run import Run
from agentgate.redact import Redactor
from agentgate.runner.sanitizer import Sanitizer
from agentgate.store.journal import Journal, JournalEntry

# Each trial may bring a new secret. With this pause, masking the journal takes a twentieth of the time.
_PAUSE_PER_SECOND_OF_MASKING = 19


class JournalWriter:
    """Batches trials into one write for each iteration of the event loop."""

    def __init__(self, journal: Journal, run: Run) -> None:
        self._journal = journal
        self._pending: list[JournalEntry] = []
        self._secrets_known: dict[Redactor, int] = {}
        self._masking: asyncio.TimerHandle | None = None
        self._pause_ends = 0.0
        journal.begin(run)

    @contextmanager
    def watch(self, redactors: Sequence[Redactor]) -> Iterator[None]:
        """Mask the whole journal again soon after one of these learns a secret, and by the block's end."""
        for redactor in redactors:
            self._secrets_known.setdefault(redactor, redactor.learned)
        try:
            yield
        finally:
            self._mask_again()

    def append(self, entry: JournalEntry) -> None:
        if not self._pending:
            asyncio.get_running_loop().call_soon(self._flush)
        self._pending.append(entry)

    def _flush(self) -> None:
        self._write_pending()
        if not self._masking and self._list_redactors_with_new_secrets():
            self._masking = asyncio.get_running_loop().call_at(self._pause_ends, self._mask_again)

    def _write_pending(self) -> None:
        entries = self._pending
        self._pending = []
        if entries:
            self._journal.add(entries)

    def _mask_again(self) -> None:
        if self._masking:
            self._masking.cancel()
            self._masking = None
        self._write_pending()
        loop = asyncio.get_running_loop()
        for redactor in self._list_redactors_with_new_secrets():
            started = loop.time()
            self._secrets_known[redactor] = redactor.learned
            self._journal.rewrite(Sanitizer(redactor).clean_run)
            self._pause_ends = loop.time() + _PAUSE_PER_SECOND_OF_MASKING * (loop.time() - started)

    def _list_redactors_with_new_secrets(self) -> list[Redactor]:
        return [redactor for redactor, known in self._secrets_known.items() if redactor.learned > known]
