"""What thresholds and limits have in common: who is to blame when a suite misses a fixed bound."""

from collections.abc import Callable, Sequence

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.rises import ReadValue, assess_miss, read_baseline, read_both_sides, read_head
from agentgate.phrase import say
from agentgate.records.verdict import Cause, Reason
from agentgate.stats.threshold import LimitStatus, ValuesByCase


def report_miss(
    pairing: RunPairing,
    findings: Findings,
    pairs: Sequence[CasePair],
    read: ReadValue,
    is_missed: Callable[[ValuesByCase], bool],
    reason: Reason,
    *,
    alpha: float,
) -> None:
    """Report a bound that is proved to be missed and that the baseline met, if the change is to blame.

    `is_missed` tells whether the values of the suite's cases miss the bound, with no allowance for noise.
    """
    unedited = [pair for pair in pairs if not pair.added_checks]
    paired = read_both_sides(unedited, read)
    compared = {pair.index for pair in paired.pairs}
    # These are the values that the suite would have if the change had only added and edited cases.
    values = [
        read_baseline(pair, read) if pair.index in compared else read_head(pair, read) for pair in pairs
    ]
    has_regressed = any(
        found.cause in (Cause.REGRESSION, Cause.BROAD_DROP) and reason.cause is Cause.THRESHOLD
        for found in findings.reasons
        if not compared.isdisjoint(found.cases)
    )
    if not compared or has_regressed or is_missed([case for case in values if case]):
        findings.reasons.append(reason)
        return
    rise = assess_miss(pairing, findings, paired, read, alpha=alpha)
    rise.report(pairing.run, findings, reason)
    if rise.result.status is not LimitStatus.VIOLATED:
        findings.add_note(reason.cause, reason.headline + say(", but is not clearly worse than the baseline"))
