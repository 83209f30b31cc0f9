"""Encodes a `Run` as a JSON file and decodes it again. A file that is not fully understood is refused.

A run file is one ordinary JSON document. A large one has a thousand cases on each line, so that it can be
parsed a line at a time. The parser's tree of the whole document would take more memory than everything else
in the process.
"""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from agentgate import limits
from agentgate.errors import Place, UsageError, reject_newer_version
from agentgate.files.text import reject_lfs_pointer
from agentgate.records.run import FORMAT, VERSION, CaseRecord, Run
from agentgate.records.trial import Outcome
from agentgate.store.atomic_file import CompressedFile

_CASES_PER_LINE = 1000
_CASES_START = b'"cases":[\n'
_CASES_END = b"]}"


def encode_run(run: Run) -> bytes:
    return b"".join(_encode_chunks(run))


def compress_run(run: Run) -> CompressedFile:
    """Encode and compress a run without ever holding its whole JSON text in memory."""
    return CompressedFile.compress(_encode_chunks(run))


def decode_run(data: bytes, name: str) -> Run:
    """Parse a run file. Raises `UsageError`, in which `name` identifies the file."""
    reject_lfs_pointer(data, name)
    # Editors on Windows add a byte-order mark, and its shell redirects output as UTF-16.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # After an error the document is parsed again as a whole, so that the message has the right position.
    with suppress(ValidationError):
        if run := _decode_by_line(io.BytesIO(data)):
            return run
    try:
        return _run_adapter().validate_json(data)
    except ValidationError as invalid:
        raise _explain_invalid_run(data, name, invalid) from None


def read_run(path: Path) -> Run:
    """Read and parse a run file. Raises `UsageError`."""
    return decode_run(read_run_bytes(path), str(path))


def read_run_bytes(path: Path) -> bytes:
    """Read a run file without parsing it. Raises `UsageError` if it is unreadable or too large."""
    place = Place(str(path))
    try:
        if path.stat().st_size > limits.MAX_RUN_BYTES:
            raise UsageError(f"it is larger than {limits.MAX_RUN_BYTES // limits.MB:,} MB", place=place)
        return path.read_bytes()
    except OSError as error:
        hint = "Runs are written by `agentgate run --out FILE` and `agentgate baseline --out FILE`."
        raise UsageError(f"cannot read it: {error.strerror}", place=place, hint=hint) from None


def require_usable_baseline(run: Run, name: str) -> Run:
    """Return the run if it can serve as a baseline, and raise `UsageError` otherwise.

    A run with gaps is refused: a case that it lacks would look new, so its regression could not be seen.
    """
    case_without_result = next((case for case in run.cases if not case.completed_trials()), None)
    if run.selection:
        problem = "it ran only some of the cases"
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


def _encode_chunks(run: Run) -> Iterator[bytes]:
    if len(run.cases) <= _CASES_PER_LINE:
        yield _run_adapter().dump_json(run, exclude_defaults=True)
        return
    # `cases` is the last key, so the run without cases ends with an empty list that can be reopened.
    header = _run_adapter().dump_json(replace(run, cases=[]), exclude_defaults=True)
    yield header.removesuffix(_CASES_END)
    separator = b"\n"
    for start in range(0, len(run.cases), _CASES_PER_LINE):
        cases = run.cases[start : start + _CASES_PER_LINE]
        yield separator
        yield _cases_adapter().dump_json(cases, exclude_defaults=True)[1:-1]
        separator = b",\n"
    yield b"\n" + _CASES_END


def _decode_by_line(lines: io.BytesIO) -> Run | None:
    """Parse a large run a line at a time. Return None unless `_encode_chunks` laid out its lines."""
    header = lines.readline()
    if not header.endswith(_CASES_START):
        return None
    run = _run_adapter().validate_json(header + _CASES_END)
    if run.cases:
        return None
    intern = lru_cache(maxsize=20_000)(lambda value: value)
    for line in lines:
        cases = _cases_adapter().validate_json(b"[%b]" % line.removesuffix(b",\n"))
        _intern_repeated_values(cases, intern)
        run.cases += cases
        if not line.endswith(b",\n"):
            break
    if lines.read().strip() != _CASES_END:
        return None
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
    location = ".".join(map(str, first_error["loc"]))
    return UsageError(f"it is damaged at `{location}`: {first_error['msg']}", place=place, hint=remake_hint)
