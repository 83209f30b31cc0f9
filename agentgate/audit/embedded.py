"""The audit log inside a baseline, so that it goes wherever the baseline goes."""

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
"""Past this a volume is full, and later baselines carry only its head."""


def extract_log(log: EmbeddedAuditLog) -> LogTail:
    """Raises `Damaged`."""
    return chain.tail_of(extract_volume(log), log.head.volume, log.head) if log.packed else LogTail(log.head)


def extract_volume(log: EmbeddedAuditLog) -> bytes:
    with suppress(ValueError, OSError, EOFError, zlib.error):
        volume = gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(log.packed))).read(2 * MAX_VOLUME_BYTES)
        if len(volume) < 2 * MAX_VOLUME_BYTES:
            return volume
    raise IntegrityError("it cannot be unpacked", place=Place(chain.volume_name(log.head.volume)))


def embed_log(tail: LogTail) -> EmbeddedAuditLog:
    if len(tail.volume) >= MAX_VOLUME_BYTES:
        return EmbeddedAuditLog(tail.head)
    return EmbeddedAuditLog(tail.head, base64.b64encode(gzip.compress(tail.volume, 3, mtime=0)).decode())


def with_head_only(run: Run) -> Run:
    """For a copy of a baseline that is kept beside a run, and hands nothing on."""
    return replace(run, audit=EmbeddedAuditLog(run.audit.head)) if run.audit else run
