"""New cases, each of which loads, can fail, and repeats neither another nor an existing one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.checks.weak_cases import find_weak_cases
from agentgate.datasets.cases import CaseBuilder
from agentgate.datasets.checks import CheckLoader
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.redact import MASK, Redactor

DUPLICATE = "its input is already taken"

_PLACE = Place("draft")
_SUITE = "drafts"
_MOST_EDITS = 3
_CHARACTERS_AN_EDIT = 12
# Existing cases whose answers a draft must be able to tell from its own.
_RIVALS = 100
_ID_WORDS = re.compile(r"(?<![\w@.-])[^\W\d_]{1,14}(?![\w@])")


@record
class CandidateCase:
    row: dict[str, Json]
    """The case as it would be written, without an id."""
    name: str = ""
    """Words to make its id from."""


def build_input_fields(turns: Sequence[Json]) -> dict[str, Json]:
    """The part of a row that holds the user's messages."""
    return {"input": turns[0]} if len(turns) == 1 else {"conversation": [{"input": one} for one in turns]}


def load_rows(rows: Sequence[dict[str, Json]]) -> list[Case]:
    """Rows that a collection kept earlier."""
    return _maker().build_cases([(row, _PLACE) for row in rows], _PLACE) if rows else []


class NewCaseSet:
    def __init__(self, existing: Sequence[Case], mask: Redactor, *, drafted: bool, pin: bool = False) -> None:
        """A model's cases are `drafted`, and held to more. With `pin`, existing inputs may be used again."""
        self.rows: list[dict[str, Json]] = []
        self._cases: list[Case] = []
        self._mask, self._drafted = mask, drafted
        self._maker = _maker()
        alike = (case for case in existing[:_RIVALS] if drafted and case.suite == existing[0].suite)
        self._rivals = [replace(case, suite=_SUITE) for case in alike]
        self._ids = {case.id for case in existing}
        self._numbers: defaultdict[str, count[int]] = defaultdict(lambda: count(2))
        self._inputs: defaultdict[str, set[str]] = defaultdict(set)
        for case in () if pin else existing:
            shelf, text = self._shelf(case)
            shelf.add(text)

    def offer(self, candidates: Sequence[CandidateCase], most: int | None = None) -> list[str]:
        """Keep the fit ones, up to `most`. For each candidate, what is wrong with it, if anything."""
        problems = [""] * len(candidates)
        loaded: dict[int, Case] = {}
        for at, candidate in enumerate(candidates):
            try:
                loaded[at] = self._load({"id": f"case {at + 1}"} | candidate.row)
            except UsageError as error:
                problems[at] = f"{error.message}. {error.hint}".strip().rstrip(".")
        weak, kept = self._weak(loaded), 0
        for at, case in loaded.items():
            shelf, text = self._shelf(case)
            if text in shelf or (self._drafted and isinstance(case.turns[0], str) and _has_twin(text, shelf)):
                problems[at] = DUPLICATE
            elif at in weak:
                problems[at] = weak[at]
            elif kept != most:
                kept += 1
                shelf.add(text)
                self.rows.append({"id": self._id(candidates[at].name, case)} | candidates[at].row)
                # What an agent really did may well be right for two inputs, so only drafts are compared.
                self._cases += [replace(case, id=self.rows[-1]["id"])] * self._drafted
        return problems

    def _load(self, row: dict[str, Json]) -> Case:
        if MASK in self._mask(canonical.to_json(row)):
            raise UsageError("it holds a secret, or the mask of one")
        return self._maker.build_cases([(row, _PLACE)], _PLACE)[0]

    def _weak(self, loaded: dict[int, Case]) -> dict[int, str]:
        """A newcomer is also at fault if its answer would pass a case that was kept before it."""
        places, ours = {id(case): at for at, case in loaded.items()}, set(map(id, self._cases))
        found = {}
        for weakness in find_weak_cases([*self._rivals, *self._cases, *loaded.values()]) if loaded else ():
            if id(weakness.case) in places:
                found[places[id(weakness.case)]] = f"{weakness.problem}. {weakness.advice}".rstrip(".")
            elif id(weakness.case) in ours and id(weakness.other) in places:
                found[places[id(weakness.other)]] = f"its answer would also pass `{weakness.case.id}`"
        return found

    def _shelf(self, case: Case) -> tuple[set[str], str]:
        """The input without its spelling, and the inputs that have the same numbers."""
        said = [*(one.content for one in case.history if one.role != "system"), *case.turns]
        text = "\0".join(map(_gist, said))
        return self._inputs[" ".join(re.findall(r"\d+", text))], text

    def _id(self, name: str, case: Case) -> str:
        words = _ID_WORDS.findall(re.sub(r"[_-]", " ", name).lower())
        words = words or _ID_WORDS.findall(canonical.as_text(case.turns[0])[:200].lower())
        stem = chosen = "-".join(words[:5]) or "case"
        while chosen in self._ids:
            chosen = f"{stem}-{next(self._numbers[stem])}"
        self._ids.add(chosen)
        return chosen


def _maker() -> CaseBuilder:
    return CaseBuilder(_SUITE, (), CheckLoader(Folder(Path())), has_contract=False)


def _gist(said: Json) -> str:
    """Capitals, spacing and the marks that end a clause do not make another input. A minus sign does."""
    if not isinstance(said, str):
        return canonical.to_json(sorted(said.items()) if isinstance(said, dict) else said)
    text = unicodedata.normalize("NFKC", said).casefold()
    return " ".join(re.sub(r"(?<=\w)[.,!?;:。]+(?!\S)", "", text).split())


def _has_twin(text: str, shelf: set[str]) -> bool:
    """One small word apart. Two long texts that differ in a sentence are two inputs."""
    edits = min(_MOST_EDITS, len(text) // _CHARACTERS_AN_EDIT)
    return process.extractOne(text, shelf, scorer=Levenshtein.distance, score_cutoff=edits) is not None
