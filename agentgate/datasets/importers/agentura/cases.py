"""Translates the rows of an Agentura dataset into cases, with checks that score as its scorers do."""

from collections import Counter

from agentgate import canonical
from agentgate.agents.consensus import make_agreement_check
from agentgate.canonical import Json
from agentgate.datasets.importers.agentura.schema import AgenturaRow, AgenturaSuite, AgenturaTurn
from agentgate.datasets.importers.base import LenientReader
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.jsonl import parse_jsonl
from agentgate.files.text import LocatedValue
from agentgate.record import record


@record
class AgenturaDataset:
    """The dataset of one suite, with what is needed to translate it."""

    suite: AgenturaSuite
    reader: LenientReader
    judge_check: dict[str, Json]
    """The check of an `llm_judge` suite. It is empty for any other suite."""
    ends_at_last_scored_turn: bool
    """A contract reads the last scored reply, so that reply must be the conversation's last."""

    def read_cases(self, folder: Folder, named_at: Place) -> list[LocatedValue]:
        path = self.suite.dataset
        cases: list[LocatedValue] = []
        occurrences: Counter[str] = Counter()
        for raw, place in parse_jsonl(folder.read_text(path, named_at), folder.display_name(path)):
            case = self._translate_row(self.reader.read(AgenturaRow, raw, place), place)
            if "id" not in case:
                # Agentura datasets often repeat an input, above all to measure latency.
                # The repeats need ids, or they would be refused as duplicates.
                digest = canonical.digest(case.get("input") or case["conversation"])[:10]
                occurrences[digest] += 1
                if occurrences[digest] > 1:
                    case["id"] = f"repeat-{occurrences[digest]}-{digest}"
            cases.append((case, place))
        return cases

    def _translate_row(self, row: AgenturaRow, place: Place) -> dict[str, Json]:
        if (row.input is not None) == bool(row.conversation):
            raise UsageError("a case needs either `input` or `conversation`", place=place)
        case: dict[str, Json] = {}
        if row.id.strip():
            case["id"] = row.id.strip()
        if self.suite.type == "llm_judge":
            case["context"] = row.context
        self._note_unchecked(row)
        turns = self._read_turns(row, place)
        if turns and self.suite.plays_conversations:
            return case | self._translate_conversation(row, turns, place)
        user_messages = [turn.content for turn in turns if turn.role == "user"]
        case["input"] = user_messages[-1] if user_messages else row.input
        case["checks"] = [self._build_check(row, place)]
        return case

    def _note_unchecked(self, row: AgenturaRow) -> None:
        """Agentura ignores the expectations that a suite's type does not score, and says nothing."""
        suite = self.suite
        if suite.type != "tool_use" and (row.expected_tool or row.expected_args or row.expected_output):
            self.reader.note(
                "Nothing checks the tools that cases expect in {}, as only `tool_use` does.", suite.name
            )
        if suite.type not in ("golden_dataset", "tool_use") and row.expected is not None:
            self.reader.note("Nothing checks the `expected` of the cases in {}.", suite.name)

    def _read_turns(self, row: AgenturaRow, place: Place) -> list[AgenturaTurn]:
        """Return the conversation's messages, which must alternate, starting with the user's."""
        turns = [self.reader.read(AgenturaTurn, turn, place) for turn in row.conversation]
        for number, turn in enumerate(turns, start=1):
            is_users_turn = number % 2 == 1
            if is_users_turn and (turn.role != "user" or turn.content is None):
                raise UsageError(f"turn {number} must have the role `user`, and `content`", place=place)
            if not is_users_turn and turn.role != "assistant":
                raise UsageError(f"turn {number} must have the role `assistant`, and `expected`", place=place)
        return turns

    def _translate_conversation(
        self, row: AgenturaRow, turns: list[AgenturaTurn], place: Place
    ) -> dict[str, Json]:
        # Agentura numbers the messages of both sides, so the reply that it calls 4 is our turn 2.
        reply_numbers = range(2, len(turns) + 1, 2)
        if not reply_numbers:
            raise UsageError("this conversation has no `assistant` turn to score", place=place)
        scored_numbers = sorted(set(row.eval_turns)) or [reply_numbers[-1]]
        for number in scored_numbers:
            if number not in reply_numbers:
                hint = f"The assistant's turns are {', '.join(map(str, reply_numbers))}."
                raise UsageError(
                    f"`eval_turns` names turn {number}, which is no reply", place=place, hint=hint
                )
        rubric = []
        for number in scored_numbers:
            check = self._build_scorer_check(turns[number - 1].expected, place)
            rubric.append({"id": f"turn {number // 2}", "auto_check": check | {"turn": number // 2}})
        end = scored_numbers[-1] if self.ends_at_last_scored_turn else reply_numbers[-1]
        return {
            "conversation": [{"input": turn.content} for turn in turns[:end:2]],
            "checks": [{"rubric": rubric, **self._threshold_option}],
        }

    def _build_check(self, row: AgenturaRow, place: Place) -> Json:
        suite = self.suite
        if suite.type == "tool_use":
            if row.expected is not None:
                self.reader.note("{} checks `expected_output`, and not its cases' `expected`.", suite.name)
            return {"rubric": _build_tool_rubric(row, place), **self._threshold_option}
        if suite.type == "consensus":
            return make_agreement_check(suite.threshold or 0)
        if suite.type != "performance":
            return self._build_scorer_check(row.expected, place)
        if suite.latency_threshold_ms and suite.threshold is not None:
            return {"max_latency_ms": suite.latency_threshold_ms}
        # Any answer passes this check. It is there so that a call that crashes fails its case.
        return {"regex": "^"}

    def _build_scorer_check(self, expected: str | None, place: Place) -> dict[str, Json]:
        if self.suite.type == "llm_judge":
            return self.judge_check | self._threshold_option
        scorer = self.suite.scorer
        if expected is None or (scorer != "exact_match" and not expected.strip()):
            message = f"`{scorer}` has no `expected` text to compare with"
            raise UsageError(message, place=place, hint="Add it to this case.")
        if scorer == "exact_match":
            return {"equals": expected, "ignore_case": True, "trim": True}
        if scorer == "contains":
            return {"contains": expected, "ignore_case": True}
        if scorer == "fuzzy_match":
            return {"fuzzy": expected, "method": "words", **self._threshold_option}
        return {"similar": expected, **self._threshold_option}

    @property
    def _threshold_option(self) -> dict[str, Json]:
        """The suite's threshold, as an option of a check.

        With a threshold of 0 no case could fail, and so none could regress. The check then keeps its default.
        """
        if self.suite.threshold:
            return {"threshold": self.suite.threshold}
        return {}


def _build_tool_rubric(row: AgenturaRow, place: Place) -> list[Json]:
    """Return rubric items with the weights that Agentura gives to the tool, its arguments and the output."""
    if row.expected_tool is None or row.expected_args is None:
        raise UsageError(
            "a `tool_use` case needs `expected_tool` and `expected_args`",
            place=place,
            hint='For a call without arguments, write "expected_args": {}.',
        )
    arguments = {name: {"$loose": value} for name, value in row.expected_args.items()}
    call = {"name": row.expected_tool, "args": arguments}
    items: list[Json] = [
        {"id": "tool called", "weight": 0.5, "auto_check": {"tools": {"calls": [row.expected_tool]}}},
        {"id": "arguments", "weight": 0.3, "auto_check": {"tools": {"calls": [call], "match": "exact"}}},
    ]
    # Without this item, the first two weights come to 0.625 and 0.375 of their sum.
    if row.expected_output:
        output_check = {"contains": row.expected_output, "ignore_case": True}
        items.append({"id": "output", "weight": 0.2, "auto_check": output_check})
    return items
