"""Collects the runs that a page shows, and splits their data into blocks that a browser unpacks on demand."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import pairwise, permutations

from agentgate import limits
from agentgate.canonical import Json, as_text
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.gate.analysis.trend import build_trend_point
from agentgate.phrase import Phrase, escape_controls, truncate
from agentgate.record import record
from agentgate.records.blob import Blob
from agentgate.records.blob_order import find_failing_cases, rank_replies
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trend import TrendPoint
from agentgate.records.verdict import Decision
from agentgate.report.page.case_details import encode_case_details, encode_outcomes, is_conversation
from agentgate.report.page.comparisons import compare_for_page, encode_comparison
from agentgate.report.page.history import encode_flakiest_cases, encode_ranking, encode_trend
from agentgate.report.page.payload import ValueTable, encode_phrase

_MAX_CASES_PER_BLOCK = 200
_REPLY_BYTES_PER_BLOCK = 4 * limits.MB
_MAX_PREVIEW_CHARACTERS = 140
# Every run is compared with every other only while that takes about half a second, counted in cases.
_MAX_CASES_FOR_ALL_PAIRS = 10_000
# With more cases than this, also comparing the older of two runs with the newer would double a long wait.
_MAX_CASES_FOR_BOTH_DIRECTIONS = 1_000

_RunPair = tuple[int, int | None]
"""The index of a run, and that of the run with which it is compared, if there is one."""


@record
class PageExtras:
    """What a page shows in addition to its main decision."""

    others: Sequence[Decision | Run] = ()
    """More runs. A decision brings its baseline along, and is shown as it was made."""
    tags: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each run's tags, by the run's id."""
    trend: Sequence[TrendPoint] = ()
    """Points for the trend, in addition to those that the baselines carry."""
    baselines: Collection[str] = ()
    """The ids of the runs in `trend` that measured a baseline."""
    contenders: Sequence[Decision] = ()
    """Runs of `agentgate carousel`, whose models are ranked. They need not be among `others`."""


class PageData:
    """The data of one page. Runs and cases are referred to by their indexes, and the main run is first."""

    def __init__(self, decision: Decision, extras: PageExtras, max_reply_bytes: int) -> None:
        self._extras = extras
        self._runs: list[Run] = []
        self._decisions: dict[_RunPair, Decision] = {}
        for item in (decision, *extras.others):
            if isinstance(item, Run):
                self._add_run(item)
            else:
                run_index = self._add_run(item.run)
                baseline_index = self._add_run(item.baseline) if item.baseline else None
                self._decisions.setdefault((run_index, baseline_index), item)
        self._case_keys: ValueTable[CaseKey] = ValueTable()
        self._case_indexes = [[self._case_keys.intern(case.key) for case in run.cases] for run in self._runs]
        failing = find_failing_cases(decision.run)
        self._shown_replies = {
            blob for run in self._runs for blob in _select_replies(run, failing, max_reply_bytes)
        }
        blocks = math.ceil(sum(blob.size for blob in self._shown_replies) / _REPLY_BYTES_PER_BLOCK)
        self._cases_per_block = _MAX_CASES_PER_BLOCK
        if blocks > 1:
            self._cases_per_block = min(
                math.ceil(len(self._case_keys.values()) / blocks), _MAX_CASES_PER_BLOCK
            )

    def build_blocks(self, name: str) -> Iterator[tuple[str, Json]]:
        """Yield each block's id and data. `name` is that of the project or the matrix job."""
        yield "main", self._encode_main(name)
        for index, run in enumerate(self._runs):
            yield f"run-{index}", _encode_case_list(run, self._case_indexes[index])
        for index, other in self._list_pairs():
            yield f"pair-{index}-{_format_index(other)}", self._encode_pair(index, other)
        keys = self._case_keys.values()
        cases_by_run = [{case.key: case for case in run.cases} for run in self._runs]
        for number, start in enumerate(range(0, len(keys), self._cases_per_block)):
            batch = [
                [cases.get(key) for cases in cases_by_run]
                for key in keys[start : start + self._cases_per_block]
            ]
            yield f"cases-{number}", encode_case_details(batch, self._shown_replies)

    def _add_run(self, run: Run) -> int:
        """Return the run's index, adding it if it is new.

        Ids are not enough to tell: a baseline shares its id with the run that measured it, and a resumed run
        with its first part.
        """
        for index, other in enumerate(self._runs):
            if other is run or (other.id == run.id and _summarize_content(other) == _summarize_content(run)):
                return index
        self._runs.append(run)
        return len(self._runs) - 1

    def _list_pairs(self) -> list[_RunPair]:
        """Return the pairs that the gate judged, and then others: all of them if that is quick.

        Otherwise each run is compared with the main one and with the run before it, so that the work grows
        only in proportion to the runs.
        """
        indexes = range(len(self._runs))
        cases = max(len(run.cases) for run in self._runs)
        pairs = list(permutations(indexes, 2))
        by_age = sorted(indexes, key=lambda index: (self._runs[index].started, -index))
        if len(pairs) * cases > _MAX_CASES_FOR_ALL_PAIRS:
            pairs = [
                pair for pair in pairs if 0 in pair or abs(by_age.index(pair[0]) - by_age.index(pair[1])) == 1
            ]
        if cases > _MAX_CASES_FOR_BOTH_DIRECTIONS:
            pairs = [
                (index, other)
                for index, other in pairs
                if by_age.index(index) > by_age.index(other) and (other, index) not in self._decisions
            ]
        return list(dict.fromkeys([*self._decisions, *pairs]))

    def _encode_pair(self, index: int, other: int | None) -> Json:
        decision = self._decisions.get((index, other))
        caveat = Phrase()
        if decision is None and other is not None:
            decision, caveat = compare_for_page(self._runs[index], self._runs[other])
        if decision is None:
            return {"remark": encode_phrase(caveat)}
        return encode_comparison(decision, caveat, self._case_keys, self._runs[index])

    def _encode_main(self, name: str) -> Json:
        carousels: defaultdict[str, dict[str, Decision]] = defaultdict(dict)
        for decision in self._extras.contenders:
            carousels[decision.run.carousel][_find_model_flag(decision.run)] = decision
        rankings = [encode_ranking(by_model) for by_model in carousels.values() if len(by_model) > 1]
        return {
            "name": escape_controls(name),
            # A carousel asks which model is best, and not whether one of them passes.
            "firstView": "models" if rankings and self._runs[0].carousel else "overview",
            "runs": [self._encode_run_header(index, run) for index, run in enumerate(self._runs)],
            "cases": [[escape_controls(part) for part in key] for key in self._case_keys.values()],
            "casesPerBlock": self._cases_per_block,
            "flakiest": encode_flakiest_cases(self._runs, self._case_keys),
            "trend": self._encode_trend(),
            "rankings": rankings,
        }

    def _encode_run_header(self, index: int, run: Run) -> Json:
        pair = next((pair for pair in self._decisions if pair[0] == index), None)
        decision = pair and self._decisions[pair]
        if is_baseline_run(run):
            role = "Baseline"
        elif decision and decision.is_baseline:
            role = "Measurement"
        else:
            role = "Run"
        return {
            "id": escape_controls(run.id),
            "started": escape_controls(run.started),
            "commit": escape_controls(run.source.commit),
            "branch": escape_controls(run.source.branch),
            "model": escape_controls(_find_model_flag(run)),
            "role": role,
            "kind": run.kind,
            "cases": len(run.cases),
            "tags": [escape_controls(tag) for tag in self._extras.tags.get(run.id, ())],
            "verdict": decision and decision.verdict,
            "judgedAgainst": pair and _format_index(pair[1]),
        }

    def _encode_trend(self) -> Json:
        """Plot only runs like the main one, since another model, or a replay, is in effect another agent."""
        main = self._runs[0]
        comparable = [run for run in self._runs if (run.kind, run.flags) == (main.kind, main.flags)]
        carried_points = [point for run in comparable for point in run.trend]
        points = [*carried_points, *self._extras.trend]
        # For each run that measured a baseline, whether all of its trials count towards its point.
        counts_every_trial = {
            decision.run.id: decision.baseline is None
            for decision in self._decisions.values()
            if decision.is_baseline
        }
        counts_every_trial |= {run.id: True for run in comparable if is_baseline_run(run)}
        plotted_ids = {point.run for point in points}
        for run in comparable:
            if run.id in plotted_ids or run.selection:
                continue
            if all(case.completed_trials() for case in run.cases):
                points.append(build_trend_point(run, every_trial=counts_every_trial.get(run.id, False)))
        baseline_ids = {
            *counts_every_trial,
            *self._extras.baselines,
            *(point.run for point in carried_points),
        }
        return encode_trend(points, baseline_ids)


def _select_replies(run: Run, failing: set[CaseKey], max_bytes: int) -> Iterator[Blob]:
    """Yield the long replies of a run that fit, first those of its failing cases and of `failing`."""
    quoted, others = rank_replies(run, failing | find_failing_cases(run))
    for blob in dict.fromkeys([*quoted, *others]):
        max_bytes -= blob.size
        if max_bytes < 0:
            return
        yield blob


def _summarize_content(run: Run) -> Hashable:
    return is_baseline_run(run), tuple((trial.outcome, trial.reply_id) for trial in run.trials())


def _encode_case_list(run: Run, case_indexes: list[int]) -> Json:
    """Return what the list of cases shows for one run, as parallel lists."""
    tag_sets: ValueTable[tuple[str, ...]] = ValueTable()
    return {
        "case": case_indexes,
        "input": [_preview_input(case) for case in run.cases],
        "trials": [encode_outcomes(case) for case in run.cases],
        "tags": [tag_sets.intern(tuple(map(escape_controls, case.tags))) for case in run.cases],
        "tagSets": tag_sets.values(),
    }


def _preview_input(case: CaseRecord) -> str:
    text = " → ".join(map(as_text, case.input)) if is_conversation(case) else as_text(case.input)
    return escape_controls(truncate(text, _MAX_PREVIEW_CHARACTERS))


def _find_model_flag(run: Run) -> str:
    """Return the value of the run's `--model` flag, or "" if it had none."""
    return dict(pairwise(run.flags)).get("--model", "")


def _format_index(index: int | None) -> str:
    return "none" if index is None else str(index)
