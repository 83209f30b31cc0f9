"""The rows of an Agentura dataset as cases, with checks that score as its scorers do."""

from collections import Counter

from agentgate import canonical
from agentgate.agents.consensus import make_agreement_check
from agentgate.canonical import Json
from agentgate.datasets.importers.agentura.schema import Row, Suite, Turn
from agentgate.datasets.importers.base import LenientReader, Placed
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.jsonl import parse_jsonl
from agentgate.record import record


@record
class Dataset:
    suite: Suite
    reader: LenientReader
    judge: dict[str, Json]
    """The check of an `llm_judge` suite."""
    ends_at_last_scored: bool
    """A contract reads the last scored reply, which must then be the conversation's last."""

    def rows(self, folder: Folder, named_at: Place) -> list[Placed]:
        name = self.suite.dataset
        rows: list[Placed] = []
        seen: Counter[str] = Counter()
        for raw, place in parse_jsonl(folder.read_text(name, named_at), folder.display_name(name)):
            case = self._case(self.reader.read(Row, raw, place), place)
            if "id" not in case:
                # Asking the same thing again is ordinary here, above all to measure latency.
                said = canonical.digest(case.get("input") or case["conversation"])[:10]
                seen[said] += 1
                case |= {"id": f"repeat-{seen[said]}-{said}"} if seen[said] > 1 else {}
            rows.append((case, place))
        return rows

    def _case(self, row: Row, place: Place) -> dict[str, Json]:
        if (row.input is None) == (not row.conversation):
            raise UsageError("a case needs either `input` or `conversation`", place=place)
        case: dict[str, Json] = {"id": row.id.strip()} if row.id.strip() else {}
        if self.suite.type == "llm_judge":
            case["context"] = row.context
        turns = self._turns(row, place)
        if turns and self.suite.plays_conversations:
            return case | self._conversation(row, turns, place)
        said = [turn.content for turn in turns if turn.role == "user"]
        return case | {"input": said[-1] if said else row.input, "checks": [self._check(row, place)]}

    def _turns(self, row: Row, place: Place) -> list[Turn]:
        turns = [self.reader.read(Turn, turn, place) for turn in row.conversation]
        for number, turn in enumerate(turns, 1):
            role = "user" if number % 2 else "assistant"
            if turn.role != role or (role == "user" and turn.content is None):
                needs = "`content`" if role == "user" else "`expected`"
                raise UsageError(f"turn {number} must have the role `{role}`, and {needs}", place=place)
        return turns

    def _conversation(self, row: Row, turns: list[Turn], place: Place) -> dict[str, Json]:
        # Agentura numbers both sides' messages, so the reply that it calls 4 is our turn 2.
        replies = range(2, len(turns) + 1, 2)
        if not replies:
            raise UsageError("this conversation has no `assistant` turn to score", place=place)
        scored = sorted(set(row.eval_turns)) or [replies[-1]]
        if wrong := [number for number in scored if number not in replies]:
            hint = f"The assistant's turns are {', '.join(map(str, replies))}."
            raise UsageError(f"`eval_turns` names turn {wrong[0]}, which is no reply", place=place, hint=hint)
        items = [
            {
                "id": f"turn {n // 2}",
                "auto_check": self._score(turns[n - 1].expected, place) | {"turn": n // 2},
            }
            for n in scored
        ]
        end = scored[-1] if self.ends_at_last_scored else replies[-1]
        return {
            "conversation": [{"input": turn.content} for turn in turns[:end:2]],
            "checks": [{"rubric": items, **self._mark()}],
        }

    def _check(self, row: Row, place: Place) -> Json:
        suite = self.suite
        if suite.type == "tool_use":
            if row.expected is not None:
                self.reader.note("{} checks `expected_output`, and not its cases' `expected`.", suite.name)
            return {"rubric": _tool_items(row, place), **self._mark()}
        if suite.type == "consensus":
            return make_agreement_check(suite.threshold or 0)
        if suite.type != "performance":
            return self._score(row.expected, place)
        if suite.latency_threshold_ms and suite.threshold is not None:
            return {"max_latency_ms": suite.latency_threshold_ms}
        # Any answer will do. It is there so that a call that crashes is a case that fails.
        return {"regex": "^"}

    def _score(self, expected: str | None, place: Place) -> dict[str, Json]:
        scorer = self.suite.scorer
        if self.suite.type == "llm_judge":
            return self.judge | self._mark()
        if expected is None or (scorer != "exact_match" and not expected.strip()):
            raise UsageError(
                f"`{scorer}` has no `expected` text to compare with", place=place, hint="Add it to this case."
            )
        if scorer == "exact_match":
            return {"equals": expected, "ignore_case": True, "trim": True}
        if scorer == "contains":
            return {"contains": expected, "ignore_case": True}
        if scorer == "fuzzy_match":
            return {"fuzzy": expected, "method": "words", **self._mark()}
        return {"similar": expected, **self._mark()}

    def _mark(self) -> dict[str, Json]:
        """At 0 no case could fail, and so none could regress: the check's own pass mark stands then."""
        return {"threshold": self.suite.threshold} if self.suite.threshold else {}


def _tool_items(row: Row, place: Place) -> list[Json]:
    if row.expected_tool is None or row.expected_args is None:
        raise UsageError(
            "a `tool_use` case needs `expected_tool` and `expected_args`",
            place=place,
            hint='For a call without arguments, write "expected_args": {}.',
        )
    call = {"name": row.expected_tool, "args": {k: {"$loose": v} for k, v in row.expected_args.items()}}
    checks: dict[str, Json] = {
        "tool called": {"tools": {"calls": [row.expected_tool]}},
        "arguments": {"tools": {"calls": [call], "match": "exact"}},
    }
    if row.expected_output:
        checks["output"] = {"contains": row.expected_output, "ignore_case": True}
    # Without an output, the first two weights come to 0.625 and 0.375 of their sum.
    return [
        {"id": name, "weight": weight, "auto_check": check}
        for (name, check), weight in zip(checks.items(), (0.5, 0.3, 0.2), strict=False)
    ]
