"""An agent whose answers were produced elsewhere."""

from collections.abc import Iterable

from agentgate import canonical
from agentgate.agents.base import AgentRequest, AgentResponse, Crash, NotRecorded
from agentgate.agents.envelope import Malformed, amount_in, is_envelope, parse_response
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.jsonl import parse_jsonl
from agentgate.phrase import pluralize
from agentgate.records.agents import MockAgent, RecordedAgent
from agentgate.records.case import Case

_SHAPE = 'Write each row like {"id": "refund-once", "output": "Done", "tool_calls": []}.'


_Turns = list[AgentResponse | Crash]


class Recorded:
    def __init__(self, settings: RecordedAgent | MockAgent, folder: Folder, config: Place) -> None:
        self._rows: dict[tuple[str | None, str], tuple[_Turns, Place]] = {}
        if isinstance(settings, MockAgent):
            self._missing = "there is no mock answer for this case"
            rows: Iterable[tuple[Json, Place]] = ((row, config) for row in settings.rows)
        else:
            name = folder.display_name(settings.file)
            self._missing = f"`{name}` has no row with this case's id"
            rows = parse_jsonl(folder.read_text(settings.file, config), name)
        for row, place in rows:
            if not isinstance(row, dict) or row.get("id") is None:
                raise UsageError("this row has no `id`", place=place, hint=_SHAPE)
            suite = row.get("suite")
            key = (None if suite is None else canonical.as_text(suite), canonical.as_text(row["id"]))
            if key in self._rows:
                raise UsageError(
                    f"the id `{key[1]}` is already on line {self._rows[key][1].line}",
                    place=place,
                    hint="Keep one row for each case; `suite` tells apart cases that share an id.",
                )
            self._rows[key] = [_answer(turn, place) for turn in _turns(row, place)], place

    def notes(self, cases: Iterable[Case]) -> list[str]:
        used = {case.key if case.key in self._rows else (None, case.id) for case in cases}
        spare = [place for key, (_, place) in self._rows.items() if key not in used]
        return (
            [f"{pluralize(len(spare), 'recorded row')} matched no case (first at `{spare[0]}`)"]
            if spare
            else []
        )

    async def start(self) -> None:
        """The file is read before any call, so that its errors are usage errors."""

    async def close(self) -> None:
        """Nothing is open."""

    async def call(self, ask: AgentRequest) -> AgentResponse:
        case = ask.case
        row = self._rows.get(case.key) or self._rows.get((None, case.id))
        if row is None:
            raise NotRecorded(self._missing)
        turns = row[0]
        crashes = any(isinstance(turn, Crash) for turn in turns[: len(case.turns)])
        if len(turns) != len(case.turns) and not crashes:
            raise NotRecorded(f"its row has {len(turns)} of the case's {len(case.turns)} replies in `turns`")
        answer = turns[len(ask.previous)]
        if isinstance(answer, Crash):
            raise Crash(str(answer), seen=answer.partial)
        return answer


def _turns(row: dict[str, Json], place: Place) -> list[Json]:
    if not isinstance(row.get("turns"), list):
        return [row]
    if beside := [key for key in ("output", "tool_calls", "error", "usage", "cost_usd") if row.get(key)]:
        raise UsageError(
            f"this row has both `turns` and `{beside[0]}`", place=place, hint="Move it into its turn."
        )
    return list(row["turns"])


def _answer(row: Json, place: Place) -> AgentResponse | Crash:
    if not is_envelope(row) and not (isinstance(row, dict) and row.get("error")):
        raise UsageError("this row has no `output`", place=place, hint=_SHAPE)
    try:
        return parse_response({"output": None, **row}, amount_in(row, "latency_ms"))
    except Malformed as malformed:
        raise UsageError(str(malformed), place=place, hint=_SHAPE) from None
    except Crash as crash:
        return crash
