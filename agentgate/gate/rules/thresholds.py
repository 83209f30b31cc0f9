"""The rule for a floor on a suite's score."""

from agentgate.gate.findings import Findings, positions
from agentgate.gate.measures import scores
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import say
from agentgate.records.policy import SuitePolicy
from agentgate.records.verdict import Cause, Reason, Verdict
from agentgate.stats import error_budget
from agentgate.stats.threshold import LimitStatus, history_misses, weigh_threshold

_MOST_EXAMPLES = 30


def assess_thresholds(pairing: Pairing, findings: Findings) -> None:
    suites = [suite for suite in pairing.run.policy.suites if suite.threshold is not None]
    for suite in suites:
        if pairs := pairing.whole_suite(suite.name):
            rate = pairing.rate * error_budget.THRESHOLDS / len(suites)
            _assess_threshold(pairing, pairs, suite, rate, findings)


def _assess_threshold(
    pairing: Pairing, pairs: list[Pair], policy: SuitePolicy, rate: float, findings: Findings
) -> None:
    suite, floor = say("{}", policy.name), policy.threshold or 0
    history = [scores(pair.before.completed_trials(), policy) for pair in pairs if pair.before]
    if history and history_misses(history, floor):
        findings.note(
            Cause.THRESHOLD,
            suite + say(f" is under its threshold of {_percent(floor)} on the baseline too"),
        )
        return
    ruling = weigh_threshold(
        [scores(pair.samples, policy) for pair in pairs], floor, rate=rate, exact=pairing.run.is_deterministic
    )
    findings.follow(pairing, pairs, ruling)
    result = suite + say(f" scores {_percent(ruling.estimate)}")
    if ruling.standing is LimitStatus.MISSED and findings.has(Cause.DRIFT):
        findings.note(
            Cause.THRESHOLD, result + say(f" after that drift, under its threshold of {_percent(floor)}")
        )
    elif ruling.standing is LimitStatus.MISSED:
        failing = [pair for pair in pairs if min(scores(pair.samples, policy)) < 1]
        failing.sort(key=lambda pair: sum(scores(pair.samples, policy)) / len(pair.samples))
        headline = result + say(f", under its threshold of {_percent(floor)}")
        findings.reasons.append(
            Reason(Verdict.FAIL, Cause.THRESHOLD, headline, cases=positions(failing[:_MOST_EXAMPLES]))
        )
    elif ruling.standing is LimitStatus.CLOSE:
        findings.note(
            Cause.THRESHOLD,
            result + say(f" against a threshold of {_percent(floor)}: too close to call"),
        )


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
