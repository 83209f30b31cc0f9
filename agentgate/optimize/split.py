"""Splits cases into a training set and a held-out set, keeping near-duplicates on the same side."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz, process

from agentgate import canonical
from agentgate.record import record
from agentgate.records.case import Case

CaseGroup = tuple[Case, ...]
"""Cases so similar that learning one is learning the others. They count as one case in the statistics."""

# Similarity thresholds, on rapidfuzz's scale of 0 to 100.
_SAME_PATTERN = 80
_NEARLY_EQUAL = 92
# This is enough to tell inputs apart, and the time to compare two grows with the square of their length.
_MAX_WORDS = 200
_MIN_CASES_FOR_BOILERPLATE = 10
# Up to this many texts, every pair is compared. Beyond it, each text is compared with a few likely matches.
_MAX_TEXTS_FOR_ALL_PAIRS = 300
_SORTED_NEIGHBOURS = 4
_WORD_SHARING_CANDIDATES = 24


@record
class CaseSplit:
    """The cases that the optimiser may learn from, and those that it never sees."""

    training: tuple[Case, ...]
    held_out_groups: tuple[CaseGroup, ...]
    templated: bool
    """True if the cases follow so few patterns that one pattern had to be spread over both sides."""

    @property
    def held_out(self) -> tuple[Case, ...]:
        return tuple(case for group in self.held_out_groups for case in group)


def split_cases(cases: Sequence[Case], min_groups: int) -> CaseSplit:
    """Put half of the groups on each side, stratified by suite, tags and checks. It is deterministic.

    Cases of one pattern form a group, whatever numbers they hold. If that gives fewer than `min_groups`
    groups a side, only nearly equal cases with the same numbers form a group.
    """
    words = _extract_distinctive_words(cases)
    patterns = [["0" if word.isdigit() else word for word in case_words] for case_words in words]
    groups = _group_similar(cases, [""] * len(cases), patterns, _SAME_PATTERN)
    templated = len(groups) < 2 * min_groups
    if templated:
        numbers = [" ".join(filter(str.isdigit, case_words)) for case_words in words]
        groups = _group_similar(cases, numbers, words, _NEARLY_EQUAL)
    groups.sort(key=lambda group: min(map(_build_sort_key, group)))
    training = tuple(case for group in groups[::2] for case in group)
    return CaseSplit(training, tuple(groups[1::2]), templated)


def _build_sort_key(case: Case) -> tuple[str, list[str], list[str], str]:
    return case.suite, sorted(case.tags), sorted(case.checks), canonical.digest(case.identity)


def _extract_distinctive_words(cases: Sequence[Case]) -> list[list[str]]:
    """Return the lower-case words of each case's input, without the words that every case has."""
    texts = (" ".join(map(canonical.as_text, case.turns)).casefold() for case in cases)
    words = [re.findall(r"\d+|[^\W\d]+", text) or [text] for text in texts]
    boilerplate: set[str] = set()
    if len(words) >= _MIN_CASES_FOR_BOILERPLATE:
        boilerplate = set(words[0]).intersection(*words)
    return [[word for word in case_words if word not in boilerplate][:_MAX_WORDS] for case_words in words]


def _group_similar(
    cases: Sequence[Case], buckets: Sequence[str], words: Sequence[list[str]], threshold: int
) -> list[CaseGroup]:
    """Group the cases by single-linkage clustering, using a union-find structure.

    Two cases are linked if they are in the same bucket and their words are similar, as written or sorted.
    """
    parents = list(range(len(cases)))

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def link(first: int, second: int) -> None:
        parents[find_root(first)] = find_root(second)

    for arrangement in (words, map(sorted, words)):
        # For each bucket, this maps each distinct text to the index of the first case that has it.
        texts_by_bucket: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for index, (bucket, text) in enumerate(zip(buckets, map(" ".join, arrangement), strict=True)):
            link(texts_by_bucket[bucket].setdefault(text, index), index)
        for indexes in texts_by_bucket.values():
            for text, other in _find_similar_pairs(sorted(indexes), threshold):
                link(indexes[other], indexes[text])
    groups: dict[int, list[Case]] = {}
    for index, case in enumerate(cases):
        groups.setdefault(find_root(index), []).append(case)
    return list(map(tuple, groups.values()))


def _find_similar_pairs(texts: Sequence[str], threshold: int) -> Iterator[tuple[str, str]]:
    for text, others in zip(texts, _list_candidates(texts), strict=True):
        for match in process.extract(text, others, scorer=fuzz.ratio, score_cutoff=threshold, limit=None):
            yield text, match[0]


def _list_candidates(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield, for each of the sorted texts, the texts to compare it with.

    When there are many, these are the texts just before it and those that share its rarest words.
    """
    if len(texts) <= _MAX_TEXTS_FOR_ALL_PAIRS:
        yield from (texts[:index] for index in range(len(texts)))
        return
    texts_by_word: defaultdict[str, list[str]] = defaultdict(list)
    for text in texts:
        for word in set(text.split()):
            texts_by_word[word].append(text)
    for index, text in enumerate(texts):
        candidates = set(texts[max(index - _SORTED_NEIGHBOURS, 0) : index])
        for word in sorted(text.split(), key=lambda word: len(texts_by_word[word])):
            if len(candidates) < _WORD_SHARING_CANDIDATES:
                candidates.update(texts_by_word[word][:_WORD_SHARING_CANDIDATES])
        yield list(candidates - {text})
