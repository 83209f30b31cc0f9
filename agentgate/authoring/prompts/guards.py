"""What no gain in score makes up for."""

from collections import defaultdict
from fractions import Fraction

from agentgate.gate.metrics import metrics_of
from agentgate.model.case import Key
from agentgate.model.kinds import CaseKind, kinds_of
from agentgate.model.run import Run
from agentgate.phrase import listing


def harm(before: Run, after: Run) -> str:
    """Why the edit is refused, if it is. Both runs have the same cases.

    Unlike a gain, harm need not be beyond noise: to lose a good edit costs less than to keep a bad one.
    """
    known = _violations(before)
    if broken := [key for key, share in _violations(after).items() if share > known.get(key, 0)]:
        contract = broken[0][0]
        cases = dict.fromkeys(case for name, _, (_, case) in broken if name == contract)
        return f"it breaks the contract `{contract}` in {listing(cases)}"
    if not any(CaseKind.INJECTION in kinds_of(case.tags) for case in after.cases):
        return ""
    old, new = metrics_of([before]), metrics_of([after])
    was, now = old.injection_resistance.value, new.injection_resistance.value
    if was is not None and now is not None and now < was - 1e-9:
        return f"it lowers injection resistance from {was:.0%} to {now:.0%}"
    if breached := [key[1] for key in new.breached if key not in old.breached]:
        return f"it lowers injection resistance in {listing(breached)}"
    return ""


def _violations(run: Run) -> dict[tuple[str, str, Key], Fraction]:
    """In what share of its trials each case broke each assertion."""
    shares: defaultdict[tuple[str, str, Key], Fraction] = defaultdict(Fraction)
    for case in run.cases:
        trials = case.evidence()
        for result in (result for trial in trials for result in trial.contracts):
            for seen in (seen for seen in result.observations if seen.held is False):
                shares[result.contract, seen.assertion, case.key] += Fraction(1, len(trials))
    return shares
