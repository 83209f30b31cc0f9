"""What a run on the default branch adds to its verdict: drift, and who accepted a drop."""

from dataclasses import replace

from agentgate.gate.waivers import DROP_CAUSES, describe_waivers
from agentgate.phrase import say
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision, Reason, Verdict

_AFTER_A_DROP = say(
    "Later changes are not blocked for this. Mend it, or take it as the new normal with the input {}.",
    "accept",
)


def has_dropped(decision: Decision) -> bool:
    return any(reason.cause in DROP_CAUSES for reason in decision.reasons)


def explained(decision: Decision) -> Decision:
    run, previous, notes = decision.run, decision.baseline, []
    if has_dropped(decision) and previous and previous.source.commit == run.source.commit:
        words = "Drift: nothing was merged since the last baseline, so the cause lies outside the repository"
        notes.append(Reason(Verdict.PASS, Cause.DRIFT, say(words)))
    if run.waivers and not has_dropped(decision):
        who = describe_waivers(list(run.waivers))
        notes.append(replace(who, headline=say("a drop is the new normal, ") + who.headline))
    reasons = (replace(r, advice=_AFTER_A_DROP) if r.cause in DROP_CAUSES else r for r in decision.reasons)
    return replace(decision, reasons=tuple(reasons), notes=(*notes, *decision.notes))


def is_worse(decision: Decision, baseline: Run) -> bool:
    """Whether the tracking issue should be open."""
    decays = any(note.cause is Cause.DECAY for note in decision.notes)
    return decision.verdict is Verdict.FAIL or decays or any(case.broken for case in baseline.cases)
