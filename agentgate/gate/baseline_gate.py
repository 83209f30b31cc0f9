"""The gate of the default branch: measure deeply once, then keep the measurement true at each merge."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from agentgate.gate.analysis.trend import extend_trend
from agentgate.gate.baseline_history import carry_over, contracts_moved, decay_note, measures_moved, slim
from agentgate.gate.findings import Findings, names
from agentgate.gate.pairing import Pair, Pairing
from agentgate.gate.rules import completeness
from agentgate.gate.rules.contracts import assess_contracts
from agentgate.gate.rules.regressions import blame, broad_drop
from agentgate.gate.rules.score_drop import score_shifts
from agentgate.gate.summary import summarise
from agentgate.gate.waivers import Accepted
from agentgate.phrase import pluralize, say
from agentgate.records.run import CaseRecord, Run, UnacceptedDrop
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Decision, Reason, Verdict
from agentgate.stats import error_budget
from agentgate.stats.baseline_update import WINDOW, Upkeep, first_measure, recovered, upkeep
from agentgate.stats.tally import Tally

_NOT_STORED = (Cause.OUTAGE, Cause.UNFINISHED, Cause.UNOBSERVED, Cause.NOTHING_PASSED)


class BaselineGate:
    def __init__(self, run: Run, previous: Run | None, accept: Sequence[str] = ()) -> None:
        self._pairing = Pairing(run, previous if previous and previous.kind == run.kind else None)
        self._accept = accept
        self._waived = Accepted(run)
        self._carried = [pair for pair in self._pairing.pairs if pair.before]
        self._history = [
            [t.passed for t in pair.before.completed_trials()] for pair in self._carried if pair.before
        ]
        self._step = Upkeep()
        self._keep: dict[int, int] = {}
        self._stale: list[str] = []
        self._varied = False
        self.baseline: Run | None = None
        """After `decide`: what to store, unless evidence is missing or nothing passed."""

    def assess(self) -> Findings:
        pairing, findings = self._pairing, Findings()
        pairing.refresh()
        self._waived = Accepted(pairing.run)
        completeness.want_first_trials(pairing, findings)
        if not findings.wanted:
            self._step = self._flips() if pairing.run.is_deterministic else self._weigh(findings)
            self._keep = {self._carried[place].index: trials for place, trials in self._step.keep.items()}
            self._follow_scores(findings)
            self._stale = measures_moved(pairing, findings)
            if not pairing.run.is_deterministic and not findings.wanted:
                self._deepen(findings)
        assess_contracts(pairing, findings)
        return findings

    def decide(self, findings: Findings) -> Decision:
        pairing = self._pairing
        findings.reasons = [self._on_default_branch(reason) for reason in findings.reasons]
        completeness.account_for_missing(pairing, findings)
        if not findings.wanted:
            self._report_drops(findings)
            self._require_a_pass(findings)
        if not any(r.cause in _NOT_STORED and r.verdict is not Verdict.PASS for r in findings.reasons):
            self.baseline = self._next_baseline()
            self._report_decay(self.baseline, findings)
        return summarise(pairing, findings, is_baseline=True)

    def _flips(self) -> Upkeep:
        now = [pair.held(pair.samples[0]) for pair in self._carried]
        flipped = [place for place, passed in enumerate(now) if passed != self._history[place][-1]]
        return Upkeep(
            keep=dict.fromkeys(range(len(now)), 1),
            dropped=tuple(place for place in flipped if not now[place]),
            risen=tuple(place for place in flipped if now[place]),
        )

    def _weigh(self, findings: Findings) -> Upkeep:
        pairing = self._pairing
        self._varied = (bool(self._carried) and not pairing.steady) or any(
            len({trial.reply_id for trial in pair.samples}) > 1 for pair in pairing.pairs
        )
        if not self._carried:
            return Upkeep()
        if not self._varied:
            # A new reply is either new code or the first sign of chance. A second trial tells which.
            for pair in self._carried:
                if pair.before and pair.samples[0].reply_id != pair.before.completed_trials()[-1].reply_id:
                    findings.want(pair, 2 - len(pair.samples))
        fresh = [list(map(pair.held, pair.samples)) for pair in self._carried]
        groups = pairing.groups(self._carried)
        step = upkeep(self._history, fresh, rate=pairing.rate, steady=pairing.steady, groups=groups)
        findings.want_of(self._carried, step.wanted)
        return step

    def _follow_scores(self, findings: Findings) -> None:
        """Old scores would block later changes after a merged fall, and excuse them after a rise."""
        rate = self._pairing.rate * error_budget.LIMITS
        for upward in (False, True):
            for shift in score_shifts(self._pairing, rate, findings, upward=upward):
                self._keep |= {pair.index: min(len(pair.samples), WINDOW) for pair in shift.pairs}
                waived = self._waived.score_drop(shift.suite)
                if not (upward or waived or self._step.dropped or all(map(self._accepted, shift.pairs))):
                    findings.reasons.append(shift.reason())

    def _deepen(self, findings: Findings) -> None:
        """Bring whatever is new, or has lost its history, to the depth of a first measurement."""
        for pair in self._carried:
            if contracts_moved(self._pairing, pair, findings):
                self._keep[pair.index] = min(len(pair.samples), WINDOW)
        held = [tally_trials(self._window(pair).completed_trials()) for pair in self._pairing.pairs]
        findings.want_of(self._pairing.pairs, first_measure(held, varied=self._varied))

    def _window(self, pair: Pair, stale: Sequence[str] = ()) -> CaseRecord:
        # The history of a case that has gained a check says nothing about that check.
        past = pair.before.trials if pair.before and not pair.added else []
        return carry_over(pair.now, past, self._keep.get(pair.index, WINDOW), stale)

    def _accepted(self, pair: Pair) -> bool:
        if self._waived.drop(pair.now):
            return True
        return any(pair.now.id == pattern or fnmatchcase(pair.now.id, pattern) for pattern in self._accept)

    def _dropped(self) -> list[Pair]:
        dropped = (self._carried[place] for place in self._step.dropped)
        return [pair for pair in dropped if not pair.now.known_failure and not self._accepted(pair)]

    def _on_default_branch(self, reason: Reason) -> Reason:
        """Nothing waits for approval here, and a first measurement has no change to blame."""
        first = reason.cause is Cause.HARD_CONTRACT and self._pairing.baseline is None
        return replace(reason, verdict=Verdict.PASS) if first or reason.verdict is Verdict.REVIEW else reason

    def _report_drops(self, findings: Findings) -> None:
        findings.mark(
            (self._carried[place] for place in self._step.risen), CaseStatus.PASSING, CaseChange.FIXED
        )
        if not (dropped := self._dropped()):
            return
        if self._step.broad:
            findings.reasons.append(broad_drop(self._carried, dropped, []))
        else:
            blame(dropped, findings)
        advice = say(
            "Later changes are not blocked for this. Mend it, or take it as the new normal with {}.",
            "--accept",
        )
        findings.reasons[-1] = replace(findings.reasons[-1], advice=advice)

    def _require_a_pass(self, findings: Findings) -> None:
        pairs = self._pairing.pairs
        if not any(trial.passed for pair in pairs for trial in self._window(pair).trials):
            graded = any(trial.reply_id for pair in pairs for trial in pair.samples)
            findings.reasons.append(
                Reason(
                    Verdict.FAIL if graded else Verdict.ERROR,
                    Cause.NOTHING_PASSED,
                    say("nothing passed, so no baseline is stored"),
                    cases=tuple(pair.index for pair in pairs),
                )
            )

    def _next_baseline(self) -> Run:
        pairing = self._pairing
        dropped = {pair.index for pair in self._dropped()}
        risen = {self._carried[place].index for place in self._step.risen}
        cases = []
        for pair in pairing.pairs:
            past, case = pair.before, self._window(pair, self._stale)
            now = tally_trials(case.completed_trials())
            if past is None or self._accepted(pair):
                case.reference = now
            else:
                case.reference = now if pair.index in risen or past.reference is None else past.reference
                case.broken = self._breakage(past, now, dropped=pair.index in dropped)
            slim(case)
            cases.append(case)
        mixed = any(
            0 < (seen := tally_trials(case.completed_trials())).passes < seen.trials for case in cases
        )
        steady = not (self._varied or mixed or pairing.run.is_deterministic)
        return replace(
            pairing.run, cases=cases, steady=steady, trend=extend_trend(pairing.baseline, pairing.run)
        )

    def _breakage(self, past: CaseRecord, now: Tally, *, dropped: bool) -> UnacceptedDrop | None:
        if past.broken:
            return None if recovered(now, past.broken.before) else past.broken
        return (
            UnacceptedDrop(self._pairing.run.source.commit, tally_trials(past.completed_trials()))
            if dropped
            else None
        )

    def _report_decay(self, baseline: Run, findings: Findings) -> None:
        if note := decay_note(baseline):
            findings.reasons.append(note)
        still = [
            pair
            for pair in self._carried
            if pair.before and pair.before.broken and baseline.cases[pair.index].broken
        ]
        if still:
            headline = say(f"{pluralize(len(still), 'case is', 'cases are')} still broken: ") + names(still)
            findings.reasons.append(Reason(Verdict.PASS, Cause.BASELINE, headline))
