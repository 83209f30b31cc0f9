"""Puts the regression test's suspicions to the base commit, to tell a regression from drift or chance.

A suspicion blocks if the paired test confirms it. Where the base cannot answer, it blocks if the stored
baseline proves it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from agentgate.gate.confirmation import (
    Confirmation,
    confirm_on_base,
    is_base_available,
    list_trials,
    mostly_crashes,
    note_stored_baseline_decided,
)
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.gate.retries import can_get_samples
from agentgate.phrase import pluralize, say
from agentgate.records.trial import Trial, TrialRole
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.regression import RegressionTest
from agentgate.stats.suspicions import Suspicion, has_faded
from agentgate.stats.tally import Tally

# This many suspect cases are tried first. If the head is to blame for one, that settles the verdict.
_FIRST_SUSPECTS = 20
# Clearing more suspect cases than this, one by one, would cost more than a new baseline.
_MAX_SUSPECTS = 2500
# Once the change is blocked, a further case is named at this significance level.
_ALPHA_TO_NAME = 0.05


@dataclass(slots=True)
class Attribution:
    """What has become of the suspicions so far."""

    standing: list[Suspicion] = field(default_factory=list)
    """Those that block the change."""
    confirmed: list[Suspicion] = field(default_factory=list)
    """Those of them that the paired test confirmed."""
    dismissed: list[Suspicion] = field(default_factory=list)
    is_pending: bool = False
    base_answered: bool = True


class BaseComparison:
    """One round's comparison with the base. It reads the pairs so far, and asks `findings` for more."""

    def __init__(
        self,
        pairing: RunPairing,
        pairs: Sequence[CasePair],
        test: RegressionTest,
        observed: Sequence[Tally],
        findings: Findings,
    ) -> None:
        """The statistics identify a case by its position in `pairs`."""
        self._pairing = pairing
        self._pairs = pairs
        self._test = test
        self._observed = observed
        self._findings = findings

    def attribute(self, suspicions: Sequence[Suspicion]) -> Attribution:
        """Return which suspicions block the change, and report those that are drift."""
        answers = {suspicion: self._read(suspicion) for suspicion in suspicions}
        if any(self._blocks(suspicion, answer) for suspicion, answer in answers.items()):
            return self._name_cases(answers)
        pending = [suspicion for suspicion, answer in answers.items() if answer is Confirmation.PENDING]
        if pending:
            self._request_next(pending, finished=len(answers) - len(pending))
            return Attribution(is_pending=True)
        if self._request_from_stopped_head(answers):
            return Attribution(is_pending=True)
        dismissed = self._dismiss(answers)
        return Attribution(dismissed=dismissed, base_answered=Confirmation.NO_BASE not in answers.values())

    def _read(self, suspicion: Suspicion, alpha: float | None = None) -> Confirmation:
        """Return what the pairs so far say, without asking for more."""
        answer = self._confirm(suspicion, Findings(), alpha)
        if answer is not Confirmation.PENDING:
            return answer
        on_base, on_head = (
            {position: self._pairs[position].tally_role(role) for position in suspicion.cases}
            for role in (TrialRole.BASE, TrialRole.BESIDE)
        )
        if self._pairing.run.rules_version < 3:
            # Such a run has all the pairs that its own rules wanted, and they kept a regression in doubt.
            head_is_worse = _count_passes(on_base.values()) > _count_passes(on_head.values())
            has_pairs = any(tally.trials for tally in on_base.values())
            return Confirmation.CLEARED if has_pairs and not head_is_worse else Confirmation.NO_BASE
        # A base that fails every trial may simply not work, which the paired test's own guards look into.
        if _count_passes(on_base.values()) and has_faded(
            self._test, self._observed, suspicion, on_base, on_head
        ):
            return Confirmation.CLEARED
        return answer

    def _confirm(self, suspicion: Suspicion, findings: Findings, alpha: float | None = None) -> Confirmation:
        return confirm_on_base(
            self._pairing,
            findings,
            self._select([suspicion]),
            compare_outcomes,
            effect=suspicion.effect,
            alpha=alpha or self._test.alpha * suspicion.share,
            max_pairs=suspicion.required_pairs,
        )

    def _blocks(self, suspicion: Suspicion, answer: Confirmation) -> bool:
        return answer is Confirmation.CONFIRMED or (answer is Confirmation.NO_BASE and suspicion.is_proved)

    def _request_next(self, pending: list[Suspicion], finished: int) -> None:
        """Ask for the pairs that could settle the verdict most cheaply."""
        panels = [suspicion for suspicion in pending if suspicion.is_broad]
        cases = [suspicion for suspicion in pending if not suspicion.is_broad]
        if any(panel.is_proved for panel in panels):
            cases = []
        elif len(cases) + finished > _MAX_SUSPECTS and finished >= _FIRST_SUSPECTS:
            headline = say(
                f"{len(cases) + finished:,} cases got worse, and the first of them on the base too"
            )
            advice = say("They are too many to compare one by one. Run {} again.", "agentgate baseline")
            self._findings.reasons.append(
                Reason(Verdict.ERROR, Cause.BASE_FAILS_TOO, headline, advice=advice)
            )
            return
        for suspicion in panels + cases[: max(_FIRST_SUSPECTS, 4 * finished)]:
            self._confirm(suspicion, self._findings)

    def _request_from_stopped_head(self, answers: dict[Suspicion, Confirmation]) -> bool:
        """Keep wanting the pairs that an outage of the head prevented, so that the run does not pass."""
        run = self._pairing.run
        if not is_base_available(run) or run.rules_version < 3:
            return False
        unanswered = [suspicion for suspicion, answer in answers.items() if answer is Confirmation.NO_BASE]
        stopped = [pair for pair in self._select(unanswered) if not can_get_samples(run, pair)]
        for pair in stopped:
            self._findings.request_trials(pair, 1, TrialRole.BESIDE)
        return bool(stopped)

    def _name_cases(self, answers: dict[Suspicion, Confirmation]) -> Attribution:
        """The change is blocked. Find out what else is its fault, since someone may accept what is named."""
        blocking = [suspicion for suspicion, answer in answers.items() if self._blocks(suspicion, answer)]
        if Confirmation.CONFIRMED not in answers.values():
            if self._report_if_both_broken(self._select(blocking)):
                return Attribution(base_answered=False)
            note_stored_baseline_decided(self._pairing.run, self._findings)
        is_broad = any(suspicion.is_broad for suspicion in blocking)
        cases = [suspicion for suspicion in answers if not suspicion.is_broad]
        standing = [suspicion for suspicion in blocking if suspicion.is_broad]
        if not is_broad and not self._pairing.run.stop:
            for suspicion, answer in answers.items():
                if suspicion.is_broad and answer is Confirmation.PENDING and not suspicion.required_pairs:
                    self._confirm(suspicion, self._findings)
        for number, suspicion in enumerate(cases):
            if answers[suspicion] is Confirmation.PENDING:
                answers[suspicion] = self._read(suspicion, _ALPHA_TO_NAME)
            is_pending = answers[suspicion] is Confirmation.PENDING
            if is_pending and not is_broad and number < _FIRST_SUSPECTS and not self._pairing.run.stop:
                self._confirm(suspicion, self._findings, _ALPHA_TO_NAME)
            if self._blocks(suspicion, answers[suspicion]) or (is_pending and suspicion.is_proved):
                standing.append(suspicion)
        confirmed = [suspicion for suspicion in standing if answers[suspicion] is Confirmation.CONFIRMED]
        dismissed = self._dismiss({suspicion: answers[suspicion] for suspicion in cases})
        return Attribution(standing, confirmed, dismissed)

    def _dismiss(self, answers: dict[Suspicion, Confirmation]) -> list[Suspicion]:
        """Return the suspicions that the base cleared. Those that the baseline had proved are drift."""
        cleared = [suspicion for suspicion, answer in answers.items() if answer is Confirmation.CLEARED]
        drifted = [suspicion for suspicion in cleared if suspicion.is_proved]
        if drifted:
            cases = self._select([suspicion for suspicion in drifted if not suspicion.is_broad])
            self._findings.set_status(cases, CaseStatus.DRIFTED)
            subject = list_case_ids(cases) if cases else say("the suite as a whole")
            explanation = say(" got worse on the base commit too, so the cause lies outside this change")
            self._findings.add_note(Cause.DRIFT, say("Drift: ") + subject + explanation)
        undecided = (suspicion for suspicion, answer in answers.items() if answer is Confirmation.UNDECIDED)
        if any(suspicion.is_broad for suspicion in undecided):
            headline = say(
                "The suite fails more than usual, but is not clearly worse than on the base commit"
            )
            self._findings.add_note(Cause.DOUBT, headline)
        return cleared

    def _select(self, suspicions: Sequence[Suspicion]) -> list[CasePair]:
        positions = dict.fromkeys(position for suspicion in suspicions for position in suspicion.cases)
        return [self._pairs[position] for position in positions]

    def _report_if_both_broken(self, pairs: Sequence[CasePair]) -> bool:
        """Return whether the base is as broken as the head. That is an error, with nobody to blame."""
        base = self._pairing.run.base
        base_trials = list_trials(pairs, TrialRole.BASE)
        if base is None or base.doubt or base.problem or not base_trials:
            return False
        base_crashes = mostly_crashes(base_trials)
        head_passes = any(pair.passes_on_head for pair in self._pairing.pairs)
        if base_crashes and mostly_crashes(list_trials(pairs, TrialRole.BESIDE)):
            headline = say(f"{pluralize(len(pairs), 'case crashes', 'cases crash')} on the base commit too")
        elif not base_crashes and not head_passes and not any(trial.passed for trial in base_trials):
            headline = say("nothing passes, on the base commit either")
        else:
            return False
        example = next((trial for trial in base_trials if trial.error), base_trials[0])
        details = [list_case_ids(pairs)]
        if example.error:
            details.append(say("{}", example.error))
        advice = say("Something outside this change is broken. Run it again when that is mended.")
        self._findings.reasons.append(
            Reason(
                Verdict.ERROR,
                Cause.BASE_FAILS_TOO,
                headline,
                tuple(details),
                log=example.stderr,
                advice=advice,
            )
        )
        return True


def compare_outcomes(pair: CasePair, base: Trial, head: Trial) -> float:
    """Return 1 if only the base passed, -1 if only the head did, and otherwise 0."""
    return pair.passes_old_checks(base) - pair.passes_old_checks(head)


def _count_passes(tallies: Iterable[Tally]) -> int:
    return sum(tally.passes for tally in tallies)
