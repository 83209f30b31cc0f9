"""A run as JSON bytes, a thousand cases to a line.

It is one ordinary JSON document. The lines let a large one be read a piece at a time, where the parser's
tree of the whole would take more memory than everything else in the process.
"""

import io
from contextlib import suppress
from dataclasses import replace
from functools import cache

from pydantic import TypeAdapter, ValidationError

from agentgate.model.run import CaseRecord, Run

_CASES_TO_A_LINE = 1000
_OPENING, _CLOSING = b'"cases":[\n', b"]}"


@cache
def _run() -> TypeAdapter[Run]:
    return TypeAdapter(Run)


@cache
def _cases() -> TypeAdapter[list[CaseRecord]]:
    return TypeAdapter(list[CaseRecord])


def to_json(run: Run) -> bytes:
    if len(run.cases) <= _CASES_TO_A_LINE:
        return _run().dump_json(run, exclude_defaults=True)
    out = io.BytesIO()
    out.write(to_json(replace(run, cases=[])).removesuffix(_CLOSING))
    for start in range(0, len(run.cases), _CASES_TO_A_LINE):
        piece = _cases().dump_json(run.cases[start : start + _CASES_TO_A_LINE], exclude_defaults=True)
        out.writelines((b",\n" if start else b"\n", piece[1:-1]))
    out.write(b"\n" + _CLOSING)
    return out.getvalue()


def from_json(data: bytes) -> Run:
    """Raises `ValidationError`, whose places are those of the whole document."""
    with suppress(ValidationError):
        if run := _in_pieces(io.BytesIO(data)):
            return run
    return _run().validate_json(data)


def _in_pieces(lines: io.BytesIO) -> Run | None:
    """None unless the lines are as `to_json` wrote them."""
    head = lines.readline()
    if not head.endswith(_OPENING) or (run := _run().validate_json(head + _CLOSING)).cases:
        return None
    for line in lines:
        run.cases += _cases().validate_json(b"[%b]" % line.removesuffix(b",\n"))
        if not line.endswith(b",\n"):
            break
    return run if lines.read().strip() == _CLOSING else None
