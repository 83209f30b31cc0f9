"""What a baseline remembers of a case from merge to merge, and when that has gone stale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentgate.gate import measures
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import list_names, say
from agentgate.records.contracts import FailureMode
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import COMPLETED_OUTCOMES, JudgeResult, Outcome, Trial, TrialRole, tally_trials
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats.baseline_update import decay
from agentgate.stats.increase import weigh_rise
from agentgate.stats.threshold import LimitStatus

# Well under the rise that asks for review, so that creep on the default branch is never a PR's doing.
_MEASURES_MOVED = 0.1
# Clean trials in a row that show a usual violation to be gone.
_CLEAN_TRIALS = 3
_FIELDS = (
    (measures.COST, ("cost_usd", "billed")),
    (measures.TOKENS, ("input_tokens", "output_tokens")),
    (measures.TOOL_CALLS, ("tool_calls",)),
    (measures.LATENCY, ("latency_ms",)),
)


def carry_over(case: CaseRecord, past: Sequence[Trial], keep: int, stale: Sequence[str] = ()) -> CaseRecord:
    """The case with its newest `keep` samples. Outages are left out: they are not evidence."""
    forget: dict[str, Any] = {name: getattr(Usage(), name) for name in stale}
    old = [replace(trial, usage=replace(trial.usage, **forget)) for trial in past] if stale else past
    trials = [trial for trial in (*old, *case.trials) if trial.outcome in COMPLETED_OUTCOMES]
    starts = [position for position, trial in enumerate(trials) if trial.role is TrialRole.SAMPLE]
    return replace(case, trials=trials[starts[-keep:][0] :])


def slim(case: CaseRecord) -> None:
    """Drop what no report shows: all but the newest reply of each outcome, and repeated opinions."""
    shown, judged = set[Outcome](), set[object]()
    for position in reversed(range(len(case.trials))):
        trial = case.trials[position]
        opinions = tuple(opinion for opinion in trial.opinions if _gist(opinion) not in judged)
        if trial.outcome in shown and (trial.reply or trial.stderr or trial.opinions):
            # A retry that held is what shows its violation to have been mended.
            violated = tuple(r for r in trial.contracts if r.violated or trial.role is TrialRole.RETRY)
            case.trials[position] = replace(
                trial,
                reply=None,
                earlier=(),
                marks=(),
                opinions=opinions,
                stderr="",
                failures=(),
                contracts=violated,
            )
        shown.add(trial.outcome)
        judged.update(map(_gist, opinions))


def _gist(opinion: JudgeResult) -> object:
    return opinion.key, tuple(ballot.scores for ballot in opinion.ballots)


def measures_moved(pairing: Pairing, findings: Findings) -> list[str]:
    """The fields of `Usage` whose older values clearly no longer describe the agent."""
    stale: list[str] = []
    rate, exact, review = pairing.rate, pairing.run.is_deterministic, pairing.run.policy.max_cost_rise
    for gauge, fields in _FIELDS:
        pairs, before, now = measures.paired_values(pairing.pairs, gauge)
        if not pairs:
            continue
        if review and gauge in (measures.COST, measures.TOKENS):
            # A rise that a pull request could prove must be proved here first, or it would be blamed for it.
            findings.follow(pairing, pairs, weigh_rise(before, now, review, rate=rate, exact=exact))
        rulings = (
            weigh_rise(a, b, _MEASURES_MOVED, rate=rate, exact=exact)
            for a, b in ((before, now), (now, before))
        )
        if any(ruling.standing is LimitStatus.MISSED for ruling in rulings):
            stale += fields
    return stale


def contracts_moved(pairing: Pairing, pair: Pair, findings: Findings) -> bool:
    """Whether the case began or ceased to break a contract, which its history would then misreport."""
    assert pair.before is not None and pairing.baseline is not None
    past = pair.before.completed_trials()
    for contract in pairing.run.policy.contracts:
        if contract.failure_mode is FailureMode.SOFT_FAIL:
            continue
        before = sum(trial.violates(contract.name) for trial in past)
        now = any(trial.violates(contract.name) for trial in pair.samples)
        if (now and not before) or (before and contract not in pairing.baseline.policy.contracts):
            return True
        if not now and 2 * before > len(past):
            findings.want(pair, _CLEAN_TRIALS - len(pair.samples))
            if len(pair.samples) >= _CLEAN_TRIALS:
                return True
    return False


def decay_note(baseline: Run) -> Reason | None:
    """A fall too slow for any one merge to show, against each case's pinned first measurement."""
    cases = [case for case in baseline.cases if case.reference and not case.broken and not case.known_failure]
    references = [case.reference for case in cases if case.reference]
    found = decay(
        references,
        [tally_trials(case.completed_trials()) for case in cases],
        rate=baseline.policy.false_block_rate,
    )
    if found is None:
        return None
    words = f"Slow decay: the pass rate was pinned at {found.before:.0%} and is {found.after:.0%}, worst in "
    return Reason(
        Verdict.PASS, Cause.DECAY, say(words) + list_names(cases[place].id for place in found.worst)
    )
