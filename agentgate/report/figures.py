"""Totals and formats the numbers in a report: the line under the headline, suite scores, and means."""

from itertools import chain

from agentgate.phrase import Phrase, format_amount, pluralize, say
from agentgate.records.reply import Usage
from agentgate.records.run import Run
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Decision, MeanPerCall, SuiteResult
from agentgate.report.view import NO_VALUE, FigureRow
from agentgate.stats.intervals import Interval

_MEAN_LABELS = {
    "score": "Graded score",
    "cost_usd": "Cost",
    "tokens": "Tokens",
    "tool_calls": "Tool calls",
    "latency_ms": "Latency",
}
_FULL_COMMIT_LENGTH = 40
_HALF_A_POINT = 0.005


def count_agent_calls(run: Run) -> int:
    return sum(trial.usage.calls for trial in run.trials() if not trial.is_reused)


def count_replays(run: Run) -> int:
    return sum(len(case.replays) for case in run.cases)


def sum_agent_cost(run: Run) -> float | None:
    """Return None unless every reply came with its cost, since a partial sum would look like the total."""
    costs = []
    for trial in run.trials():
        if trial.is_reused:
            continue
        if trial.usage.cost_usd is not None:
            costs.append(trial.usage.cost_usd)
        elif trial.outcome in (Outcome.PASSED, Outcome.FAILED):
            return None
    return sum(costs) if costs else None


def sum_grading_usage(run: Run) -> tuple[int, float | None]:
    """Return the number of calls to judges and embedding models, and their cost if all of it is known."""
    replayed = (replay.trial for case in run.cases for replay in case.replays if replay.trial)
    return _sum_usages([trial.grading for trial in chain(run.trials(), replayed) if trial.grading])


def sum_simulation_usage(run: Run) -> tuple[int, float | None]:
    """Return the same for the model that played simulated users."""
    return _sum_usages([trial.simulation for trial in run.trials() if trial.simulation])


def _sum_usages(usages: list[Usage]) -> tuple[int, float | None]:
    calls = sum(usage.calls for usage in usages)
    costs = [usage.cost_usd for usage in usages if usage.cost_usd is not None]
    if len(costs) < len(usages):
        return calls, None
    return calls, sum(costs)


def build_facts(decision: Decision) -> Phrase:
    """Return the line that says what was compared, and how many cases, calls, dollars and seconds it took."""
    run = decision.run
    cases = pluralize(len(run.cases), "case")
    if run.selection:
        cases += " (filtered)"
    call_noun = f"{run.kind} answer" if run.is_deterministic else "agent call"
    facts = [
        cases,
        pluralize(count_agent_calls(run), call_noun),
        pluralize(replays, "replay") if (replays := count_replays(run)) else "",
        _format_agent_cost(decision),
        _format_model_usage("judge call", *sum_grading_usage(run)),
        _format_model_usage("simulated user call", *sum_simulation_usage(run)),
        _format_seconds(run.seconds),
    ]
    line = " · ".join(filter(None, facts))
    if commits := _describe_commits(decision):
        return commits + say(f" · {line}")
    return say(line)


def build_suite_row(suite: SuiteResult) -> FigureRow:
    name = say("{}", suite.name)
    if suite.threshold is not None:
        name += say(f" (needs {100 * suite.threshold:.3g}%)")
    change = NO_VALUE
    if suite.change:
        before = suite.before or 0
        # The interval for a few cases can reach past what is possible for a score between 0 and 1.
        low = max(suite.change.low, -before)
        high = min(suite.change.high, 1 - before)
        change = _format_change(Interval(suite.change.estimate, low, high), unit="")
        # New cases and checks count in the score but not in the change, so the numbers may not add up.
        if abs((suite.score or 0) - before - suite.change.estimate) >= _HALF_A_POINT:
            change += ", leaving out what is new"
    return FigureRow(name, format_percent(suite.before), format_percent(suite.score), change)


def build_mean_row(mean: MeanPerCall) -> FigureRow:
    before = NO_VALUE
    if mean.before is not None:
        before = format_amount(mean.name, mean.before)
    change = NO_VALUE
    if mean.change is not None:
        change = _format_change(mean.change, unit="%")
    return FigureRow(say(_MEAN_LABELS[mean.name]), before, format_amount(mean.name, mean.now), change)


def format_percent(proportion: float | None) -> str:
    """Return a whole percentage. Only a score that really is 100% or 0% is shown as such."""
    if proportion is None:
        return NO_VALUE
    text = f"{proportion:.0%}"
    if text == "100%" and proportion < 1:
        return ">99%"
    if text == "0%" and proportion > 0:
        return "<1%"
    return text


def _format_agent_cost(decision: Decision) -> str:
    cost = sum_agent_cost(decision.run)
    if cost is None:
        if any(trial.usage.billed and not trial.is_reused for trial in decision.run.trials()):
            return "cost unknown"
        return ""
    text = format_amount("usd", cost)
    for mean in decision.measures:
        if mean.name == "cost_usd" and mean.change:
            return f"{text} ({_format_points(mean.change.estimate)}% a call)"
    return text


def _format_model_usage(noun: str, calls: int, cost: float | None) -> str:
    if not calls:
        return ""
    cost_text = "cost unknown" if cost is None else format_amount("usd", cost)
    return f"{pluralize(calls, noun)} ({cost_text})"


def _format_seconds(seconds: float) -> str:
    if seconds >= 10:
        return f"{seconds:,.0f} s"
    return f"{seconds:.1f} s"


def _describe_commits(decision: Decision) -> Phrase:
    """Return words such as "1a2b3c4 against main at 5d6e7f8", leaving out what is not known."""
    commit = decision.run.source.commit
    head = Phrase()
    against = "Against"
    if commit:
        head = say("{}", _shorten_commit(commit))
        against = " against"
    baseline = decision.baseline
    if baseline is None:
        return head
    names = [name for name in (baseline.source.branch, _shorten_commit(baseline.source.commit)) if name]
    if not names:
        return head + say(against) + say(" the baseline of {}", baseline.started[:10])
    placeholders = " at ".join(["{}"] * len(names))
    return head + say(f"{against} {placeholders}", *names)


def _shorten_commit(commit: str) -> str:
    if len(commit) >= _FULL_COMMIT_LENGTH:
        return commit[:7]
    return commit


def _format_points(proportion: float) -> str:
    """Return a change in whole percentage points, with its sign."""
    points = round(100 * proportion)
    if not points:
        return "0"
    return f"{points:+,}".replace("-", "−")


def _format_change(change: Interval, *, unit: str) -> str:
    interval = f"{_format_points(change.low)} to {_format_points(change.high)}"
    return f"{_format_points(change.estimate)}{unit} ({interval})"
