"""A file of outputs with a trusted label each, for measuring a judge."""

from dataclasses import dataclass
from pathlib import Path

from agentgate.canonical import Json, as_text
from agentgate.errors import Place, UsageError
from agentgate.load.files import Folder, rows_of
from agentgate.model.spec import plain

_WORDS = dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "fail", "failed", "incorrect"), 0.0
)


@dataclass(frozen=True, slots=True)
class LabelColumns:
    input: str
    label: str
    output: str | None
    """Needed only when a judge is to be run."""
    verdict: str | None
    """Needed only when the judge's verdicts are already in the file."""


@dataclass(frozen=True, slots=True)
class Labelled:
    place: Place
    id: str
    input: Json
    output: Json
    expected: Json
    context: Json
    label: bool
    score: float | None
    """The recorded verdict, if there is one."""


def load_labels(file: Path, names: LabelColumns) -> list[Labelled]:
    ours = {"label": names.label, "output": names.output, "verdict": names.verdict}
    columns = {"input": names.input} | {f"metadata.{key}": name for key, name in ours.items() if name}
    rows = rows_of(file.name, Folder(file.parent), Place(str(file)), columns)
    return [_labelled(plain(row), place, names) for row, place in rows]


def _labelled(row: Json, place: Place, names: LabelColumns) -> Labelled:
    if not isinstance(row, dict):
        raise UsageError("expected keys and values", place=place)
    notes = row.get("metadata", {})
    label = _score(notes.get("label"), names.label, place)
    if label not in (0, 1):
        raise UsageError(
            f"`{names.label}` must say pass or fail", place=place, hint="Label the row, or remove it."
        )
    return Labelled(
        place,
        as_text(row.get("id") or f"line {place.line}"),
        row.get("input"),
        "" if notes.get("output") is None else notes["output"],
        row.get("expected"),
        row.get("context"),
        bool(label),
        _score(notes.get("verdict"), names.verdict or "", place),
    )


def _score(value: Json, column: str, place: Place) -> float | None:
    text = "" if value is None else as_text(value).strip().lower()
    if not text or text in _WORDS:
        return _WORDS.get(text)
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    hint = "Use true or false, yes or no, pass or fail, or a number from 0 to 1."
    raise UsageError(f"`{column}` is `{text[:40]}`, which is no verdict", place=place, hint=hint)
