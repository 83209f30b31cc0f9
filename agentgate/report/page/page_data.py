"""The runs that a page includes, and all its data, in blocks that a browser unpacks as it needs them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import permutations

from agentgate.canonical import Json, as_text
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.gate.analysis.trend import build_trend_point
from agentgate.phrase import Phrase, escape_controls, truncate
from agentgate.record import record
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trend import TrendPoint
from agentgate.records.verdict import Decision
from agentgate.report.page.case_details import details, is_conversation, outcomes
from agentgate.report.page.comparisons import compare_for_page, pair_data
from agentgate.report.page.history import flakiest_data, ranking_data, trend_data
from agentgate.report.page.payload import Pool, words

_CASES_A_BLOCK = 200
_PREVIEW = 140
_BOTH_WAYS_UP_TO = 1_000
"""Cases in a run. Beyond it, judging the older of two runs against the newer would double a long wait."""


@record
class PageExtras:
    """What a page shows besides its decision."""

    others: Sequence[Decision | Run] = ()
    """A decision brings its baseline along, and is shown as it was made."""
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the id of the run."""
    trend: Sequence[TrendPoint] = ()
    """Besides the points that the baselines carry."""
    baselines: Collection[str] = ()
    """The ids of the runs in `trend` that measured a baseline."""
    contenders: Sequence[Decision] = ()
    """Runs of carousels, to rank. They need not be among `others`."""


class Workspace:
    def __init__(self, decision: Decision, extras: PageExtras) -> None:
        self._extras = extras
        self._runs: list[Run] = []
        self._judged: dict[tuple[int, int | None], Decision] = {}
        for item in (decision, *extras.others):
            if isinstance(item, Run):
                self._include(item)
            else:
                pair = self._include(item.run), self._include(item.baseline) if item.baseline else None
                self._judged.setdefault(pair, item)
        self._catalogue: Pool[CaseKey] = Pool()
        self._columns = [[self._catalogue(case.key) for case in run.cases] for run in self._runs]

    def blocks(self, name: str) -> Iterator[tuple[str, Json]]:
        yield "main", self._main(name)
        for number, run in enumerate(self._runs):
            yield f"run-{number}", _listing(run, self._columns[number])
        for pair in self._pairs():
            yield f"pair-{pair[0]}-{_or_none(pair[1])}", self._pair(*pair)
        keys, records = self._catalogue.values(), [{c.key: c for c in run.cases} for run in self._runs]
        for number, start in enumerate(range(0, len(keys), _CASES_A_BLOCK)):
            some = keys[start : start + _CASES_A_BLOCK]
            yield f"cases-{number}", details([[of_run.get(key) for of_run in records] for key in some])

    def _include(self, run: Run) -> int:
        """A baseline shares its id with the run that measured it, and a resumed run with its first part."""
        for number, other in enumerate(self._runs):
            if other is run or (other.id == run.id and _content(other) == _content(run)):
                return number
        self._runs.append(run)
        return len(self._runs) - 1

    def _pairs(self) -> list[tuple[int, int | None]]:
        """Any two runs meet at least once: as they were judged, or else the newer against the older."""
        runs = self._runs
        both_ways = all(len(run.cases) <= _BOTH_WAYS_UP_TO for run in runs)
        ages = [(run.started, -number) for number, run in enumerate(runs)]
        unjudged = (
            (run, base)
            for run, base in permutations(range(len(runs)), 2)
            if both_ways or (ages[run] > ages[base] and (base, run) not in self._judged)
        )
        return list(dict.fromkeys([*self._judged, *unjudged]))

    def _pair(self, run: int, base: int | None) -> Json:
        decision, remark = self._judged.get((run, base)), Phrase()
        if decision is None and base is not None:
            decision, remark = compare_for_page(self._runs[run], self._runs[base])
        if decision is None:
            return {"remark": words(remark)}
        return pair_data(decision, remark, self._catalogue, self._runs[run])

    def _main(self, name: str) -> Json:
        carousels: defaultdict[str, dict[str, Decision]] = defaultdict(dict)
        for decision in self._extras.contenders:
            carousels[decision.run.carousel][_model_of(decision.run)] = decision
        rankings = [ranking_data(models) for models in carousels.values() if len(models) > 1]
        return {
            "name": escape_controls(name),
            # A carousel asks which model is best, and not whether one of them passes.
            "firstView": "models" if rankings and self._runs[0].carousel else "overview",
            "runs": [self._about(number, run) for number, run in enumerate(self._runs)],
            "cases": [
                [escape_controls(suite), escape_controls(id)] for suite, id in self._catalogue.values()
            ],
            "casesPerBlock": _CASES_A_BLOCK,
            "flakiest": flakiest_data(self._runs, self._catalogue),
            "trend": self._trend(),
            "rankings": rankings,
        }

    def _about(self, number: int, run: Run) -> Json:
        pair = next((pair for pair in self._judged if pair[0] == number), None)
        decision = self._judged[pair] if pair else None
        measures = "Measurement" if decision and decision.is_baseline else "Run"
        return {
            "id": escape_controls(run.id),
            "started": escape_controls(run.started),
            "commit": escape_controls(run.source.commit),
            "branch": escape_controls(run.source.branch),
            "model": escape_controls(_model_of(run)),
            "role": "Baseline" if is_baseline_run(run) else measures,
            "kind": run.kind,
            "cases": len(run.cases),
            "tags": [escape_controls(tag) for tag in self._extras.tags.get(run.id, ())],
            "verdict": decision and decision.verdict,
            "judgedAgainst": pair and _or_none(pair[1]),
        }

    def _trend(self) -> Json:
        """Of runs like the first: another model, or a replay, is another agent."""
        first = self._runs[0]
        alike = [run for run in self._runs if (run.kind, run.flags) == (first.kind, first.flags)]
        carried = [point for run in alike for point in run.trend]
        points = [*carried, *self._extras.trend]
        measured = {d.run.id: d.baseline is None for d in self._judged.values() if d.is_baseline}
        measured |= {run.id: True for run in alike if is_baseline_run(run)}
        plotted = {point.run for point in points}
        for run in alike:
            if (
                run.id not in plotted
                and not run.selection
                and all(case.completed_trials() for case in run.cases)
            ):
                points.append(build_trend_point(run, every_trial=measured.get(run.id, False)))
        return trend_data(points, {*measured, *self._extras.baselines, *(point.run for point in carried)})


def _content(run: Run) -> Hashable:
    return is_baseline_run(run), tuple((trial.outcome, trial.reply_id) for trial in run.trials())


def _listing(run: Run, numbers: list[int]) -> Json:
    """A run's part of the list of cases."""
    tags: Pool[tuple[str, ...]] = Pool()
    return {
        "case": numbers,
        "input": [_preview(case) for case in run.cases],
        "trials": [outcomes(case) for case in run.cases],
        "tags": [tags(tuple(map(escape_controls, case.tags))) for case in run.cases],
        "tagSets": tags.values(),
    }


def _preview(case: CaseRecord) -> str:
    said = " → ".join(map(as_text, case.input)) if is_conversation(case) else as_text(case.input)
    return escape_controls(truncate(said, _PREVIEW))


def _model_of(run: Run) -> str:
    return dict(zip(run.flags, run.flags[1:], strict=False)).get("--model", "")


def _or_none(number: int | None) -> str:
    return "none" if number is None else str(number)
