"""Reads a file of agent outputs that each have a trusted pass or fail label, for calibrating a judge."""

from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.canonical import Json, as_text
from agentgate.config.case import NOT_APPLICABLE
from agentgate.datasets.case_files import read_case_rows
from agentgate.datasets.columns import normalise_name
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import NumberCell
from agentgate.files.validation import validate
from agentgate.record import record
from agentgate.records.case import Message
from agentgate.records.spec import to_plain_json

_HISTORY = TypeAdapter(tuple[Message, ...])
_SCORE_BY_WORD = {
    **dict.fromkeys(("true", "yes", "y", "pass", "passed", "correct"), 1.0),
    **dict.fromkeys(("false", "no", "n", "fail", "failed", "incorrect"), 0.0),
}


@record
class LabelColumns:
    """The names of the file's columns."""

    input: str
    label: str
    output: str
    verdict: str | None
    """Needed only when the judge's verdicts are already in the file."""


@record
class LabelledOutput:
    """One row of the file: what the agent was asked, what it answered, and whether that was right."""

    place: Place
    id: str
    input: Json
    history: tuple[Message, ...]
    answer: dict[str, Json]
    """The output and the tool calls, in the form in which an agent reports them."""
    expected: Json
    context: Json
    label: bool
    score: float | None
    """The judge's verdict, if the file has one."""


def load_labels(file: Path, names: LabelColumns) -> list[LabelledOutput]:
    """Read a file in any of the case-file formats. Raises `UsageError`."""
    # The file is read as cases, with the label and the verdict as their metadata.
    columns = {"input": names.input}
    if names.label:
        columns["metadata._label"] = names.label
    if names.verdict:
        columns["metadata._verdict"] = names.verdict
    if not file.is_file():
        raise UsageError("there is no such file", place=Place(str(file)))
    rows = read_case_rows(
        file.name, Folder(file.parent), Place("the command line"), columns, holds_cases=False
    )
    return [_parse_row(to_plain_json(row), place, names) for row, place in rows]


def _parse_row(row: Json, place: Place, names: LabelColumns) -> LabelledOutput:
    if not isinstance(row, dict):
        raise UsageError("expected keys and values", place=place)
    metadata = {normalise_name(name): value for name, value in row.get("metadata", {}).items()}
    label = _parse_score(metadata.get("_label"), names.label, place)
    if label not in (0, 1):
        hint = "Label the row, or remove it."
        raise UsageError(f"`{names.label}` must say pass or fail", place=place, hint=hint)
    output = metadata.get(normalise_name(names.output))
    if output is None and not names.verdict:
        hint = "Fill it in, or use `--output`."
        raise UsageError(f"this row has no `{names.output}`", place=place, hint=hint)
    return LabelledOutput(
        place=place,
        id=as_text(row.get("id") or f"line {place.line}"),
        input=row.get("input"),
        history=validate(_HISTORY, row.get("history", ()), place),
        answer={"output": output, "tool_calls": metadata.get("tool_calls")},
        expected=row.get("expected"),
        context=row.get("context"),
        label=bool(label),
        score=_parse_score(metadata.get("_verdict"), names.verdict or "", place),
    )


def _parse_score(value: Json, column: str, place: Place) -> float | None:
    """Parse a word such as `pass`, or a number from 0 to 1. Returns None for an empty value or `n/a`."""
    if value is None:
        return None
    if isinstance(value, NumberCell) and value.number and not value.endswith("%"):
        value = value.number
    text = as_text(value).strip().lower()
    if text in NOT_APPLICABLE:
        return None
    if text in _SCORE_BY_WORD:
        return _SCORE_BY_WORD[text]
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    hint = "Use true or false, yes or no, pass or fail, or a number from 0 to 1."
    raise UsageError(f"`{column}` is `{text[:40]}`, which is no verdict", place=place, hint=hint)
