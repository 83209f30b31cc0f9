"""Chooses the entry of a mock that answers a call. Every kind of tool and agent is matched here."""

from collections import Counter
from dataclasses import dataclass, field

from agentgate.agents.base import AgentResponse, Crash
from agentgate.canonical import json_equal
from agentgate.checks.matching import find_differences
from agentgate.records.mock import MockEntry, Mocks
from agentgate.records.reply import NamedCall, format_tool_call


@dataclass(slots=True)
class MockAnswers:
    """The mocks of one trial, and how far each has been used."""

    mocks: Mocks
    uses: Counter[tuple[str, int]] = field(default_factory=Counter)
    """By a tool and its first entry with certain `args`, the number of calls that such entries answered."""

    def take(self, call: NamedCall) -> MockEntry | None:
        """Return the entry that answers a call of a mocked tool, if one does. Raises `PatternTimeout`.

        Entries with the same `args` are used in order, and the last of them answers every further call.
        """
        entries = self.mocks[call.name]
        matching = [index for index, entry in enumerate(entries) if _matches(entry, call)]
        if not matching:
            return None
        first = next((index for index in matching if entries[index].args), matching[0])
        sequence = [entry for entry in entries if json_equal(entry.args, entries[first].args)]
        position = min(self.uses[call.name, first], len(sequence) - 1)
        self.uses[call.name, first] += 1
        return sequence[position]


def _matches(entry: MockEntry, call: NamedCall) -> bool:
    differences = find_differences(entry.args, call.args, call.name, subset=True, matchers=True)
    return not entry.args or next(differences, None) is None


def build_unmatched_crash(call: NamedCall, partial: AgentResponse | None) -> Crash:
    """Return the error of a trial with a call that its case did not foresee, which counts as a failure."""
    return Crash(f"no entry of its mock matches the call {format_tool_call(call)}", partial=partial)
