"""The rule for cases and checks that have no baseline to compare with: they must pass at least half the time.

One that never passes fails the run, and one that passes less than half the time needs review. Trials stop as
soon as more of them could not change that result.
"""

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.phrase import pluralize, say
from agentgate.records.trial import Outcome
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.tally import Tally

# The most trials of a new case that has failed, unless `--runs` says otherwise.
_MAX_TRIALS = 10


def assess_new_cases(pairing: RunPairing, findings: Findings) -> None:
    max_trials = pairing.run.fixed_runs or _MAX_TRIALS
    if pairing.run.is_deterministic:
        max_trials = 1
    never_pass = []
    unreliable = []
    for pair in _select_new_cases(pairing):
        observed = _tally_new_checks(pair)
        if not observed.failures:
            continue
        if needed := _count_trials_to_decide(observed, max_trials - len(pair.samples)):
            findings.request_trials(pair, needed)
        elif not observed.passes:
            never_pass.append(pair)
        elif observed.passes < observed.failures:
            unreliable.append(pair)

    findings.set_status(never_pass + unreliable, CaseStatus.BLOCKING)
    noun = "new or edited case" if pairing.comparable else "case"
    advice = say(
        "Fix the agent or the case, or give the case a {} note to merge it as it is.", "known_failure"
    )
    if pairing.baseline is None and pairing.run.rules_version >= 2:
        advice = say(
            "There is no baseline to show that they failed before. Store one with {} on the default branch,"
            " fix them, or give each a {} note.",
            "agentgate baseline",
            "known_failure",
        )
    if never_pass:
        headline = say(pluralize(len(never_pass), f"{noun} fails", f"{noun}s fail"))
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.NEVER_PASSES, headline, cases=list_indices(never_pass), advice=advice)
        )
    if unreliable:
        headline = say(
            pluralize(len(unreliable), f"{noun} passes", f"{noun}s pass") + " less than half the time"
        )
        findings.reasons.append(
            Reason(Verdict.REVIEW, Cause.UNRELIABLE, headline, cases=list_indices(unreliable), advice=advice)
        )


def _select_new_cases(pairing: RunPairing) -> list[CasePair]:
    """Return the cases that this rule applies to.

    With no baseline at all every case is new. Then, provided that something passes, the change that adds the
    gate is exempt, and in a `carousel`, which ranks models and gates nothing, a suite is held to its
    threshold instead.
    """
    run = pairing.run
    pairs = [
        pair
        for pair in pairing.pairs
        if (pair.added_checks or not pair.baseline) and not pair.current.known_failure
    ]
    if pairing.comparable:
        return pairs
    if not any(trial.passed for pair in pairing.pairs for trial in pair.samples):
        return pairs
    if run.first_config:
        return []
    if run.rules_version >= 2 and not run.carousel:
        return pairs
    if run.selection.cases or run.selection.tags:
        # A threshold does not apply to a part of its suite.
        return pairs
    with_threshold = {suite.name for suite in run.policy.suites if suite.threshold is not None}
    if run.terms and run.terms.policy:
        # The base must have the threshold too, or a change could escape this rule by adding one of 0.
        with_threshold &= {suite.name for suite in run.terms.policy.suites if suite.threshold is not None}
    return [pair for pair in pairs if pair.current.suite not in with_threshold]


def _tally_new_checks(pair: CasePair) -> Tally:
    if pair.baseline is None:
        return Tally(sum(trial.passed for trial in pair.samples), len(pair.samples))
    # A crash says nothing about an added check. It counts against the old checks instead.
    graded = [trial for trial in pair.samples if trial.outcome is not Outcome.CRASHED]
    passes = sum(
        all(failure.check not in pair.added_checks for failure in trial.failures) for trial in graded
    )
    return Tally(passes, len(graded))


def _count_trials_to_decide(observed: Tally, remaining: int) -> int:
    """Return the fewest of the `remaining` trials that could decide the case, or 0 if it is decided."""
    if remaining <= 0 or observed.passes >= observed.failures + remaining:
        return 0
    cannot_reach_half = observed.failures > observed.passes + remaining
    if cannot_reach_half:
        # Without a pass so far, the remaining trials still tell "never passes" from "unreliable".
        return 0 if observed.passes else remaining
    passes_needed = (observed.failures + remaining - observed.passes + 1) // 2
    return max(1, min(remaining, passes_needed))
