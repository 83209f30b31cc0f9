"""Collects generated cases, accepting only those that load, can fail, and duplicate no other case."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.checks.loader import CheckLoader
from agentgate.datasets.cases import CaseBuilder
from agentgate.datasets.weak_cases import find_weak_cases
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.redact import MASK, Redactor

_PLACE = Place("draft")
_SUITE = "drafts"
# Two inputs are near-duplicates within one edit for each 12 characters, up to 3 edits.
_MAX_EDIT_DISTANCE = 3
_CHARACTERS_PER_EDIT = 12
# A draft's checks must reject the expected answers of up to this many existing cases.
_MAX_COMPARED_CASES = 100
_ID_WORD = re.compile(r"(?<![\w@.-])[^\W\d_]{1,14}(?![\w@])")
_MAX_ID_WORDS = 5


@record
class CandidateCase:
    row: dict[str, Json]
    """The case as it would be written in a case file, without an id."""
    name: str = ""
    """Words to make its id from."""


@record
class CaseRejection:
    """Why a candidate was not accepted."""

    message: str
    is_duplicate: bool = False


_DUPLICATE = CaseRejection("its input is already taken", is_duplicate=True)


def build_input_fields(turns: Sequence[Json]) -> dict[str, Json]:
    """Return the part of a case's row that holds the user's messages."""
    if len(turns) == 1:
        return {"input": turns[0]}
    return {"conversation": [{"input": turn} for turn in turns]}


def load_rows(rows: Sequence[dict[str, Json]]) -> list[Case]:
    """Load rows that a `NewCaseSet` accepted earlier."""
    if not rows:
        return []
    return _make_case_loader().build_cases([(row, _PLACE) for row in rows], _PLACE)


class NewCaseSet:
    """The cases accepted so far, in `rows`, each with an id of its own."""

    def __init__(
        self, existing: Sequence[Case], redactor: Redactor, *, drafted: bool, reuse_inputs: bool = False
    ) -> None:
        """Start an empty set beside the project's `existing` cases.

        Cases that a model `drafted` are held to more: near-duplicates are rejected too, and so is a case
        that another case's answer would pass. With `reuse_inputs`, an existing case's input may be repeated.
        """
        self.rows: list[dict[str, Json]] = []
        self._redact = redactor
        self._drafted = drafted
        self._loader = _make_case_loader()
        self._accepted_drafts: list[Case] = []
        self._compared_cases: list[Case] = []
        if drafted:
            self._compared_cases = [
                replace(case, suite=_SUITE)
                for case in existing[:_MAX_COMPARED_CASES]
                if case.suite == existing[0].suite
            ]
        self._ids = {case.id for case in existing}
        self._id_suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(2))
        self._inputs_by_numbers: defaultdict[str, set[str]] = defaultdict(set)
        if not reuse_inputs:
            for case in existing:
                text = _normalize_input(case)
                self._get_comparable_inputs(text).add(text)

    def offer(
        self, candidates: Sequence[CandidateCase], limit: int | None = None
    ) -> list[CaseRejection | None]:
        """Accept up to `limit` valid candidates. Return for each its rejection, or None if it is valid."""
        rejections: list[CaseRejection | None] = [None] * len(candidates)
        loaded: dict[int, Case] = {}
        for index, candidate in enumerate(candidates):
            try:
                loaded[index] = self._load({"id": f"case {index + 1}"} | candidate.row)
            except UsageError as error:
                rejections[index] = CaseRejection(f"{error.message}. {error.hint}".strip().rstrip("."))
        weaknesses = self._find_weaknesses(loaded)
        accepted = 0
        for index, case in loaded.items():
            text = _normalize_input(case)
            if self._is_duplicate(case, text):
                rejections[index] = _DUPLICATE
            elif index in weaknesses:
                rejections[index] = CaseRejection(weaknesses[index])
            elif accepted != limit:
                accepted += 1
                self._accept(candidates[index], case, text)
        return rejections

    def _load(self, row: dict[str, Json]) -> Case:
        if MASK in self._redact(canonical.to_json(row)):
            raise UsageError("it holds a secret, or the mask of one")
        return self._loader.build_cases([(row, _PLACE)], _PLACE)[0]

    def _find_weaknesses(self, candidates: dict[int, Case]) -> dict[int, str]:
        """Return, by index, the problem of each candidate whose checks are too weak.

        A candidate is also at fault if its answer would pass a draft that was accepted before it.
        """
        if not candidates:
            return {}
        indexes = {id(case): index for index, case in candidates.items()}
        accepted = set(map(id, self._accepted_drafts))
        problems = {}
        for weakness in find_weak_cases(
            [*self._compared_cases, *self._accepted_drafts, *candidates.values()]
        ):
            if id(weakness.case) in indexes:
                problems[indexes[id(weakness.case)]] = f"{weakness.problem}. {weakness.advice}".rstrip(".")
            elif id(weakness.case) in accepted and id(weakness.other) in indexes:
                problems[indexes[id(weakness.other)]] = f"its answer would also pass `{weakness.case.id}`"
        return problems

    def _is_duplicate(self, case: Case, text: str) -> bool:
        inputs = self._get_comparable_inputs(text)
        if text in inputs:
            return True
        return self._drafted and isinstance(case.turns[0], str) and _has_near_duplicate(text, inputs)

    def _get_comparable_inputs(self, text: str) -> set[str]:
        """Return the inputs that have the same numbers as this one. No other input can be its duplicate."""
        return self._inputs_by_numbers[" ".join(re.findall(r"\d+", text))]

    def _accept(self, candidate: CandidateCase, case: Case, text: str) -> None:
        case_id = self._assign_id(candidate.name, case)
        self._get_comparable_inputs(text).add(text)
        self.rows.append({"id": case_id} | candidate.row)
        # An answer that an agent really gave may well be right for two inputs, so only drafts are compared.
        if self._drafted:
            self._accepted_drafts.append(replace(case, id=case_id))

    def _assign_id(self, name: str, case: Case) -> str:
        """Return a new id, made from the words of `name` or else of the case's input."""
        words = _ID_WORD.findall(re.sub(r"[_-]", " ", name).lower())
        if not words:
            words = _ID_WORD.findall(canonical.as_text(case.turns[0])[:200].lower())
        stem = "-".join(words[:_MAX_ID_WORDS]) or "case"
        case_id = stem
        while case_id in self._ids:
            case_id = f"{stem}-{next(self._id_suffixes[stem])}"
        self._ids.add(case_id)
        return case_id


def _make_case_loader() -> CaseBuilder:
    return CaseBuilder(_SUITE, (), CheckLoader(Folder(Path())), has_contract=False)


def _normalize_input(case: Case) -> str:
    messages = [message.content for message in case.history if message.role != "system"]
    return "\0".join(map(_normalize_message, [*messages, *case.turns]))


def _normalize_message(message: Json) -> str:
    """Remove differences of capitals, spacing and the punctuation that ends a clause. A minus sign stays."""
    if isinstance(message, dict):
        return canonical.to_json(sorted(message.items()))
    if not isinstance(message, str):
        return canonical.to_json(message)
    text = unicodedata.normalize("NFKC", message).casefold()
    return " ".join(re.sub(r"(?<=\w)[.,!?;:。]+(?!\S)", "", text).split())


def _has_near_duplicate(text: str, inputs: set[str]) -> bool:
    """Return whether an input differs by one short word at most. A different sentence is a new input."""
    max_distance = min(_MAX_EDIT_DISTANCE, len(text) // _CHARACTERS_PER_EDIT)
    match = process.extractOne(text, inputs, scorer=Levenshtein.distance, score_cutoff=max_distance)
    return match is not None
