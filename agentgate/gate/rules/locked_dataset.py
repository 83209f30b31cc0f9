"""The rule for a locked dataset (`gate.locked` or `--locked`): no case may be added, edited or removed.

Cases are compared by content with those of the base commit, or else of the baseline. Line endings, order,
tags and the file format therefore make no difference.
"""

from dataclasses import replace

from agentgate.gate.base_policy import build_base_run
from agentgate.gate.pairing import RunPairing
from agentgate.phrase import list_names, pluralize, say
from agentgate.records.run import CaseRecord, Run
from agentgate.records.verdict import Cause, Decision, Reason, Verdict


def assess_locked_dataset(run: Run, baseline: Run | None) -> list[Reason]:
    """Return a failure if a locked dataset changed, or a note if there is nothing to compare it with."""
    if not (run.policy.locked or run.policy.locked_once):
        return []
    base_run = build_base_run(run, baseline)
    if base_run is None:
        headline = say("The dataset is locked, but there is no baseline to hold it to")
        return [Reason(Verdict.PASS, Cause.DATASET, headline)]
    pairing = RunPairing(run, base_run)
    changes = {
        "added": [pair.current for pair in pairing.pairs if pair.previous is None],
        "edited": [
            pair.current
            for pair in pairing.pairs
            if pair.previous and _is_edited(pair.previous, pair.current)
        ],
        "removed": pairing.removed,
    }
    if not any(changes.values()):
        return []
    details = tuple(
        say(f"{pluralize(len(cases), 'case')} {change}: ") + list_names((case.id for case in cases), most=10)
        for change, cases in changes.items()
        if cases
    )
    grounds = tuple(
        f"{change}: {case.suite}: {case.id}" for change, cases in changes.items() for case in cases
    )
    advice = say("Undo that, or lock the cases as they are now with a new baseline.")
    headline = say("the locked dataset changed")
    return [Reason(Verdict.FAIL, Cause.DATASET, headline, details, advice=advice, grounds=grounds)]


def apply_locked_flag(decision: Decision) -> Decision:
    """Return the decision as it is under `--locked`.

    This also records the flag in the run's policy, so that the stored run is evaluated the same way later.
    """
    run = decision.run
    if run.policy.locked or run.policy.locked_once:
        return decision
    run.policy = replace(run.policy, locked_once=True)
    added = assess_locked_dataset(run, decision.baseline)
    reasons = [*decision.reasons, *(reason for reason in added if reason.verdict is not Verdict.PASS)]
    notes = [*decision.notes, *(reason for reason in added if reason.verdict is Verdict.PASS)]
    reasons.sort(key=lambda reason: reason.rank)
    return replace(decision, reasons=tuple(reasons), notes=tuple(notes))


def _is_edited(old: CaseRecord, new: CaseRecord) -> bool:
    return (
        old.input_id != new.input_id
        or old.checks != new.checks
        or bool(old.known_failure) != bool(new.known_failure)
    )
