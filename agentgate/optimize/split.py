"""Dividing the cases into those that the optimiser may learn from and those that it never sees."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz, process

from agentgate import canonical
from agentgate.record import record
from agentgate.records.case import Case

Group = tuple[Case, ...]
"""Cases so alike that to learn one is to learn the others. They count as one."""

_ALIKE = 80
_NEARLY_EQUAL = 92
# Enough to tell inputs apart, and the time to compare two grows with the square of it.
_MOST_WORDS = 200
_FEWEST_FOR_BOILERPLATE = 10
# Up to so many texts, each is compared with every other. Beyond, with the few that are most likely alike.
_EVERY_PAIR = 300
_NEIGHBOURS = 4
_SHARING_A_WORD = 24


@record
class CaseSplit:
    training: tuple[Case, ...]
    groups: tuple[Group, ...]
    """The held-out cases."""
    templated: bool
    """Too many cases follow one pattern for each pattern to be kept on one side."""

    @property
    def held_out(self) -> tuple[Case, ...]:
        return tuple(case for group in self.groups for case in group)


def split_cases(cases: Sequence[Case], fewest: int) -> CaseSplit:
    """Half the groups of each kind on each side, the same every time. `fewest` groups are wanted on each."""
    words = _own_words(cases)
    patterns = [["0" if word.isdigit() else word for word in said] for said in words]
    groups = _grouped(cases, [""] * len(cases), patterns, _ALIKE)
    templated = len(groups) < 2 * fewest
    if templated:
        numbers = [" ".join(filter(str.isdigit, said)) for said in words]
        groups = _grouped(cases, numbers, words, _NEARLY_EQUAL)
    groups.sort(key=lambda group: min(map(_rank, group)))
    return CaseSplit(tuple(case for group in groups[::2] for case in group), tuple(groups[1::2]), templated)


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
        firsts: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for at, (key, text) in enumerate(zip(keys, map(" ".join, arranged), strict=True)):
            leaders[leader(firsts[key].setdefault(text, at))] = leader(at)
        for first in firsts.values():
            for text, other in _alike(sorted(first), cutoff):
                leaders[leader(first[other])] = leader(first[text])
    groups: dict[int, list[Case]] = {}
    for at, case in enumerate(cases):
        groups.setdefault(leader(at), []).append(case)
    return list(map(tuple, groups.values()))


def _alike(texts: Sequence[str], cutoff: int) -> Iterator[tuple[str, str]]:
    for text, others in zip(texts, _candidates(texts), strict=True):
        for match in process.extract(text, others, scorer=fuzz.ratio, score_cutoff=cutoff, limit=None):
            yield text, match[0]


def _candidates(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """For each of many sorted texts: those just before it, and those that share its rarest words."""
    if len(texts) <= _EVERY_PAIR:
        yield from (texts[:at] for at in range(len(texts)))
        return
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for text in texts:
        for word in set(text.split()):
            holders[word].append(text)
    for at, text in enumerate(texts):
        near = set(texts[max(at - _NEIGHBOURS, 0) : at])
        for word in sorted(text.split(), key=lambda word: len(holders[word])):
            if len(near) < _SHARING_A_WORD:
                near.update(holders[word][:_SHARING_A_WORD])
        yield list(near - {text})
