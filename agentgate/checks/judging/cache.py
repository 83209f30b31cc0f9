"""Opinions that need not be paid for again, and the signs that one should be.

A reused opinion is not a new sample. That is harmless while the judge would say the same again, so
an opinion stands in for others only until the judge is seen to waver.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from statistics import fmean

from agentgate.checks.judging.panel import Poll
from agentgate.records.trial import JudgeResult, Vote

# Scores this close are the same opinion.
_ALIKE = 0.1


def is_clear_pass(opinion: JudgeResult) -> bool:
    return all(score >= 1 - _ALIKE for ballot in opinion.ballots for score in ballot.scores)


def differ(one: Sequence[Vote], other: Sequence[Vote]) -> bool:
    return abs(_mean(one) - _mean(other)) > _ALIKE


class JudgeCache:
    def __init__(self) -> None:
        self._known: dict[str, Poll] = {}
        self._contested: set[str] = set()
        self._pending: dict[str, asyncio.Event] = {}
        self.wavered = False
        """In this run, the judge has given one reply two different opinions."""

    def remember(self, opinions: Iterable[JudgeResult]) -> None:
        for opinion in opinions:
            self._note(opinion.key, Poll(opinion.ballots))

    async def recall(self, key: str, ask: Callable[[], Awaitable[Poll]], *, afresh: bool) -> Poll:
        # Repeats of one case run side by side, and must not each pay for the same answer.
        while not afresh and key in self._pending:
            await self._pending[key].wait()
        if not afresh and key in self._known and key not in self._contested:
            return self._known[key]
        done = self._pending.setdefault(key, asyncio.Event())
        try:
            result = await ask()
            if not result.lost:
                self.wavered |= self._note(key, result)
            return result
        finally:
            self._pending.pop(key, None)
            done.set()

    def _note(self, key: str, result: Poll) -> bool:
        """Whether it goes against an earlier opinion of the same reply."""
        contested = differ(self._known.setdefault(key, result).ballots, result.ballots)
        if contested:
            self._contested.add(key)
        return contested


def _mean(ballots: Sequence[Vote]) -> float:
    return fmean(score for ballot in ballots for score in ballot.scores)
