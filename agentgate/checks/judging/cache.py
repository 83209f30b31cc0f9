"""A cache of judges' votes, so that judging the same reply again costs nothing.

A cached result is not a new sample. That is harmless as long as the judge would say the same again, so
a result is reused only until the judge is seen to contradict itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from statistics import fmean

from agentgate.checks.judging.panel import PanelVotes
from agentgate.records.trial import JudgeResult, Vote

# Scores that differ by no more than this count as the same.
_SCORE_TOLERANCE = 0.1


def is_clear_pass(result: JudgeResult) -> bool:
    """Return whether every judge gave every criterion nearly the full score."""
    return all(score >= 1 - _SCORE_TOLERANCE for vote in result.ballots for score in vote.scores)


class JudgeCache:
    """Votes by the digest of the judges and their prompt. Use it on one event loop."""

    def __init__(self) -> None:
        self._votes: dict[str, PanelVotes] = {}
        self._contradicted: set[str] = set()
        self._in_flight: dict[str, asyncio.Event] = {}
        self.saw_contradiction = False
        """Whether, in this run, the judges have scored one reply in two different ways."""

    def remember(self, results: Iterable[JudgeResult]) -> None:
        """Add results from a stored run."""
        for result in results:
            self._add(result.key, PanelVotes(result.ballots))

    async def get(self, key: str, ask: Callable[[], Awaitable[PanelVotes]], *, uncached: bool) -> PanelVotes:
        """Return the cached votes, or call `ask` if there are none that may be reused."""
        if not uncached:
            # Repeats of one case run side by side, and must not each pay for the same answer.
            while key in self._in_flight:
                await self._in_flight[key].wait()
            if key in self._votes and key not in self._contradicted:
                return self._votes[key]
        done = self._in_flight.setdefault(key, asyncio.Event())
        try:
            panel = await ask()
            if not panel.outages:
                self.saw_contradiction |= self._add(key, panel)
            return panel
        finally:
            self._in_flight.pop(key, None)
            done.set()

    def _add(self, key: str, panel: PanelVotes) -> bool:
        """Keep the first votes for a key, and return whether these contradict them."""
        first = self._votes.setdefault(key, panel)
        contradicts = abs(_mean_score(first.votes) - _mean_score(panel.votes)) > _SCORE_TOLERANCE
        if contradicts:
            self._contradicted.add(key)
        return contradicts


def _mean_score(votes: Sequence[Vote]) -> float:
    return fmean(score for vote in votes for score in vote.scores)
