"""Encodes a `Run` as a JSON file and decodes it again. A file that is not fully understood is refused.

A run file is one ordinary JSON document, laid out by `run_layout`. A large one has a hundred cases on each
line, so that it can be parsed a line at a time. The parser's tree of the whole document would take more
memory than everything else in the process.
"""

import codecs
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from agentgate import limits
from agentgate.canonical import sha256
from agentgate.errors import Place, UsageError, reject_newer_version
from agentgate.files.text import reject_lfs_pointer
from agentgate.record import record
from agentgate.records.blob import Blob, BlobSource
from agentgate.records.blob_order import list_all_trials
from agentgate.records.reply import Reply
from agentgate.records.run import FORMAT, VERSION, CaseRecord, Run
from agentgate.records.stored_reply import KeptReply
from agentgate.records.trial import Outcome
from agentgate.store.atomic_file import CompressedFile
from agentgate.store.blobs import BlobSpool, KnownBlobs, OpenFile
from agentgate.store.run_layout import FILE_START, RunFileBlobs, add_blobs, add_replies

_CASES_PER_LINE = 100
_CASES_START = b'"cases":[\n'
_CASES_END = b"]}"
# The long replies of an older file of up to this size are not worth moving out of memory.
_MAX_UNMIGRATED_BYTES = limits.MB


@record
class PackedRun:
    """An encoded run: its index, and the blobs that this refers to, whose content stays where it is."""

    index: CompressedFile
    blobs: Mapping[str, Blob]

    @property
    def digest(self) -> str:
        return self.index.digest

    def __iter__(self) -> Iterator[bytes]:
        """Yield the run's file in chunks, with every blob compressed."""
        return add_blobs(self.index, self.blobs.values())

    def unpack(self, name: str) -> Run:
        return decode_index(b"".join(self.index), name, KnownBlobs(self.blobs))


@record
class RunFile:
    """A run that was read, with the digest by which the history knows its file."""

    run: Run
    digest: str


def pack_run(run: Run) -> PackedRun:
    """Encode and compress a run without ever holding its whole JSON text in memory."""
    blobs: dict[str, Blob] = {}
    return PackedRun(CompressedFile.compress(encode_index(run, blobs)), blobs)


def encode_run(run: Run) -> bytes:
    """Return the run's file, with every blob compressed."""
    blobs: dict[str, Blob] = {}
    index = list(encode_index(run, blobs))
    return b"".join(add_blobs(index, blobs.values()))


def stream_readable_run(run: Run, packed: PackedRun | None = None) -> Iterator[bytes]:
    """Yield the run's file for other programs too, which find each reply in its trial as plain JSON.

    A caller that has already `packed` the run saves encoding it again.
    """
    packed = packed or pack_run(run)
    if not packed.blobs:
        return iter(packed.index)
    trials = (trial for case in run.cases for trial in list_all_trials(case))
    replies = {blob.reference: blob for trial in trials for blob in trial.reply_blobs}
    others = [blob for blob in packed.blobs.values() if blob.reference not in replies]
    return add_blobs(add_replies(b"".join(packed.index), replies), others)


def encode_index(run: Run, blobs: dict[str, Blob]) -> Iterator[bytes]:
    """Yield the run's JSON, with only references in place of blobs, and add those to `blobs`."""
    if len(run.cases) <= _CASES_PER_LINE:
        yield _run_adapter().dump_json(run, exclude_defaults=True, context=blobs)
        return
    # `cases` is the last key, so the run without cases ends with an empty list that can be reopened.
    header = _run_adapter().dump_json(replace(run, cases=[]), exclude_defaults=True, context=blobs)
    yield header.removesuffix(_CASES_END)
    separator = b"\n"
    for start in range(0, len(run.cases), _CASES_PER_LINE):
        cases = run.cases[start : start + _CASES_PER_LINE]
        yield separator
        yield _cases_adapter().dump_json(cases, exclude_defaults=True, context=blobs)[1:-1]
        separator = b",\n"
    yield b"\n" + _CASES_END


def decode_run(data: bytes, name: str) -> Run:
    """Parse a run file. Raises `UsageError`, in which `name` identifies the file."""
    return load_run_file(io.BytesIO(data), name).run


def read_run(path: Path) -> Run:
    """Read and parse a run file. Raises `UsageError`."""
    return read_run_file(path).run


def read_run_file(path: Path, max_blob_reads: int | None = None) -> RunFile:
    """Read and parse a run file, but for its blobs. Raises `UsageError`."""
    with _explain_read_errors(path):
        file: BinaryIO = path.open("rb", buffering=limits.MB // 4)
        if not file.seekable():
            with file:
                return load_run_file(
                    io.BytesIO(file.read(limits.MAX_RUN_BYTES + 1)), str(path), max_blob_reads
                )
        return load_run_file(file, str(path), max_blob_reads)


def load_run_file(file: BinaryIO, name: str, max_blob_reads: int | None = None) -> RunFile:
    """Parse a seekable file, which is closed when none of its blobs is left. Raises `UsageError`.

    `max_blob_reads` bounds the bytes that are ever unpacked from a file that is not trusted.
    """
    blobs = RunFileBlobs(OpenFile(file), max_blob_reads)
    file.seek(0)
    if file.read(len(FILE_START)) != FILE_START:
        _reject_large_run(file.seek(0, os.SEEK_END), name)
    file.seek(0)
    index = blobs.read_index(limits.MAX_RUN_BYTES)
    _reject_large_run(len(index), name)
    return RunFile(decode_index(index, name, blobs), sha256(index))


def decode_index(data: bytes, name: str, blobs: BlobSource) -> Run:
    """Parse a run's JSON, whose references are to `blobs`. Raises `UsageError`."""
    reject_lfs_pointer(data, name)
    # Editors on Windows add a byte-order mark, and its shell redirects output as UTF-16.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # After an error the document is parsed again as a whole, so that the message has the right position.
    with suppress(ValueError, KeyError, RecursionError):
        if data.startswith(FILE_START) and (run := _decode_by_line(io.BytesIO(data), blobs)):
            return run
        if len(data) > _MAX_UNMIGRATED_BYTES:
            return _decode_and_migrate(data, blobs)
    try:
        return _run_adapter().validate_json(data, context=blobs)
    except ValidationError as invalid:
        raise _explain_invalid_run(data, name, invalid) from None


def read_run_bytes(path: Path) -> bytes:
    """Read a run file without parsing it. Raises `UsageError` if it is unreadable or too large."""
    with _explain_read_errors(path):
        _reject_large_run(path.stat().st_size, str(path))
        return path.read_bytes()


def require_usable_baseline(run: Run, name: str) -> Run:
    """Return the run if it can serve as a baseline, and raise `UsageError` otherwise.

    A run with gaps is refused: a case that it lacks would look new, so its regression could not be seen.
    """
    case_without_result = next((case for case in run.cases if not case.completed_trials()), None)
    if run.selection:
        problem = "it ran only some of the cases"
    elif case_without_result and case_without_result.replays:
        problem = f"the case `{case_without_result.id}` was replayed from tapes in it, and not run `--live`"
    elif case_without_result:
        problem = f"the case `{case_without_result.id}` has no result in it"
    elif run.stop:
        problem = "it was cut short"
    elif not any(trial.outcome is Outcome.PASSED for trial in run.trials()):
        problem = "nothing passed in it"
    else:
        return run
    raise UsageError(
        f"this run cannot be a baseline: {problem}",
        place=Place(name),
        hint="Make one with `agentgate baseline`.",
    )


@cache
def _run_adapter() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


@cache
def _cases_adapter() -> TypeAdapter[list[CaseRecord]]:
    return TypeAdapter(list[CaseRecord])


@cache
def _case_adapter() -> TypeAdapter[CaseRecord]:
    return TypeAdapter(CaseRecord)


@contextmanager
def _explain_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Runs are written by `agentgate run --out FILE` and `agentgate baseline --out FILE`."
        raise UsageError(f"cannot read it: {error.strerror}", place=Place(str(path)), hint=hint) from None


def _reject_large_run(size: int, name: str) -> None:
    if size > limits.MAX_RUN_BYTES:
        raise UsageError(f"it is larger than {limits.MAX_RUN_BYTES // limits.MB:,} MB", place=Place(name))


def _decode_by_line(lines: io.BytesIO, blobs: BlobSource) -> Run | None:
    """Parse a large run a line at a time. Return None unless `encode_index` laid out its lines."""
    header = lines.readline()
    if not header.endswith(_CASES_START):
        return None
    run = _run_adapter().validate_json(header + _CASES_END, context=blobs)
    if run.cases:
        return None
    intern = lru_cache(maxsize=20_000)(lambda value: value)
    for line in lines:
        cases = _cases_adapter().validate_json(b"[%b]" % line.removesuffix(b",\n"), context=blobs)
        _intern_repeated_values(cases, intern)
        run.cases += cases
        if not line.endswith(b",\n"):
            break
    if lines.read().strip() != _CASES_END:
        return None
    return run


def _decode_and_migrate(data: bytes, blobs: BlobSource) -> Run:
    """Parse a file in any other layout, such as version 1, a case at a time. Long replies move to blobs."""
    keys = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    cases = msgspec.json.decode(keys["cases"], type=list[msgspec.Raw])
    run = _run_adapter().validate_json(msgspec.json.encode({**keys, "cases": [], "blobs": {}}), context=blobs)
    run.version = VERSION
    spool = BlobSpool()
    intern = lru_cache(maxsize=20_000)(lambda value: value)

    def keep(reply: KeptReply) -> KeptReply:
        return spool.put_reply(reply) if isinstance(reply, Reply) else reply

    for text in cases:
        case = _case_adapter().validate_json(bytes(text), context=blobs)
        case.trials[:] = (trial.map_replies(keep) for trial in case.trials)
        _intern_repeated_values([case], intern)
        run.cases.append(case)
    return run


def _intern_repeated_values(cases: list[CaseRecord], intern: Callable[[Any], Any]) -> None:
    """Save memory by sharing equal objects. Most trials have the same score and usage as some other."""
    for case in cases:
        case.reference = intern(case.reference)
        for trial in case.trials:
            object.__setattr__(trial, "usage", intern(trial.usage))
            object.__setattr__(trial, "score", intern(trial.score))


def _explain_invalid_run(data: bytes, name: str, invalid: ValidationError) -> UsageError:
    place = Place(name)
    remake_hint = "Make it again with `agentgate run` or `agentgate baseline`."
    try:
        document = from_json(data)
    except ValueError as error:
        return UsageError(f"it is not a whole JSON file: {error}", place=place, hint=remake_hint)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        hint = "Use a file written with `--out`; what `--json` prints is a report, not a run."
        return UsageError("it is not an agentgate run", place=place, hint=hint)
    reject_newer_version(document.get("version"), VERSION, place)
    first_error = invalid.errors()[0]
    location = ".".join(str(part) for part in first_error["loc"] if part != Reply.__name__)
    return UsageError(f"it is damaged at `{location}`: {first_error['msg']}", place=place, hint=remake_hint)
