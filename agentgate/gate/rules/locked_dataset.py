"""Locked mode: the cases must be those of the base commit, or of the baseline."""

from dataclasses import replace

from agentgate.gate.base_policy import former
from agentgate.gate.pairing import Pairing
from agentgate.phrase import list_names, pluralize, say
from agentgate.records.run import CaseRecord, Run
from agentgate.records.verdict import Cause, Decision, Reason, Verdict


def lock(run: Run, baseline: Run | None) -> list[Reason]:
    """By content, so that line endings, order, tags or another file format change nothing."""
    if not (run.policy.locked or run.policy.locked_once):
        return []
    before = former(run, baseline)
    if before is None:
        words = "The dataset is locked, but there is no baseline to hold it to"
        return [Reason(Verdict.PASS, Cause.DATASET, say(words))]
    pairing = Pairing(run, before)
    changes = {
        "added": [pair.now for pair in pairing.pairs if pair.old is None],
        "edited": [p.now for p in pairing.pairs if p.old and _content(p.old) != _content(p.now)],
        "removed": pairing.removed,
    }
    if not any(changes.values()):
        return []
    details = tuple(
        say(f"{pluralize(len(cases), 'case')} {what}: ") + list_names((case.id for case in cases), most=10)
        for what, cases in changes.items()
        if cases
    )
    grounds = tuple(f"{what}: {c.suite}: {c.id}" for what, cases in changes.items() for c in cases)
    advice = say("Undo that, or lock the cases as they are now with a new baseline.")
    headline = say("the locked dataset changed")
    return [Reason(Verdict.FAIL, Cause.DATASET, headline, details, advice=advice, grounds=grounds)]


def apply_locked_flag(decision: Decision) -> Decision:
    """The decision under `--locked`. The run remembers that, so that it is judged the same way later."""
    run = decision.run
    if run.policy.locked or run.policy.locked_once:
        return decision
    run.policy = replace(run.policy, locked_once=True)
    found = lock(run, decision.baseline)
    reasons = [*decision.reasons, *(reason for reason in found if reason.verdict is not Verdict.PASS)]
    return replace(
        decision,
        reasons=tuple(sorted(reasons, key=lambda reason: reason.rank)),
        notes=(*decision.notes, *(note for note in found if note.verdict is Verdict.PASS)),
    )


def _content(case: CaseRecord) -> object:
    return case.input_id, case.checks, bool(case.known_failure)
