"""The gate for the default branch: it measures a first baseline, then keeps it accurate at each merge.

A first baseline runs every case several times. After that, a merge runs each case once and tests the result
against the case's history. Trials that agree with the history are added to it. A case that got worse or
better is measured again, and a drop that nobody accepted fails that one merge.
"""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from agentgate.gate.analysis.trend import extend_trend
from agentgate.gate.baseline_history import (
    compact_trials,
    describe_decay,
    find_stale_usage_fields,
    has_stale_violations,
    merge_history,
    read_first_trials,
)
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids, list_indices
from agentgate.gate.reuse.reasons import report_replays, summarize_reuse
from agentgate.gate.reuse.renewal import request_trials_for_tapes, store_tapes
from agentgate.gate.reuse.review import ReplayReview
from agentgate.gate.rules.completeness import report_missing_trials, request_planned_trials
from agentgate.gate.rules.contracts import assess_contracts, describe_standing_violations
from agentgate.gate.rules.regressions import describe_broad_drop, report_regressed
from agentgate.gate.rules.score_drop import find_score_shifts
from agentgate.gate.summary import build_decision
from agentgate.gate.waivers import AcceptedDrops
from agentgate.logs import get_logger
from agentgate.phrase import pluralize, say
from agentgate.records.run import CaseRecord, Run, UnacceptedDrop
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Decision, Reason, Verdict
from agentgate.stats.baseline_update import (
    WINDOW_TRIALS,
    BaselineUpdate,
    has_recovered,
    plan_baseline_update,
    plan_first_baseline,
)
from agentgate.stats.decay import extend_series
from agentgate.stats.tally import Tally

logger = get_logger(__name__)

# A run that does not pass for one of these causes is unfit to be stored as the baseline.
_UNSTORABLE_CAUSES = (Cause.OUTAGE, Cause.UNFINISHED, Cause.UNOBSERVED, Cause.NOTHING_PASSED)


class BaselineGate:
    """Measures a baseline, or updates the `previous` one. `accept` lists case ids or globs that may drop.

    If `run` holds only the cases of one shard, `total_cases` is their number in all the shards.
    """

    def __init__(
        self, run: Run, previous: Run | None, accept: Sequence[str] = (), *, total_cases: int | None = None
    ) -> None:
        if previous and previous.kind != run.kind:
            previous = None
        self._pairing = RunPairing(run, previous)
        self._accept_patterns = accept
        self._total_cases = total_cases
        self._accepted_drops = AcceptedDrops(run)
        self._replays = ReplayReview(self._pairing, is_merge=True)
        self._replays.mark_reused()
        # The cases that have a history and run live. The indices in `_update` are positions in this list.
        self._known = [pair for pair in self._pairing.pairs if pair.baseline and not pair.is_reused]
        self._history = [
            [trial.passed for trial in pair.baseline.completed_trials()]
            for pair in self._known
            if pair.baseline
        ]
        self._update = BaselineUpdate()
        # How many of its newest trials a case keeps, by its index in the run, where not the whole window.
        self._trials_to_keep: dict[int, int] = {}
        self._stale_usage_fields: list[str] = []
        self._replies_varied = False
        self.baseline: Run | None = None
        """The baseline to store, set by `decide`. It stays None if trials are missing or nothing passed."""

    def assess(self) -> Findings:
        """Return what the run's trials show so far, and which further trials are wanted."""
        pairing = self._pairing
        pairing.refresh()
        self._accepted_drops = AcceptedDrops(pairing.run)
        findings = Findings()
        request_planned_trials(pairing, findings)
        has_planned_trials = not findings.wanted
        report_replays(self._replays, findings)
        assess_contracts(pairing, findings)
        # The default branch has no base commit, so a note that none was run would only confuse.
        findings.reasons = [reason for reason in findings.reasons if reason.cause is not Cause.BASELINE]
        if has_planned_trials:
            if pairing.run.is_deterministic:
                self._update = self._compare_directly()
            else:
                self._update = self._test_against_history(findings)
            self._trials_to_keep = {
                self._known[position].index: trials for position, trials in self._update.keep.items()
            }
            self._track_score_shifts(findings)
            self._stale_usage_fields = find_stale_usage_fields(pairing, findings)
            if not pairing.run.is_deterministic and not findings.wanted:
                self._fill_histories(findings)
            if not findings.wanted:
                request_trials_for_tapes(self._replays, findings)
        logger.debug("The baseline wants %d more trials", sum(findings.wanted.values()))
        return findings

    def decide(self, findings: Findings) -> Decision:
        """Decide, once no more trials will come, and set `baseline` if the run is fit to be stored."""
        findings.reasons = [self._relax_for_default_branch(reason) for reason in findings.reasons]
        report_missing_trials(self._pairing, findings)
        if not findings.wanted:
            self._report_changes(findings)
            self._require_a_pass(findings)
        is_unfit = any(
            reason.cause in _UNSTORABLE_CAUSES and reason.verdict is not Verdict.PASS
            for reason in findings.reasons
        )
        if not is_unfit:
            self.baseline = self._build_baseline()
            self._note_lasting_problems(self.baseline, findings)
        return build_decision(self._pairing, findings, is_baseline=True, reuse=summarize_reuse(self._replays))

    def _compare_directly(self) -> BaselineUpdate:
        """Update from replies that cannot vary, where any changed outcome is real and one trial is enough."""
        passed = [pair.passes_old_checks(pair.samples[0]) for pair in self._known]
        flipped = [position for position, now in enumerate(passed) if now != self._history[position][-1]]
        return BaselineUpdate(
            keep=dict.fromkeys(range(len(passed)), 1),
            dropped=tuple(position for position in flipped if not passed[position]),
            fixed=tuple(position for position in flipped if passed[position]),
        )

    def _test_against_history(self, findings: Findings) -> BaselineUpdate:
        pairing = self._pairing
        has_history = any(pair.baseline for pair in pairing.pairs)
        varied_before = has_history and not pairing.baseline_is_deterministic
        self._replies_varied = varied_before or any(
            len({trial.reply_id for trial in pair.samples}) > 1 for pair in pairing.pairs
        )
        if not self._known:
            return BaselineUpdate()
        if not self._replies_varied:
            # A new reply comes either from new code or from randomness. A second trial tells which.
            for pair in self._known:
                if (
                    pair.baseline
                    and pair.samples[0].reply_id != pair.baseline.completed_trials()[-1].reply_id
                ):
                    findings.request_trials(pair, 2 - len(pair.samples))
        update = plan_baseline_update(
            self._history,
            [list(map(pair.passes_old_checks, pair.samples)) for pair in self._known],
            false_block_rate=pairing.false_block_rate,
            deterministic=pairing.baseline_is_deterministic,
            suites=pairing.list_suite_numbers(self._known),
        )
        findings.request_many(self._known, update.wanted)
        return update

    def _track_score_shifts(self, findings: Findings) -> None:
        """Discard the history of a suite whose graded score moved, and report a fall that nobody accepted.

        The old scores would otherwise block later changes after a fall, and excuse them after a rise.
        """
        for upward in (False, True):
            for shift in find_score_shifts(self._pairing, findings, upward=upward):
                for pair in shift.pairs:
                    self._discard_history(pair)
                if upward or self._update.dropped or self._accepted_drops.covers_score(shift.suite):
                    continue
                if not all(map(self._is_accepted, shift.pairs)):
                    findings.reasons.append(shift.describe_fall())

    def _fill_histories(self, findings: Findings) -> None:
        """Ask for a first baseline's number of trials for each case that is new or has lost its history."""
        blamed = {
            (found.contract, found.case) for found in findings.violations if found.verdict is not Verdict.PASS
        }
        for pair in self._known:
            if has_stale_violations(self._pairing, pair, blamed, findings):
                self._discard_history(pair)
        pairs = self._pairing.pairs
        tallies = [tally_trials(self._merge_trials(pair).completed_trials()) for pair in pairs]
        graded_suites = {suite.name for suite in self._pairing.run.policy.suites if suite.graded}
        wanted = plan_first_baseline(
            tallies,
            replies_varied=self._replies_varied,
            graded=[position for position, pair in enumerate(pairs) if pair.current.suite in graded_suites],
            total_cases=self._total_cases,
        )
        findings.request_many(pairs, wanted)

    def _discard_history(self, pair: CasePair) -> None:
        self._trials_to_keep[pair.index] = min(len(pair.samples), WINDOW_TRIALS)

    def _merge_trials(self, pair: CasePair, stale_usage_fields: Sequence[str] = ()) -> CaseRecord:
        """Return the case with the old and new trials that the next baseline keeps."""
        # The history of a case that has gained a check says nothing about that check.
        history = pair.baseline.trials if pair.baseline and not pair.added_checks else []
        keep = self._trials_to_keep.get(pair.index, WINDOW_TRIALS)
        return merge_history(pair.current, history, keep, stale_usage_fields)

    def _is_accepted(self, pair: CasePair) -> bool:
        if self._accepted_drops.covers_case(pair.current):
            return True
        case_id = pair.current.id
        return any(case_id == pattern or fnmatchcase(case_id, pattern) for pattern in self._accept_patterns)

    def _list_unaccepted_drops(self) -> list[CasePair]:
        dropped = (self._known[position] for position in self._update.dropped)
        return [pair for pair in dropped if not pair.current.known_failure and not self._is_accepted(pair)]

    def _list_fixed(self) -> list[CasePair]:
        return [self._known[position] for position in self._update.fixed]

    def _relax_for_default_branch(self, reason: Reason) -> Reason:
        """Turn into a note a review, which nobody awaits here, or a violation in a first baseline."""
        is_first_violation = reason.cause is Cause.HARD_CONTRACT and self._pairing.baseline is None
        if is_first_violation or reason.verdict is Verdict.REVIEW:
            return replace(reason, verdict=Verdict.PASS)
        return reason

    def _report_changes(self, findings: Findings) -> None:
        """Mark the fixed cases, and fail on the drops that nobody accepted."""
        findings.set_status(self._list_fixed(), CaseStatus.PASSING, CaseChange.FIXED)
        dropped = self._list_unaccepted_drops()
        if not dropped:
            return
        if self._update.broad:
            findings.reasons.append(describe_broad_drop(self._known, dropped, []))
        else:
            report_regressed(dropped, findings)
        advice = say(
            "Later changes are not blocked for this. Mend it, or take it as the new normal with {}.",
            "--accept",
        )
        findings.reasons[-1] = replace(findings.reasons[-1], advice=advice)

    def _require_a_pass(self, findings: Findings) -> None:
        pairs = self._pairing.pairs
        if any(trial.passed for pair in pairs for trial in self._merge_trials(pair).trials):
            return
        ever_replied = any(trial.reply_id for pair in pairs for trial in pair.samples)
        verdict = Verdict.FAIL if ever_replied else Verdict.ERROR
        headline = say("nothing passed, so no baseline is stored")
        findings.reasons.append(Reason(verdict, Cause.NOTHING_PASSED, headline, cases=list_indices(pairs)))

    def _build_baseline(self) -> Run:
        pairing = self._pairing
        dropped = set(list_indices(self._list_unaccepted_drops()))
        fixed = set(list_indices(self._list_fixed()))
        has_mixed_outcomes = False
        cases = []
        for pair in pairing.pairs:
            case = self._merge_trials(pair, self._stale_usage_fields)
            tally = tally_trials(case.completed_trials())
            if tally.passes and tally.failures:
                has_mixed_outcomes = True
            case.reference = tally
            if pair.baseline is not None and not self._is_accepted(pair):
                if pair.index not in fixed and pair.baseline.reference is not None:
                    case.reference = pair.baseline.reference
                case.broken = self._track_drop(pair.baseline, tally, dropped=pair.index in dropped)
            case.ran_after = ()
            store_tapes(self._replays, pair, case)
            compact_trials(case)
            cases.append(case)
        self._record_first_trials(cases, fixed)
        never_varied = not (self._replies_varied or has_mixed_outcomes or pairing.run.is_deterministic)
        if pairing.baseline and any(pair.is_reused for pair in pairing.pairs):
            # Figures of only the live cases could not be compared with those of the whole suite.
            trend = pairing.baseline.trend
        else:
            trend = extend_trend(pairing.baseline, pairing.run)
        return replace(pairing.run, cases=cases, steady=never_varied, trend=trend)

    def _record_first_trials(self, cases: Sequence[CaseRecord], fixed: set[int]) -> None:
        """Add this merge to the record in which slow decay is looked for.

        A case starts afresh when it is edited, fixed or accepted. While it is listed as broken it adds
        nothing, or those failures would look like decay after it has recovered.
        """
        previous = self._pairing.baseline
        series = []
        outcomes = []
        for pair, case in zip(self._pairing.pairs, cases, strict=True):
            starts_afresh = pair.added_checks or pair.index in fixed or self._is_accepted(pair)
            if previous and pair.baseline and not starts_afresh:
                series.append(read_first_trials(previous, pair.baseline))
            else:
                series.append("")
            outcomes.append(pair.samples[0].passed if pair.samples and not case.broken else None)
        for case, extended in zip(cases, extend_series(series, outcomes), strict=True):
            case.first_trials = extended

    def _track_drop(self, previous: CaseRecord, now: Tally, *, dropped: bool) -> UnacceptedDrop | None:
        """Return the case's unaccepted drop: an earlier one until it recovers, or else this merge's."""
        if previous.broken:
            if has_recovered(now, previous.broken.before):
                return None
            return previous.broken
        if dropped:
            return UnacceptedDrop(self._pairing.run.source.commit, tally_trials(previous.completed_trials()))
        return None

    def _note_lasting_problems(self, baseline: Run, findings: Findings) -> None:
        """Add notes on broken hard contracts, on slow decay, and on the cases that an earlier merge broke."""
        findings.reasons += describe_standing_violations(baseline)
        if decay := describe_decay(baseline):
            findings.reasons.append(decay)
        still_broken = [
            pair
            for pair in self._pairing.pairs
            if pair.baseline and pair.baseline.broken and baseline.cases[pair.index].broken
        ]
        if still_broken:
            headline = say(f"{pluralize(len(still_broken), 'case is', 'cases are')} still broken: ")
            findings.add_note(Cause.BASELINE, headline + list_case_ids(still_broken))
