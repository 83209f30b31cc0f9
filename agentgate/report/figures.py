"""The numbers of a report: the line under the headline, and the tables of suites and measures."""

from agentgate.phrase import Phrase, format_amount, pluralize, say
from agentgate.records.run import Run
from agentgate.records.trial import Outcome
from agentgate.records.verdict import Decision, MeanPerCall, SuiteResult
from agentgate.report.view import FigureRow
from agentgate.stats.intervals import Interval

_MEASURES = {
    "score": "Graded score",
    "cost_usd": "Cost",
    "tokens": "Tokens",
    "tool_calls": "Tool calls",
    "latency_ms": "Latency",
}


def count_agent_calls(run: Run) -> int:
    return sum(trial.usage.calls for trial in run.trials())


def sum_agent_cost(run: Run) -> float | None:
    """None unless every answer came with its cost: a part of the sum would look like all of it."""
    answers = (Outcome.PASSED, Outcome.FAILED)
    costs = [t.usage.cost_usd for t in run.trials() if t.outcome in answers or t.usage.cost_usd is not None]
    known = [cost for cost in costs if cost is not None]
    return sum(known) if known and len(known) == len(costs) else None


def sum_grading_usage(run: Run) -> tuple[int, float | None]:
    """The calls to judges and embeddings, and their cost if all of it is known."""
    spent = [trial.grading for trial in run.trials() if trial.grading]
    known = [usage.cost_usd for usage in spent if usage.cost_usd is not None]
    return sum(usage.calls for usage in spent), sum(known) if len(known) == len(spent) else None


def facts(decision: Decision) -> Phrase:
    run = decision.run
    calls = pluralize(count_agent_calls(run), f"{run.kind} answer" if run.is_deterministic else "agent call")
    items = [pluralize(len(run.cases), "case") + (" (filtered)" if run.selection else ""), calls]
    if (cost := sum_agent_cost(run)) is not None:
        rise = next((m.change for m in decision.measures if m.name == "cost_usd" and m.change), None)
        items.append(format_amount("usd", cost) + (f" ({_signed(rise.estimate)}% a call)" if rise else ""))
    elif any(trial.usage.billed for trial in run.trials()):
        items.append("cost unknown")
    judged, price = sum_grading_usage(run)
    if judged:
        items.append(
            f"{pluralize(judged, 'judge call')} ({'cost unknown' if price is None else format_amount('usd', price)})"
        )
    items.append(f"{run.seconds:,.0f} s" if run.seconds >= 10 else f"{run.seconds:.1f} s")
    versus = _versus(decision)
    return versus + say(" · " * bool(versus) + " · ".join(items))


def suite_figure(suite: SuiteResult) -> FigureRow:
    name = say("{}", suite.name)
    if suite.threshold is not None:
        name += say(f" (needs {100 * suite.threshold:.3g}%)")
    change = _interval(_possible(suite), "")
    # New cases and checks count in the score and not in the change, so the three may not add up.
    if suite.change and abs((suite.score or 0) - (suite.before or 0) - suite.change.estimate) >= 0.005:
        change += ", leaving out what is new"
    return FigureRow(name, percent(suite.before), percent(suite.score), change)


def measure_figure(measure: MeanPerCall) -> FigureRow:
    before = "–" if measure.before is None else format_amount(measure.name, measure.before)
    name = say(_MEASURES[measure.name])
    return FigureRow(name, before, format_amount(measure.name, measure.now), _interval(measure.change, "%"))


def _possible(suite: SuiteResult) -> Interval | None:
    """A score cannot fall below 0 or rise above 1, which the interval of a few cases does not know."""
    change, before = suite.change, suite.before or 0
    return change and Interval(change.estimate, max(change.low, -before), min(change.high, 1 - before))


def _versus(decision: Decision) -> Phrase:
    commit, baseline = decision.run.source.commit, decision.baseline
    ours = say("{}", _short(commit)) if commit else Phrase()
    if baseline is None:
        return ours
    source = baseline.source
    theirs = [part for part in (source.branch, _short(source.commit)) if part]
    if not theirs:
        return (
            ours + say(" against" if ours else "Against") + say(" the baseline of {}", baseline.started[:10])
        )
    return ours + say((" against " if ours else "Against ") + " at ".join("{}" for _ in theirs), *theirs)


def _short(commit: str) -> str:
    return commit[:7] if len(commit) >= 40 else commit


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    # 100% and 0% are kept for scores that really are.
    text = f"{share:.0%}"
    return {"100%": "100%" if share >= 1 else ">99%", "0%": "0%" if share <= 0 else "<1%"}.get(text, text)


def _signed(share: float) -> str:
    points = round(100 * share)
    return f"{points:+,}".replace("-", "−") if points else "0"


def _interval(change: Interval | None, unit: str) -> str:
    if change is None:
        return "–"
    return f"{_signed(change.estimate)}{unit} ({_signed(change.low)} to {_signed(change.high)})"
