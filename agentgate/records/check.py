"""The part of a check that a `Case` knows about. The checks themselves are in `agentgate.checks`."""

import dataclasses
from typing import Annotated

from pydantic import AfterValidator

from agentgate.records.spec import Text, doc, spec


def _validate_turn(turn: int) -> int:
    if turn == 0:
        raise ValueError("turns count from 1, and -1 is the last")
    return turn


_TurnNumber = Annotated[int, AfterValidator(_validate_turn)]


@spec
class CheckSpec:
    """The options that every check and every contract assertion has.

    `message` and `description` are left out of a check's digest, so rewording them is not an edit.
    """

    message: Annotated[Text, doc("Shown when it does not hold.")] = dataclasses.field(
        default="", compare=False
    )
    description: Text = dataclasses.field(default="", compare=False)
    turn: Annotated[
        _TurnNumber | None, doc("In a conversation, the one reply to look at: 1, 2, ... or -1.")
    ] = None
