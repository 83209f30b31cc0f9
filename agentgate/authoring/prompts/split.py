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
    groups = _grouped(cases, [("", re.sub(r"\d+", "0", " ".join(said))) for said in words], _ALIKE)
    templated = len(groups) < 2 * fewest
    if templated:
        numbered = [(" ".join(filter(str.isdigit, said)), " ".join(said)) for said in words]
        groups = _grouped(cases, numbered, _NEARLY_EQUAL)
    groups.sort(key=lambda group: min(map(_rank, group)))
    return Split(tuple(case for group in groups[::2] for case in group), tuple(groups[1::2]), templated)


def _rank(case: Case) -> tuple[str, list[str], list[str], str]:
    return case.suite, sorted(case.tags), sorted(case.checks), canonical.digest(case.identity)


def _own_words(cases: Sequence[Case]) -> list[list[str]]:
    """What the user says, without case, order, punctuation and the words that every case has."""
    texts = (" ".join(map(canonical.as_text, case.turns)).casefold() for case in cases)
    said = [re.findall(r"\d+|[^\W\d]+", text) or [text] for text in texts]
    common = set(said[0]).intersection(*said) if len(said) >= _FEWEST_FOR_BOILERPLATE else set()
    return [sorted([word for word in words if word not in common][:_MOST_WORDS]) for words in said]


def _grouped(cases: Sequence[Case], texts: Sequence[tuple[str, str]], cutoff: int) -> list[Group]:
    """Each text comes with a key, and is compared only with those of the same key. Likeness is passed on."""
    waiting: dict[str, dict[str, list[Case]]] = {}
    for case, (key, text) in zip(cases, texts, strict=True):
        waiting.setdefault(key, {}).setdefault(text, []).append(case)
    groups = []
    for by_text in waiting.values():
        left = list(by_text)
        while left:
            found = [left.pop()]
            for text in found:
                near = process.extract(text, left, scorer=fuzz.ratio, score_cutoff=cutoff, limit=None)
                found += [left.pop(at) for at in sorted((match[2] for match in near), reverse=True)]
            groups.append(tuple(case for text in found for case in by_text[text]))
    return groups
