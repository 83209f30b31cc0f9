"""Second opinions from the base commit: was it this pull request, and is the baseline deep enough?

The base can only ever clear the pull request, so it is believed only after it has shown that its
checkout works: it must answer without crashing, and pass cases that the pull request passes.
"""

from collections.abc import Sequence

from agentgate.gate.findings import Findings, names
from agentgate.gate.pairing import Pair, Pairing
from agentgate.gate.rules.completeness import has_exhausted_retries
from agentgate.phrase import Phrase, parse_message, pluralize, say
from agentgate.records.trial import BASE_ROLES, Outcome, Trial, TrialRole
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.attribution import Sides, attribute
from agentgate.stats.baseline_update import DEPTH
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.tally import Tally

_CONTROL_CASES = 5
_CONTROL_TRIALS = 2


class BaseCommit:
    def __init__(self, pairing: Pairing, pairs: Sequence[Pair], findings: Findings) -> None:
        self._run = pairing.run
        self._pairs = pairs
        self._findings = findings
        self._tried = [
            pair for pair in pairs if self._run.base and any(t.role in BASE_ROLES for t in pair.now.trials)
        ]

    def deepened(self, history: Sequence[Tally]) -> Sequence[Tally]:
        """The baseline with the base commit's trials added, if those can be believed."""
        trials = [trial for pair in self._tried for trial in pair.now.completed_trials(TrialRole.DEEPEN)]
        if not trials or _mostly_crashes(trials) or not self._works():
            return history
        return [
            before.plus(pair.tally_of(TrialRole.DEEPEN))
            for pair, before in zip(self._pairs, history, strict=True)
        ]

    def deepen(self, thin: Sequence[Pair]) -> bool:
        """Ask for the trials that thin cases lack; false when there are none to be had."""
        lacking = {
            place: DEPTH - pair.history.trials - pair.tally_of(TrialRole.DEEPEN).trials
            for place, pair in enumerate(thin)
            if pair.history
        }
        return self._ask(
            thin, {place: trials for place, trials in lacking.items() if trials > 0}, TrialRole.DEEPEN
        )

    def second_opinion(
        self, test: RegressionTest, seen: Sequence[Tally], finding: RegressionResult
    ) -> tuple[bool, Sequence[int]]:
        """Whether a confirmed drop stands against the pull request, and for which cases."""
        base, stands = self._run.base, (True, finding.regressed)
        if base is None:
            return stands
        tried = {pair.index for pair in self._tried}
        sides = {
            place: Sides(pair.tally_of(TrialRole.BASE), pair.tally_of(TrialRole.BESIDE))
            for place, pair in enumerate(self._pairs)
            if pair.index in tried
        }
        opinion = attribute(test, seen, finding, sides)
        if (
            opinion.wanted
            and not base.problem
            and self._run.stop
            and self._run.stop.outcome is Outcome.INCOMPLETE
        ):
            # A cap kept the gate from asking, which leaves the run incomplete and blames nobody.
            self._findings.want_of(self._pairs, opinion.wanted, TrialRole.BESIDE)
            return False, ()
        if opinion.wanted:
            if not self._ask(self._pairs, dict(opinion.wanted), TrialRole.BASE, TrialRole.BESIDE):
                why = base.problem or (self._run.stop.reason if self._run.stop else "it did not answer")
                self._note(say("The base commit could not give a second opinion: ") + parse_message(why))
            return stands
        drifted = [self._pairs[place] for place in opinion.drifted]
        if opinion.stands and not drifted:
            return True, opinion.regressed
        if not self._is_believable(drifted or self._tried):
            return (
                stands if not self._fails_too(drifted or self._tried) else (opinion.stands, opinion.regressed)
            )
        self._report_drift(drifted)
        return opinion.stands, opinion.regressed

    def _is_believable(self, cleared: Sequence[Pair]) -> bool:
        return not _mostly_crashes(_trials(cleared, TrialRole.BASE)) and self._works()

    def _fails_too(self, cleared: Sequence[Pair]) -> bool:
        """Report a base that is as broken as the pull request: nobody can say whose fault it is."""
        on_base = _trials(cleared, TrialRole.BASE)
        crashes = _mostly_crashes(on_base)
        if crashes and _mostly_crashes(_trials(cleared, TrialRole.BESIDE)):
            headline = say(f"{pluralize(len(cleared), 'case crashes', 'cases crash')} on the base commit too")
        elif not crashes and not any(trial.passed for pair in self._pairs for trial in pair.samples):
            headline = say("nothing passes, on the base commit either")
        else:
            if not self._findings.wanted:
                self._note(say("The base commit does not work in a fresh checkout, so it cleared nothing"))
            return False
        first = next((trial for trial in on_base if trial.error), on_base[0])
        details = (names(cleared), *([say("{}", first.error)] if first.error else []))
        advice = say("Something outside this change is broken. Run it again when that is mended.")
        self._findings.reasons.append(
            Reason(Verdict.ERROR, Cause.BASE_FAILS_TOO, headline, details, log=first.stderr, advice=advice)
        )
        return True

    def _works(self) -> bool:
        """Whether the base has passed anything; if not, ask it for cases that the pull request passes."""
        if any(
            trial.passed and trial.role in BASE_ROLES for pair in self._tried for trial in pair.now.trials
        ):
            return True
        passing = [pair for pair in self._pairs if pair.history and any(t.passed for t in pair.samples)]
        controls = sorted(passing, key=lambda pair: -pair.history.rate if pair.history else 0)[
            :_CONTROL_CASES
        ]
        due = {
            place: 1
            for place, pair in enumerate(controls)
            if pair.tally_of(TrialRole.CONTROL).trials < _CONTROL_TRIALS
        }
        self._ask(controls, due, TrialRole.CONTROL)
        return False

    def _ask(self, pairs: Sequence[Pair], wanted: dict[int, int], *roles: TrialRole) -> bool:
        run = self._run
        if not wanted or run.base is None or run.base.problem or run.stop:
            return False
        if any(has_exhausted_retries(pairs[place].now, role) for place in wanted for role in roles):
            return False
        for role in roles:
            self._findings.want_of(pairs, wanted, role)
        return True

    def _report_drift(self, drifted: Sequence[Pair]) -> None:
        self._findings.mark(drifted, CaseStatus.DRIFTED)
        what = names(drifted) if drifted else say("the suite as a whole")
        self._findings.reasons.append(
            Reason(
                Verdict.PASS,
                Cause.DRIFT,
                say("Drift: ")
                + what
                + say(" got worse on the base commit too, so the cause lies outside this change"),
            )
        )

    def _note(self, headline: Phrase) -> None:
        self._findings.note(Cause.BASELINE, headline)


def _trials(pairs: Sequence[Pair], role: TrialRole) -> list[Trial]:
    return [trial for pair in pairs for trial in pair.now.completed_trials(role)]


def _mostly_crashes(trials: Sequence[Trial]) -> bool:
    """Whether crashes, and not wrong answers, are behind the failures."""
    outcomes = [trial.outcome for trial in trials]
    return outcomes.count(Outcome.CRASHED) > outcomes.count(Outcome.FAILED)
