"""The runs that a page includes, and all its data, in blocks that a browser unpacks as it needs them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from agentgate.canonical import Json, as_text
from agentgate.model.case import Key
from agentgate.model.run import CaseRecord, Run, Trial, tally
from agentgate.model.verdict import Decision
from agentgate.phrase import Phrase, clip, visible
from agentgate.report.page.packing import Pool, words
from agentgate.report.page.pairs import afresh, pair_data
from agentgate.report.page.trials import details

_CASES_A_BLOCK = 200
_FLAKIEST = 50
_PREVIEW = 140


@dataclass(frozen=True, slots=True)
class Extras:
    """What a page shows besides its decision."""

    others: Sequence[Decision | Run] = ()
    """A decision brings its baseline along, and is shown as it was made."""
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the id of the run."""
    trend: Sequence[Json] = ()
    """Oldest first."""
    carousels: Sequence[Mapping[str, Decision]] = ()
    """Each is one ranking: a decision for each model."""


class Workspace:
    def __init__(self, decision: Decision, extras: Extras) -> None:
        self._extras = extras
        self._runs: list[Run] = []
        self._numbers: dict[str, int] = {}
        self._judged: dict[tuple[int, int | None], Decision] = {}
        for item in (decision, *extras.others):
            if isinstance(item, Run):
                self._include(item)
            else:
                pair = self._include(item.run), self._include(item.baseline) if item.baseline else None
                self._judged.setdefault(pair, item)
        self._records = [{case.key: case for case in run.cases} for run in self._runs]
        self._catalogue: Pool[Key] = Pool()
        self._columns = [[self._catalogue(case.key) for case in run.cases] for run in self._runs]

    def blocks(self, name: str) -> Iterator[tuple[str, Json]]:
        yield "main", self._main(name)
        for number, run in enumerate(self._runs):
            yield f"run-{number}", _listing(run, self._columns[number])
        for (run_at, base_at), decision in self._judged.items():
            yield f"pair-{run_at}-{_or_none(base_at)}", pair_data(decision, Phrase(), self._catalogue)
        for run_at, base_at in permutations(range(len(self._runs)), 2):
            if (run_at, base_at) not in self._judged:
                found, remark = afresh(self._runs[run_at], self._runs[base_at])
                data = pair_data(found, remark, self._catalogue) if found else {"remark": words(remark)}
                yield f"pair-{run_at}-{base_at}", data
        keys = self._catalogue.values()
        for start in range(0, len(keys), _CASES_A_BLOCK):
            some = keys[start : start + _CASES_A_BLOCK]
            yield f"cases-{start // _CASES_A_BLOCK}", details([self._in_each_run(key) for key in some])

    def _include(self, run: Run) -> int:
        if run.id not in self._numbers:
            self._numbers[run.id] = len(self._runs)
            self._runs.append(run)
        return self._numbers[run.id]

    def _in_each_run(self, key: Key) -> list[CaseRecord | None]:
        return [records.get(key) for records in self._records]

    def _main(self, name: str) -> Json:
        return {
            "name": visible(name),
            "runs": [self._about(number, run) for number, run in enumerate(self._runs)],
            "cases": [[visible(suite), visible(id)] for suite, id in self._catalogue.values()],
            "casesPerBlock": _CASES_A_BLOCK,
            "flakiest": self._flakiest(),
            "trend": [],
            "rankings": [],
        }

    def _about(self, number: int, run: Run) -> Json:
        pair = next((pair for pair in self._judged if pair[0] == number), None)
        decision = self._judged[pair] if pair else None
        return {
            "id": visible(run.id),
            "started": visible(run.started),
            "commit": visible(run.source.commit),
            "branch": visible(run.source.branch),
            "config": visible(" ".join((run.config, *run.flags))),
            "kind": run.kind,
            "cases": len(run.cases),
            "tags": [visible(tag) for tag in self._extras.tags.get(run.id, ())],
            "isBaseline": bool(decision and decision.is_baseline) or any(c.reference for c in run.cases),
            "verdict": decision and decision.verdict,
            "judgedAgainst": pair and _or_none(pair[1]),
        }

    def _flakiest(self) -> Json:
        """Only trials of one run are set against each other: a change between two runs may be real."""
        mixed: dict[Key, tuple[int, float, int, int, int]] = {}
        for number, run in enumerate(self._runs):
            for case in run.cases:
                seen = tally(case.evidence())
                if fewer := min(seen.passes, seen.failures):
                    found = fewer, fewer / seen.trials, -number, seen.passes, seen.trials
                    mixed[case.key] = max(found, mixed.get(case.key, found))
        ranked = sorted(mixed.items(), key=lambda item: item[1][1::-1], reverse=True)
        rows = [
            {"case": self._catalogue(key), "run": -number, "passes": passes, "trials": trials}
            for key, (_, _, number, passes, trials) in ranked[:_FLAKIEST]
        ]
        return {"rows": rows, "total": len(mixed)}


def _listing(run: Run, numbers: list[int]) -> Json:
    """A run's part of the list of cases. A trial is the first letter of its outcome."""
    tags: Pool[tuple[str, ...]] = Pool()
    return {
        "case": numbers,
        "input": [visible(clip(as_text(case.input), _PREVIEW)) for case in run.cases],
        "trials": ["".join(trial.outcome[0] for trial in _samples(case)) for case in run.cases],
        "tags": [tags(tuple(map(visible, case.tags))) for case in run.cases],
        "tagSets": tags.values(),
    }


def _samples(case: CaseRecord) -> Sequence[Trial]:
    return case.evidence() or case.own_trials()


def _or_none(number: int | None) -> str:
    return "none" if number is None else str(number)
