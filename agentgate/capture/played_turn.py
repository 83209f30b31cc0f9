"""Runs one turn of an agent against its tape, and decides whether the result may be graded.

A request that is not on the tape gets an error, which the agent may catch, retry or apologise for. Whatever
it does from then on, no model call is sent, and the turn ends in `TapeDiverged`.
"""

import asyncio
import time
from dataclasses import replace

from agentgate.agents.base import (
    Agent,
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    Crash,
    TapeDiverged,
)
from agentgate.capture.tape_calls import find_unseen_calls
from agentgate.capture.turns import AbandonedTurn, ProcessChannel, TurnCapture
from agentgate.llm.tapes.taping import TapePlayer
from agentgate.records.tape import Doubt, NotReusable

# An agent that gives up within this time keeps its process, and runs its own clean-up.
_GRACE_SECONDS = 1.0


async def call_until_diverged(
    agent: Agent, channel: ProcessChannel, turn: TurnCapture, request: AgentRequest
) -> AgentResponse:
    """Call the agent, and stop waiting for it soon after its first refused call. Raises `AgentError`."""
    player = turn.player
    assert player is not None
    player.begin_turn(len(request.previous))
    if channel.tape_doubt:
        player.note_doubt(channel.tape_doubt)
    if player.divergence:
        raise TapeDiverged(player.divergence)
    try:
        async with asyncio.timeout(None) as deadline:

            def start_grace() -> None:
                if deadline.when() is None:
                    deadline.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)

            turn.on_refusal = start_grace
            return await agent.call(request)
    except TimeoutError:
        raise AbandonedTurn("it went on after it had left its tape") from None
    finally:
        turn.on_refusal = None


def judge_played_turn(
    player: TapePlayer,
    channel: ProcessChannel,
    turn: TurnCapture,
    request: AgentRequest,
    result: AgentResponse | AgentError,
    timeout: float,
) -> AgentResponse | AgentError:
    """Return the result if the turn played to its end, or else `TapeDiverged`."""
    if isinstance(result, AgentResponse | Crash) or turn.ambiguous:
        if doubt := find_unseen_calls(channel, turn):
            player.note_doubt(doubt)
        if isinstance(result, AgentTimeout):
            player.note_doubt(NotReusable(Doubt.UNFINISHED))
        spare_ms = (timeout - (time.time() - turn.began)) * 1000
        player.end_turn(ends_trial=request.is_last_turn or isinstance(result, Crash), spare_ms=spare_ms)
    if player.divergence:
        return TapeDiverged(player.divergence)
    if isinstance(result, AgentResponse) and result.usage.latency_ms is not None:
        usage = replace(result.usage, latency_ms=result.usage.latency_ms + player.skipped_ms)
        return replace(result, usage=usage)
    return result
