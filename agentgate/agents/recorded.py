"""The `recorded` agent type: responses that were produced elsewhere, read from a JSON or JSONL file."""

from collections.abc import Iterable
from typing import Annotated, ClassVar, Literal

from agentgate import canonical, limits
from agentgate.agents.base import Agent, AgentRequest, AgentResponse, Crash, MissingRecording
from agentgate.agents.envelope import (
    MalformedEnvelope,
    OversizedReply,
    is_envelope,
    parse_amount,
    parse_response,
)
from agentgate.agents.settings import AgentContext, AgentSettings
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.json_rows import parse_json_rows
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.run_kind import RunKind
from agentgate.records.spec import Name, doc, spec

_ROW_FORMAT_HINT = 'Write each row like {"id": "refund-once", "output": "Done", "tool_calls": []}.'
_TURN_KEYS = ("output", "tool_calls", "error", "usage", "cost_usd")

_RowKey = tuple[str | None, str]
"""A row's suite and case id. A row without a suite answers that id in every suite."""


@spec
class RecordedSettings(AgentSettings):
    """Answers that were produced elsewhere."""

    type: Literal["recorded"]
    file: Annotated[Name, doc("JSONL rows of id, output and tool_calls, produced elsewhere.")]

    kind: ClassVar[RunKind] = "recorded"

    def build(self, context: AgentContext) -> Agent:
        return self._load(context.folder, context.config_place)

    def check_files(self, folder: Folder, config_place: Place) -> None:
        self._load(folder, config_place)

    def list_files(self) -> list[str]:
        return [self.file]

    def _load(self, folder: Folder, config_place: Place) -> Agent:
        name = folder.display_name(self.file)
        rows = parse_json_rows(folder.read_text(self.file, config_place), name)
        return RecordedAgent(rows, missing_message=f"`{name}` has no row with this case's id")


@record
class _RecordedRow:
    turns: list[AgentResponse | Crash]
    place: Place


class RecordedAgent(Agent):
    """Looks each case up in rows. They are parsed before any call, so a bad one raises `UsageError`."""

    def __init__(self, rows: Iterable[tuple[Json, Place]], *, missing_message: str) -> None:
        self._missing_message = missing_message
        self._rows: dict[_RowKey, _RecordedRow] = {}
        for row, place in rows:
            key = _parse_key(row, place)
            if key in self._rows:
                raise UsageError(
                    f"the id `{key[1]}` is already on line {self._rows[key].place.line}",
                    place=place,
                    hint="Keep one row for each case; `suite` tells apart cases that share an id.",
                )
            turns = [_parse_turn(turn, place) for turn in _split_turns(row, place)]
            self._rows[key] = _RecordedRow(turns, place)

    def list_notes(self, cases: Iterable[Case]) -> list[str]:
        used_keys = {self._find_key(case) for case in cases}
        unused = [row.place for key, row in self._rows.items() if key not in used_keys]
        if not unused:
            return []
        return [f"{pluralize(len(unused), 'recorded row')} matched no case (first at `{unused[0]}`)"]

    async def call(self, request: AgentRequest) -> AgentResponse:
        case = request.case
        row = self._rows.get(self._find_key(case))
        if row is None:
            raise MissingRecording(self._missing_message)
        # A conversation that ended in a crash may have fewer replies than turns.
        crashes = any(isinstance(turn, Crash) for turn in row.turns[: len(case.turns)])
        if len(row.turns) != len(case.turns) and not crashes:
            raise MissingRecording(
                f"its row has {len(row.turns)} of the case's {len(case.turns)} replies in `turns`"
            )
        turn = row.turns[len(request.previous)]
        if isinstance(turn, Crash):
            raise Crash(str(turn), partial=turn.partial)
        return turn

    def _find_key(self, case: Case) -> _RowKey:
        key = case.key
        if key in self._rows:
            return key
        return None, case.id


def _parse_key(row: Json, place: Place) -> _RowKey:
    if not isinstance(row, dict) or row.get("id") is None:
        raise UsageError("this row has no `id`", place=place, hint=_ROW_FORMAT_HINT)
    suite = row.get("suite")
    if suite is not None:
        suite = canonical.as_text(suite)
    return suite, canonical.as_text(row["id"])


def _split_turns(row: dict[str, Json], place: Place) -> list[Json]:
    if not isinstance(row.get("turns"), list):
        return [row]
    for key in _TURN_KEYS:
        if row.get(key):
            hint = "Move it into its turn."
            raise UsageError(f"this row has both `turns` and `{key}`", place=place, hint=hint)
    return list(row["turns"])


def _parse_turn(turn: Json, place: Place) -> AgentResponse | Crash:
    """Return the recorded response, or the crash that the turn records."""
    reports_error = isinstance(turn, dict) and turn.get("error")
    if not is_envelope(turn) and not reports_error:
        raise UsageError("this row has no `output`", place=place, hint=_ROW_FORMAT_HINT)
    if len(canonical.to_json(turn).encode()) > limits.MAX_REPLY_BYTES:
        return OversizedReply()
    try:
        return parse_response({"output": None, **turn}, parse_amount(turn, "latency_ms"))
    except MalformedEnvelope as error:
        raise UsageError(str(error), place=place, hint=_ROW_FORMAT_HINT) from None
    except Crash as crash:
        return crash
