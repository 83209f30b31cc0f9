"""A run as JSON bytes, a thousand cases to a line.

It is one ordinary JSON document. The lines let a large one be read a piece at a time, where the parser's
tree of the whole would take more memory than everything else in the process.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agentgate.records.run import CaseRecord, Run

_CASES_TO_A_LINE = 1000
_OPENING, _CLOSING = b'"cases":[\n', b"]}"


@cache
def _run() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


@cache
def _cases() -> TypeAdapter[list[CaseRecord]]:
    return TypeAdapter(list[CaseRecord])


def parts_of(run: Run) -> Iterator[bytes]:
    if len(run.cases) <= _CASES_TO_A_LINE:
        yield _run().dump_json(run, exclude_defaults=True)
        return
    yield next(parts_of(replace(run, cases=[]))).removesuffix(_CLOSING)
    for start in range(0, len(run.cases), _CASES_TO_A_LINE):
        yield b",\n" if start else b"\n"
        yield _cases().dump_json(run.cases[start : start + _CASES_TO_A_LINE], exclude_defaults=True)[1:-1]
    yield b"\n" + _CLOSING


def from_json(data: bytes) -> Run:
    """Raises `ValidationError`, whose places are those of the whole document."""
    with suppress(ValidationError):
        if run := _in_pieces(io.BytesIO(data)):
            return run
    return _run().validate_json(data)


def _in_pieces(lines: io.BytesIO) -> Run | None:
    """None unless the lines are as `parts_of` wrote them."""
    head = lines.readline()
    if not head.endswith(_OPENING) or (run := _run().validate_json(head + _CLOSING)).cases:
        return None
    once = lru_cache(maxsize=20_000)(lambda value: value)
    for line in lines:
        cases = _cases().validate_json(b"[%b]" % line.removesuffix(b",\n"))
        _share_figures(cases, once)
        run.cases += cases
        if not line.endswith(b",\n"):
            break
    return run if lines.read().strip() == _CLOSING else None


def _share_figures(cases: list[CaseRecord], once: Callable[[Any], Any]) -> None:
    """Most trials have the score and the usage of some other."""
    for case in cases:
        case.reference = once(case.reference)
        for trial in case.trials:
            object.__setattr__(trial, "usage", once(trial.usage))
            object.__setattr__(trial, "score", once(trial.score))
