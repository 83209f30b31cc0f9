"""The rule for cases and checks that have no baseline: they must pass at least half the time."""

from agentgate.gate.findings import Findings, positions
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import pluralize, say
from agentgate.records.trial import Outcome
from agentgate.records.verdict import CaseStatus, Cause, Reason, Verdict
from agentgate.stats.tally import Tally

_MOST_TRIALS = 10


def assess_newcomers(pairing: Pairing, findings: Findings) -> None:
    run = pairing.run
    most = 1 if run.is_deterministic else run.fixed_runs or _MOST_TRIALS
    never, seldom = [], []
    for pair in _held_to_the_rule(pairing):
        seen = _on_new_checks(pair)
        if not seen.failures:
            continue
        if more := _trials_to_settle(seen, most - len(pair.samples)):
            findings.want(pair, more)
        elif not seen.passes:
            never.append(pair)
        elif seen.passes < seen.failures:
            seldom.append(pair)
    findings.mark(never + seldom, CaseStatus.BLOCKING)
    noun = "new or edited case" if pairing.comparable else "case"
    advice = say(
        "Fix the agent or the case, or give the case a {} note to merge it as it is.", "known_failure"
    )
    if never:
        headline = say(pluralize(len(never), f"{noun} fails", f"{noun}s fail"))
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.NEVER_PASSES, headline, (), positions(never), "", advice)
        )
    if seldom:
        headline = say(pluralize(len(seldom), f"{noun} passes", f"{noun}s pass") + " less than half the time")
        findings.reasons.append(
            Reason(Verdict.REVIEW, Cause.UNRELIABLE, headline, (), positions(seldom), "", advice)
        )


def _held_to_the_rule(pairing: Pairing) -> list[Pair]:
    run = pairing.run
    pairs = [pair for pair in pairing.pairs if (pair.added or not pair.before) and not pair.now.known_failure]
    if pairing.comparable:
        return pairs
    if not any(trial.passed for pair in pairing.pairs for trial in pair.samples):
        return pairs
    if run.first_config:
        return []
    narrowed = run.selection.cases or run.selection.tags
    floored = {suite.name for suite in run.policy.suites if suite.threshold is not None and not narrowed}
    if run.terms and run.terms.policy:
        # Or a change could escape this rule by adding a threshold of 0.
        floored &= {suite.name for suite in run.terms.policy.suites if suite.threshold is not None}
    return [pair for pair in pairs if pair.now.suite not in floored]


def _on_new_checks(pair: Pair) -> Tally:
    if pair.before is None:
        return Tally(sum(trial.passed for trial in pair.samples), len(pair.samples))
    # A crash says nothing about an added check; it counts against the old ones.
    graded = [trial for trial in pair.samples if trial.outcome is not Outcome.CRASHED]
    held = sum(all(failure.check not in pair.added for failure in trial.failures) for trial in graded)
    return Tally(held, len(graded))


def _trials_to_settle(seen: Tally, left: int) -> int:
    """The fewest trials that could settle it, of the `left` that are allowed."""
    if left <= 0 or seen.passes >= seen.failures + left:
        return 0
    if seen.passes and seen.failures > seen.passes + left:
        return 0
    if not seen.passes and seen.failures > seen.passes + left:
        return left
    to_pass = (seen.failures + left - seen.passes + 1) // 2
    return max(1, min(left, to_pass))
