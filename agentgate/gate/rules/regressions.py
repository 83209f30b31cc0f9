"""The rule for cases that have a baseline: did they get worse?"""

from collections.abc import Iterable, Sequence

from agentgate.gate.findings import Findings, names, positions
from agentgate.gate.pairing import Pair, Pairing
from agentgate.gate.rules.base_commit import BaseCommit
from agentgate.phrase import pluralize, say
from agentgate.records.trial import Outcome, TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict
from agentgate.stats.regression import RegressionResult, RegressionTest
from agentgate.stats.sensitivity import sensitivity
from agentgate.stats.tally import Tally

_MOST_EXAMPLES = 30


class Regressions:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._pairs = [pair for pair in pairing.pairs if pair.history and not pair.now.known_failure]
        self._history = [pair.history for pair in self._pairs if pair.history]
        self._test: RegressionTest | None = None

    def assess(self, findings: Findings) -> None:
        if not self._pairs:
            return
        seen = [pair.tally(pair.samples) for pair in self._pairs]
        if self._pairing.run.is_deterministic:
            flips = zip(self._pairs, self._history, seen, strict=True)
            blame([pair for pair, before, now in flips if before.passes and now.failures], findings)
            return
        base = BaseCommit(self._pairing, self._pairs, findings)
        test = self._test_against(base.deepened(self._history))
        finding = test.weigh(seen)
        if self._pairing.run.fixed_runs:
            self._at_fixed_depth(finding, seen, findings)
        else:
            findings.want_of(self._pairs, finding.wanted)
            findings.sensitivity = None if finding.wanted else sensitivity(test)
        settled = not finding.wanted or bool(self._pairing.run.fixed_runs)
        if finding.thin and not (settled and base.deepen(self._of(finding.thin))):
            self._thin(self._of(place for place in finding.thin if not seen[place].passes), findings)
        # A case that still passes at times has not flipped, and may always have been that way.
        unsure = [place for place in finding.thin if seen[place].passes]
        self._doubt(self._of([*finding.doubtful, *unsure]), findings)
        if finding.worse:
            stands, regressed = (
                base.second_opinion(test, seen, finding) if settled else (True, finding.regressed)
            )
            if stands:
                self._block(finding, self._of(regressed), findings)

    def _test_against(self, history: Sequence[Tally]) -> RegressionTest:
        if self._test is None or self._test.baseline != tuple(history):
            pairing = self._pairing
            self._test = RegressionTest(
                history, rate=pairing.rate, steady=pairing.steady, groups=pairing.groups(self._pairs)
            )
        return self._test

    def _of(self, places: Iterable[int]) -> list[Pair]:
        return [self._pairs[place] for place in places]

    def _block(self, finding: RegressionResult, regressed: list[Pair], findings: Findings) -> None:
        blame(regressed, findings)
        suites = [name for group, name in enumerate(self._pairing.suites) if group in finding.groups]
        named = set(positions(regressed))
        rest = [p for p in self._pairs if p.index not in named and (not suites or p.now.suite in suites)]
        fallen = [pair for pair in rest if _shortfall(pair) > 0]
        if not regressed or (finding.broad and len(fallen) > len(regressed)):
            findings.reasons.append(
                broad_drop(rest, fallen, suites if len(suites) < len(self._pairing.suites) else [])
            )

    def _at_fixed_depth(self, finding: RegressionResult, seen: Sequence[Tally], findings: Findings) -> None:
        """`--runs` is the trial limit. Doubt passes there, unless a reliable case never passed."""
        if finding.worse:
            return
        open_cases = [place for place in finding.wanted if seen[place].failures]
        flipped = {
            place for place in open_cases if not seen[place].passes and self._history[place].rate >= 0.8
        }
        findings.want_of(self._pairs, {place: finding.wanted[place] for place in flipped})
        self._doubt(self._of(place for place in open_cases if place not in flipped), findings)

    def _thin(self, pairs: list[Pair], findings: Findings) -> None:
        if not pairs:
            return
        findings.mark(pairs, CaseStatus.BLOCKING)
        findings.reasons.append(
            Reason(
                Verdict.REVIEW,
                Cause.THIN_BASELINE,
                say(f"{pluralize(len(pairs), 'case')} stopped passing, on a baseline too thin to be sure"),
                cases=positions(pairs),
                advice=say("A baseline from {} has enough trials to decide this.", "agentgate baseline"),
            )
        )

    def _doubt(self, pairs: list[Pair], findings: Findings) -> None:
        if pairs:
            findings.mark(pairs, CaseStatus.DOUBTFUL)
            headline = say("Failing more than usual, though not beyond chance: ") + names(pairs)
            findings.reasons.append(Reason(Verdict.PASS, Cause.DOUBT, headline))


def blame(regressed: Sequence[Pair], findings: Findings) -> None:
    if regressed:
        findings.mark(regressed, CaseStatus.BLOCKING, CaseChange.REGRESSED)
        failed = {trial.outcome for pair in regressed for trial in pair.samples if not trial.passed}
        how = ", by crashing" if failed == {Outcome.CRASHED} else ""
        headline = say(f"{pluralize(len(regressed), 'case')} regressed{how}")
        findings.reasons.append(Reason(Verdict.FAIL, Cause.REGRESSION, headline, cases=positions(regressed)))


def broad_drop(pairs: Sequence[Pair], fallen: Sequence[Pair], suites: Sequence[str]) -> Reason:
    """The drop of `pairs` as a whole, with the cases that fell most as examples."""
    tried = [
        (pair.history, pair.tally(pair.samples)) for pair in pairs if pair.history and pair.history.passes
    ]
    trials = sum(now.trials for _, now in tried) or 1
    passed = sum(now.passes for _, now in tried) / trials
    usual = sum(before.rate * now.trials for before, now in tried) / trials
    where = say(" in " + ", ".join("{}" for _ in suites), *suites) if suites else say(" across many cases")
    return Reason(
        Verdict.FAIL,
        Cause.BROAD_DROP,
        say("the agent got worse") + where,
        (say(f"{passed:.0%} of {trials:,} trials passed, with re-runs, against a usual {usual:.0%}"),),
        cases=positions(sorted(fallen, key=_shortfall, reverse=True)[:_MOST_EXAMPLES]),
    )


def _shortfall(pair: Pair) -> float:
    """The passes that the baseline's rate would have given, less those seen."""
    now = pair.tally_of(TrialRole.SAMPLE)
    return pair.history.rate * now.trials - now.passes if pair.history else 0.0
