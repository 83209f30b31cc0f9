"""Embeds the audit log's newest volume in a baseline, so that in CI the log travels with the baseline."""

import base64
import gzip
import io
import zlib
from contextlib import suppress
from dataclasses import replace

from agentgate import limits
from agentgate.audit import chain
from agentgate.audit.chain import IntegrityError, LogTail
from agentgate.errors import Place
from agentgate.records.provenance import EmbeddedAuditLog
from agentgate.records.run import Run

MAX_VOLUME_BYTES = 16 * limits.MB
"""A volume of this size is full, and later baselines embed only its head."""

# The append that fills a volume may take it past the maximum.
_MAX_EXTRACTED_BYTES = 2 * MAX_VOLUME_BYTES


def embed_log(tail: LogTail) -> EmbeddedAuditLog:
    """Return the form in which a baseline stores this log."""
    if len(tail.volume) >= MAX_VOLUME_BYTES:
        return EmbeddedAuditLog(tail.head)
    compressed = gzip.compress(tail.volume, 3, mtime=0)
    return EmbeddedAuditLog(tail.head, base64.b64encode(compressed).decode())


def extract_log(log: EmbeddedAuditLog) -> LogTail:
    """Decompress and verify an embedded log. Raises `IntegrityError`."""
    if not log.packed:
        return LogTail(log.head)
    return chain.verify_tail(extract_volume(log), log.head.volume, log.head)


def extract_volume(log: EmbeddedAuditLog) -> bytes:
    """Decompress the embedded volume without verifying it. Raises `IntegrityError`."""
    with suppress(ValueError, OSError, EOFError, zlib.error):
        compressed = io.BytesIO(base64.b64decode(log.packed))
        volume = gzip.GzipFile(fileobj=compressed).read(_MAX_EXTRACTED_BYTES)
        if len(volume) < _MAX_EXTRACTED_BYTES:
            return volume
    raise IntegrityError("it cannot be unpacked", place=Place(chain.volume_name(log.head.volume)))


def with_head_only(run: Run) -> Run:
    """Return a baseline without its embedded volume, for a copy that no later baseline will build on."""
    if not run.audit:
        return run
    return replace(run, audit=EmbeddedAuditLog(run.audit.head))
