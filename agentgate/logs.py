"""Diagnostic logging through the standard `logging` module, with secrets redacted.

Every module logs under the `agentgate` logger. A record is redacted before any handler sees it, so a
program that uses agentgate as a library may attach handlers of its own.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from agentgate.redact import Redactor

ROOT_LOGGER = "agentgate"

# A context variable, because runs in different threads or tasks know different secrets.
# The default knows no secret, but still recognises the shapes of common keys.
_redactors: ContextVar[tuple[Redactor, ...]] = ContextVar("redactors", default=(Redactor(),))
_held_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("held_records", default=None)


def get_logger(name: str) -> logging.Logger:
    """Return the logger for a module. Use it in place of `logging.getLogger`, which would not redact."""
    logger = logging.getLogger(name)
    logger.addFilter(_redact_record)
    return logger


@contextmanager
def redact_logs(redactor: Redactor) -> Iterator[None]:
    """Redact these secrets from whatever the block logs, including the tasks that it starts."""
    token = _redactors.set((redactor, *_redactors.get()))
    try:
        yield
    finally:
        _redactors.reset(token)


@contextmanager
def hold_logs(get_redactor: Callable[[], Redactor]) -> Iterator[None]:
    """Emit the block's records only when it ends, redacted with the secrets that are known by then.

    Loading a project logs file names before the config's own `secrets` have been read.
    """
    records: list[logging.LogRecord] = []
    token = _held_records.set(records)
    try:
        yield
    finally:
        _held_records.reset(token)
        with redact_logs(get_redactor()):
            for record in records:
                logging.getLogger(record.name).handle(record)


def _redact_record(record: logging.LogRecord) -> bool:
    held = _held_records.get()
    if held is not None:
        held.append(record)
        return False
    message = record.getMessage()
    if record.exc_info:
        message += "\n" + logging.Formatter().formatException(record.exc_info)
    for redact in _redactors.get():
        message = redact(message)
    record.msg = message
    record.args = None
    record.exc_info = None
    return True
