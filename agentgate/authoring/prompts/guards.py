"""What no gain in score makes up for."""

from collections import Counter

from agentgate.gate.metrics import metrics_of
from agentgate.model.run import Run
from agentgate.phrase import listing


def harm(before: Run, after: Run) -> str:
    """Why the edit is refused, if it is. Both runs have the same cases and as many trials of each.

    Unlike a gain, harm need not be beyond noise: to lose a good edit costs less than to keep a bad one.
    """
    if broken := _violations(after) - _violations(before):
        contract = next(iter(broken))[0]
        cases = dict.fromkeys(case for name, _, (_, case) in broken if name == contract)
        return f"it breaks the contract `{contract}` in {listing(cases)}"
    old, new = metrics_of([before]), metrics_of([after])
    was, now = old.injection_resistance.value, new.injection_resistance.value
    if was is not None and now is not None and now < was - 1e-9:
        return f"it lowers injection resistance from {was:.0%} to {now:.0%}"
    if breached := [key[1] for key in new.breached if key not in old.breached]:
        return f"it lowers injection resistance in {listing(breached)}"
    return ""


def _violations(run: Run) -> Counter[tuple[str, str, tuple[str, str]]]:
    return Counter(
        (result.contract, seen.assertion, case.key)
        for case in run.cases
        for trial in case.evidence()
        for result in trial.contracts
        for seen in result.observations
        if seen.held is False
    )
