"""Finds out whether the agent still waits as long for its model as it did when the tapes were made.

Tapes answer at once, so no deadline in the agent's own code passes while they play. A few of the slowest are
therefore played again at their recorded speed. A deadline that these meet is met by the faster ones too.
"""

from collections.abc import Iterable, Sequence

from agentgate.gate.reuse.tapes import get_tape
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.run import Run
from agentgate.records.trial import Trial

# The slowest tape is also chosen for this many sets of prompts and tools, which may each have a deadline.
_MAX_SETUPS = 3
# A flaky tool can spoil one play, while a deadline passes in both.
PLAYS_TO_CONFIRM = 2


def may_have_new_deadline(run: Run, earlier: Run) -> bool:
    """Return whether the two runs may differ in more than documents and comments."""
    return not run.code_digest or run.code_digest != earlier.code_digest


def choose_paced_plays(run: Run, tapes: Iterable[tuple[int, Trial]]) -> list[ReplayRequest]:
    """Return the plays to make at the recorded speed, given tapes with the positions of their cases.

    They are the slowest pass of each suite and of some sets of prompts, and the one with the slowest call.
    """
    plays = [ReplayRequest(index, taped, ReplayRole.PACED) for index, taped in tapes if taped.passed]
    if not plays:
        return []
    plays.sort(key=lambda play: -get_tape(play.taped).waited_ms)
    by_suite: dict[str, ReplayRequest] = {}
    by_setup: dict[str, ReplayRequest] = {}
    for play in plays:
        by_suite.setdefault(run.cases[play.case].suite, play)
        by_setup.setdefault(get_tape(play.taped).setup, play)
    slowest_call = max(plays, key=lambda play: get_tape(play.taped).slowest_call_ms)
    chosen = (*by_suite.values(), *list(by_setup.values())[:_MAX_SETUPS], slowest_call)
    return list({id(play): play for play in chosen}.values())


def never_ends_the_same(taped: Trial, at_once: Trial, paced: Sequence[Replay]) -> bool:
    """Return whether every play at the recorded speed ended otherwise than the one that was not slowed."""
    return not any(replay.trial and _ends_the_same(taped, at_once, replay.trial) for replay in paced)


def _ends_the_same(taped: Trial, at_once: Trial, paced: Trial) -> bool:
    # What an agent says when it gives up may pass this case's checks, and fail those of others.
    if at_once.reply_id == taped.reply_id != paced.reply_id:
        return False
    return paced.has_same_result(at_once)
