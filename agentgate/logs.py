"""Diagnostic logging through the standard `logging` module, with secrets redacted.

Every module logs under the `agentgate` logger. A record is redacted before any handler sees it, so a
program that uses agentgate as a library may attach handlers of its own.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from agentgate.redact import Redactor

ROOT_LOGGER = "agentgate"

# A context variable, because runs in different threads or tasks know different secrets.
# The default knows no secret, but still recognises the shapes of common keys.
_redactors: ContextVar[tuple[Redactor, ...]] = ContextVar("redactors", default=(Redactor(),))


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


def _redact_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if record.exc_info:
        message += "\n" + logging.Formatter().formatException(record.exc_info)
    for redact in _redactors.get():
        message = redact(message)
    record.msg = message
    record.args = None
    record.exc_info = None
    return True
