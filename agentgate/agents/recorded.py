"""An agent whose answers were produced elsewhere."""

from agentgate import canonical
from agentgate.agents.base import Answer, Crash, NotRecorded
from agentgate.agents.envelope import Malformed, is_envelope, read_answer
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.files import Folder
from agentgate.load.jsonl import parse_jsonl
from agentgate.model.agents import RecordedAgent
from agentgate.model.case import Case

_SHAPE = 'Write each row like {"id": "refund-once", "output": "Done", "tool_calls": []}.'


class Recorded:
    def __init__(self, settings: RecordedAgent, folder: Folder, config: Place) -> None:
        self._name = folder.name(settings.file)
        self._rows: dict[tuple[str | None, str], tuple[Answer | Crash, Place]] = {}
        for row, place in parse_jsonl(folder.text(settings.file, config), self._name):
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
            self._rows[key] = _answer(row, place), place

    async def start(self) -> None:
        """The file is read before any call, so that its errors are usage errors."""

    async def close(self) -> None:
        """Nothing is open."""

    async def call(self, case: Case) -> Answer:
        row = self._rows.get(case.key) or self._rows.get((None, case.id))
        if row is None:
            raise NotRecorded(f"{self._name} has no row with this case's id")
        if isinstance(row[0], Crash):
            raise Crash(str(row[0]), seen=row[0].seen)
        return row[0]


def _answer(row: dict[str, Json], place: Place) -> Answer | Crash:
    if not is_envelope(row) and not row.get("error"):
        raise UsageError("this row has no `output`", place=place, hint=_SHAPE)
    latency = row.get("latency_ms")
    try:
        return read_answer({"output": None, **row}, latency if canonical.is_number(latency) else None)
    except Malformed as malformed:
        raise UsageError(str(malformed), place=place, hint=_SHAPE) from None
    except Crash as crash:
        return crash
