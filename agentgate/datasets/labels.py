"""A file of outputs with a trusted label each, for measuring a judge."""

from pathlib import Path

from pydantic import TypeAdapter

from agentgate.canonical import Json, as_text
from agentgate.datasets.case_files import read_case_rows
from agentgate.datasets.columns import folded
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.record import record
from agentgate.records.case import Message
from agentgate.records.spec import to_plain_json

_HISTORY = TypeAdapter(tuple[Message, ...])
_WORDS = dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "fail", "failed", "incorrect"), 0.0
)


@record
class LabelColumns:
    input: str
    label: str
    output: str
    verdict: str | None
    """Needed only when the judge's verdicts are already in the file."""


@record
class LabelledOutput:
    place: Place
    id: str
    input: Json
    history: tuple[Message, ...]
    answer: dict[str, Json]
    """Its output and tool calls, as an agent would report them."""
    expected: Json
    context: Json
    label: bool
    score: float | None
    """The recorded verdict, if there is one."""


def load_labels(file: Path, names: LabelColumns) -> list[LabelledOutput]:
    ours = {"_label": names.label, "_verdict": names.verdict}
    columns = {"input": names.input} | {f"metadata.{key}": name for key, name in ours.items() if name}
    if not file.is_file():
        raise UsageError("there is no such file", place=Place(str(file)))
    rows = read_case_rows(file.name, Folder(file.parent), Place("the command line"), columns)
    return [_labelled(to_plain_json(row), place, names) for row, place in rows]


def _labelled(row: Json, place: Place, names: LabelColumns) -> LabelledOutput:
    if not isinstance(row, dict):
        raise UsageError("expected keys and values", place=place)
    notes = {folded(name): value for name, value in row.get("metadata", {}).items()}
    label = _score(notes.get("_label"), names.label, place)
    if label not in (0, 1):
        raise UsageError(
            f"`{names.label}` must say pass or fail", place=place, hint="Label the row, or remove it."
        )
    output = notes.get(folded(names.output))
    if output is None and not names.verdict:
        raise UsageError(
            f"this row has no `{names.output}`", place=place, hint="Fill it in, or use `--output`."
        )
    return LabelledOutput(
        place,
        as_text(row.get("id") or f"line {place.line}"),
        row.get("input"),
        validate(_HISTORY, row.get("history", ()), place),
        {"output": output, "tool_calls": notes.get("tool_calls")},
        row.get("expected"),
        row.get("context"),
        bool(label),
        _score(notes.get("_verdict"), names.verdict or "", place),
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
