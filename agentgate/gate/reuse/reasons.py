"""Turns a review of replays into reasons for the verdict, and into the figures that the report gives."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from agentgate.gate.confirmation import note_stored_baseline_decided
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, list_case_ids, list_indices
from agentgate.gate.reuse.review import ReplayReview
from agentgate.phrase import Phrase, pluralize, say
from agentgate.records.contracts import FailureMode
from agentgate.records.trial import Trial, TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, ReuseResult, Verdict

_MAX_NAMED_PARTS = 3


def report_replays(review: ReplayReview, findings: Findings) -> None:
    """Fail the run for the regressions that replays confirmed, and note what else they showed."""
    pairs = review.pairing.pairs
    if regressed := [suspect.pair for suspect in review.regressed]:
        findings.set_status(regressed, CaseStatus.BLOCKING, CaseChange.REGRESSED)
        headline = say(f"{pluralize(len(regressed), 'case')} regressed")
        detail = say("The model's input and replies are as before, so the cause is in the code that follows.")
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.REGRESSION, headline, (detail,), cases=list_indices(regressed))
        )
        if not review.used_base:
            note_stored_baseline_decided(review.pairing.run, findings)
    fixed = [pairs[index] for index in review.fixed if index in review.unchanged and pairs[index].is_reused]
    findings.set_status(fixed, CaseStatus.PASSING, CaseChange.FIXED)
    if review.unstable_parts:
        findings.add_note(Cause.REUSE, _describe_unstable_parts(review))
    _note_old_violations(review, findings)


def summarize_reuse(review: ReplayReview) -> ReuseResult | None:
    """Return what was replayed, what ran live and why, or None if tapes played no part in the run."""
    pairs = review.pairing.pairs
    reused = [pair for pair in pairs if pair.is_reused]
    kept = [pair for pair in pairs if any(map(_is_from_earlier_push, pair.current.trials))]
    live = [pair for pair in pairs if not pair.is_reused]
    if review.pairing.baseline is None:
        live = list(filter(_has_part_in_reuse, live))
    if not (reused or review.divergences or review.expired or any(_has_part_in_reuse(it) for it in live)):
        return None
    changes = Counter(divergence.describe() for divergence in review.divergences.values())
    others = Counter(
        _explain_live_case(review, pair) for pair in live if pair.index not in review.divergences
    )
    saved = [_estimate_trial_cost(pair) for pair in reused]
    saved += [_sum_costs(filter(_is_from_earlier_push, pair.current.trials)) for pair in kept]
    return ReuseResult(
        replayed=len(reused),
        regressed=sum(suspect.pair.is_reused for suspect in review.regressed),
        changes=tuple(changes.most_common()),
        other_causes=tuple(others.most_common()),
        from_earlier_push=len(kept),
        saved_usd=None if None in saved else sum(cost or 0 for cost in saved),
    )


def _has_part_in_reuse(pair: CasePair) -> bool:
    """Return whether the case played a tape, or has a reason to give for making none."""
    case = pair.current
    if case.replays:
        return True
    is_taped = any(trial.tape for trial in case.trials) and not any(it.has_untaped_path for it in case.trials)
    return case.no_tape is not None and not is_taped


def _explain_live_case(review: ReplayReview, pair: CasePair) -> Phrase:
    if pair.index in review.erratic:
        return say("the replays were not conclusive")
    if pair.index in review.expired:
        return say("the tapes had expired, or held no pass")
    if any(replay.trial for replay in pair.current.replays):
        if review.has_missed_deadline:
            return say("a tape ended otherwise when the model took as long as it did")
        return say("the replays could not settle it")
    if pair.current.replays:
        return say("a tape could not be played")
    if no_tape := pair.current.no_tape or (pair.previous and pair.previous.no_tape):
        return no_tape.describe()
    return say("there was no tape to rely on")


def _describe_unstable_parts(review: ReplayReview) -> Phrase:
    first, *others = sorted((part.describe() for part in review.unstable_parts), key=str)[:_MAX_NAMED_PARTS]
    for other in others:
        first += say(", and ") + other
    advice = say(". If a clock or a random id is the cause, add a pattern for it to {}", "replay.masks")
    return say("No tape can be reused while this differs on every run: ") + first + advice


def _note_old_violations(review: ReplayReview, findings: Findings) -> None:
    """A tape repeats a violation on every run, so one that the change did not cause must not block."""
    for contract in review.pairing.run.policy.contracts:
        if contract.failure_mode is FailureMode.SOFT_FAIL:
            continue
        cases = [
            review.pairing.pairs[index]
            for index, tapes in review.confirmed_tapes.items()
            if any(taped.violates(contract.name) for taped in tapes)
        ]
        still_violating = [it for it in cases if any(trial.violates(contract.name) for trial in it.replayed)]
        if still_violating and contract.failure_mode.is_hard:
            text = "The contract {} is broken on the baseline's tapes, as it was before this change: "
            findings.add_note(
                Cause.KNOWN_VIOLATION, say(text, contract.name) + list_case_ids(still_violating)
            )


def _is_from_earlier_push(trial: Trial) -> bool:
    return trial.is_reused and trial.role is not TrialRole.REPLAY


def _estimate_trial_cost(pair: CasePair) -> float | None:
    """Return what one live trial of the case would have cost, which is the least that a live run makes."""
    costs = [_sum_costs([trial]) for trial in pair.previous.completed_trials()] if pair.previous else []
    known: Sequence[float] = [cost for cost in costs if cost is not None]
    return fmean(known) if known else None


def _sum_costs(trials: Iterable[Trial]) -> float | None:
    costs = [usage.cost_usd for trial in trials for usage in trial.usages]
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known else None
