"""Dividing the cases into those that the optimiser may learn from and those that it never sees."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz import fuzz, process

from agentgate import canonical
from agentgate.model.case import Case

Group = tuple[Case, ...]
"""Cases so alike that to learn one is to learn the others. They count as one."""

_ALIKE = 80
_NEARLY_EQUAL = 92
# Enough to tell inputs apart, and the time to compare two grows with the square of it.
_MOST_WORDS = 200
_FEWEST_FOR_BOILERPLATE = 10


@dataclass(frozen=True, slots=True)
class Split:
    training: tuple[Case, ...]
    groups: tuple[Group, ...]
    """The held-out cases."""
    templated: bool
    """Too many cases follow one pattern for each pattern to be kept on one side."""

    @property
    def held_out(self) -> tuple[Case, ...]:
        return tuple(case for group in self.groups for case in group)


def split_cases(cases: Sequence[Case], fewest: int) -> Split:
    """Half the groups of each kind on each side, the same every time. `fewest` groups are wanted on each."""
    words = _own_words(cases)
    patterns = [["0" if word.isdigit() else word for word in said] for said in words]
    groups = _grouped(cases, [""] * len(cases), patterns, _ALIKE)
    templated = len(groups) < 2 * fewest
    if templated:
        numbers = [" ".join(filter(str.isdigit, said)) for said in words]
        groups = _grouped(cases, numbers, words, _NEARLY_EQUAL)
    groups.sort(key=lambda group: min(map(_rank, group)))
    return Split(tuple(case for group in groups[::2] for case in group), tuple(groups[1::2]), templated)


def _rank(case: Case) -> tuple[str, list[str], list[str], str]:
    return case.suite, sorted(case.tags), sorted(case.checks), canonical.digest(case.identity)


def _own_words(cases: Sequence[Case]) -> list[list[str]]:
    """What the user says, without case, punctuation and the words that every case has."""
    texts = (" ".join(map(canonical.as_text, case.turns)).casefold() for case in cases)
    said = [re.findall(r"\d+|[^\W\d]+", text) or [text] for text in texts]
    common = set(said[0]).intersection(*said) if len(said) >= _FEWEST_FOR_BOILERPLATE else set()
    return [[word for word in words if word not in common][:_MOST_WORDS] for words in said]


def _grouped(
    cases: Sequence[Case], keys: Sequence[str], words: Sequence[list[str]], cutoff: int
) -> list[Group]:
    """Cases of one key are alike as written, or with their words in order. Likeness is passed on."""
    leaders = list(range(len(cases)))

    def leader(at: int) -> int:
        while leaders[at] != at:
            leaders[at] = leaders[leaders[at]]
            at = leaders[at]
        return at

    for arranged in (words, map(sorted, words)):
        seen: dict[str, dict[str, int]] = {}
        for at, (key, text) in enumerate(zip(keys, map(" ".join, arranged), strict=True)):
            earlier = seen.setdefault(key, {})
            for other in [text] if text in earlier else _like(text, list(earlier), cutoff):
                leaders[leader(earlier[other])] = leader(at)
            earlier[text] = at
    groups: dict[int, list[Case]] = {}
    for at, case in enumerate(cases):
        groups.setdefault(leader(at), []).append(case)
    return list(map(tuple, groups.values()))


def _like(text: str, others: Sequence[str], cutoff: int) -> list[str]:
    found = process.extract(text, others, scorer=fuzz.ratio, score_cutoff=cutoff, limit=None)
    return [match[0] for match in found]
