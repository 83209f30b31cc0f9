"""A case's input or conversation as turns, each with what is asked of its reply."""

from agentgate.canonical import Json
from agentgate.config.case import WrittenCase, WrittenTurn
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate
from agentgate.record import record

_SHAPE = "Write each turn like `- {input: Hello, expected: Hi}`, and fixed earlier messages under `history`."


@record
class Asked:
    """What one reply must be. `turn` is None for what the case as a whole asks."""

    turn: int | None
    expected: Json
    checks: list[tuple[Json, Place]]


def turns_of(case: WrittenCase, row: Json, place: Place) -> tuple[tuple[Json, ...], list[Asked]]:
    whole = Asked(None, case.expected, _placed(case.checks, row, place))
    if not case.conversation:
        if case.input is None:
            what = "`input` is empty" if "input" in row else "the key `input` is missing"
            raise UsageError(what, place=place, hint="Give the text or JSON to send, or a `conversation`.")
        return (case.input,), [whole]
    if case.input is not None:
        raise UsageError("this case has both `input` and `conversation`", place=place, hint="Keep one.")
    inputs: list[Json] = []
    asked: list[Asked] = []
    for index, turn in enumerate(case.conversation):
        here = locate(row["conversation"], index, place)
        if turn.role != "assistant":
            inputs.append(_said(turn, here))
        elif not inputs or turn.input is not None or turn.content is not None:
            message = (
                "the agent's replies are real, so this turn takes `expected` or `checks` after a user's turn"
            )
            raise UsageError(message, place=here, hint=_SHAPE)
        if turn.expected is not None or turn.checks:
            asked.append(
                Asked(len(inputs), turn.expected, _placed(turn.checks, row["conversation"][index], here))
            )
    return tuple(inputs), [*asked, whole]


def _said(turn: WrittenTurn, place: Place) -> Json:
    if (turn.input is None) == (turn.content is None):
        raise UsageError("a user's turn needs one `input`", place=place, hint=_SHAPE)
    return turn.content if turn.input is None else turn.input


def _placed(checks: tuple[Json, ...], owner: Json, place: Place) -> list[tuple[Json, Place]]:
    return [(check, locate(owner["checks"], index, place)) for index, check in enumerate(checks)]
