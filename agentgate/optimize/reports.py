"""Formats the plan, rounds and result of `pipeline improve` as terminal text and as JSON."""

import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentgate.canonical import Json
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import HeldOutComparison, ImprovementOutcome, ImprovementResult
from agentgate.optimize.plan import SIGNIFICANCE_LEVEL, ImprovementPlan
from agentgate.optimize.prompt_file import PromptFile
from agentgate.optimize.search import EditAttempt, SearchRound, SearchStop
from agentgate.phrase import format_amount, list_names, pluralize, say, truncate
from agentgate.report.terminal import format_phrase

VERSION = 1
FORMAT = "agentgate-improve"

_MAX_EDIT_CHARACTERS = 70
_STOP_LABELS = {
    SearchStop.TARGET: "the target",
    SearchStop.ROUNDS: "the round limit",
    SearchStop.BUDGET: "the budget",
    SearchStop.LAST_FAILURE: "the last failing case",
}


def format_plan(plan: ImprovementPlan, file: PromptFile) -> str:
    split = plan.split
    return (
        f"{file.name}: {pluralize(len(split.training), 'case')} to learn from and"
        f" {len(split.held_out):,} held out, {pluralize(plan.goal.runs, 'trial')} each."
        f" Up to {plan.max_calls:,} agent calls."
    )


def format_round(search_round: SearchRound) -> str:
    findings = []
    if search_round.diagnosis:
        findings.append(format_phrase(say("{}", search_round.diagnosis)))
    if search_round.problem:
        findings.append(search_round.problem)
    lines = [f"Round {search_round.number}: {'; '.join(findings)}"]
    lines += map(_format_attempt, search_round.attempts)
    if any(attempt.accepted for attempt in search_round.attempts):
        lines.append(f"  The training cases now score {search_round.score:.0%}.")
    return "\n".join(lines)


def format_diff(file: PromptFile, text: str) -> str:
    """Return a unified diff from the file's text to `text`."""
    old_lines = file.text.removesuffix("\n").split("\n")
    new_lines = text.removesuffix("\n").split("\n")
    return "\n".join(difflib.unified_diff(old_lines, new_lines, file.name, file.name, lineterm=""))


def format_result(
    result: ImprovementResult, plan: ImprovementPlan, budget: OptimizationBudget
) -> Iterator[str]:
    """Yield the lines of the summary: what was pruned, the held-out result, and what was spent."""
    for search_round in result.rounds:
        for attempt in search_round.attempts:
            for text in attempt.pruned:
                excerpt = truncate(text, _MAX_EDIT_CHARACTERS)
                yield format_phrase(say("Left out, as the cases do as well without it: {}", excerpt))
    test = result.test
    estimate = result.estimate
    if test and estimate:
        label = "Held-out cases" if estimate is test else "Held-out cases, in fresh trials"
        yield f"{label}: {_format_comparison(estimate)}"
        yield (
            f"The test: {test.better:,} better and {len(test.worse):,} worse of"
            f" {len(plan.split.held_out_groups):,}. Luck does as well {_format_odds(test.p_value)};"
            f" an edit needs {_format_odds(SIGNIFICANCE_LEVEL)} or less."
        )
        if estimate.worse:
            yield f"Worse: {format_phrase(list_names(estimate.worse))}"
        if result.outcome is ImprovementOutcome.IMPROVED and estimate.after < plan.goal.target:
            yield f"The target of {plan.goal.target:.0%} is not reached."
    elif result.start_score is not None and result.outcome is not ImprovementOutcome.AT_TARGET:
        yield f"The prompt scores {result.start_score:.0%}."
    yield _format_spending(budget, result.stopped)


def serialize_plan(plan: ImprovementPlan, file: PromptFile) -> dict[str, Json]:
    return {
        "version": VERSION,
        "prompt": file.name,
        "target": plan.goal.target,
        "most_agent_calls": plan.max_calls,
        "split": {
            "training": [{"suite": case.suite, "id": case.id} for case in plan.split.training],
            "held_out": [{"suite": case.suite, "id": case.id} for case in plan.split.held_out],
        },
        "warnings": plan.list_warnings(),
    }


def serialize_result(
    result: ImprovementResult, plan: ImprovementPlan, budget: OptimizationBudget
) -> dict[str, Json]:
    final_score = result.start_score
    held_out = None
    if result.estimate:
        change = result.estimate.change
        held_out = {
            "distinct_cases": len(plan.split.held_out_groups),
            "before": result.estimate.before,
            "after": result.estimate.after,
            "change": {"estimate": change.estimate, "low": change.low, "high": change.high},
            "worse": list(result.estimate.worse),
        }
        if result.outcome is ImprovementOutcome.IMPROVED:
            final_score = result.estimate.after
    test = None
    if result.test:
        test = {
            "better": result.test.better,
            "worse": len(result.test.worse),
            "p_value": result.test.p_value,
            "needed": SIGNIFICANCE_LEVEL,
        }
    return {
        "outcome": result.outcome,
        "exit_code": result.exit_code,
        "reason": result.error.message if result.error else result.reason,
        "stopped": result.stopped,
        "target_reached": final_score is not None and final_score >= plan.goal.target,
        "start_score": result.start_score,
        "held_out": held_out,
        "test": test,
        "rounds": list(map(_serialize_round, result.rounds)),
        "agent_calls": budget.agent_calls,
        "judge_calls": budget.judge_calls,
        "optimizer_calls": budget.optimizer_calls,
        "cost_usd": budget.cost_usd,
    }


def count_earlier_tests(reports: Iterable[Path], plan: ImprovementPlan, file: PromptFile) -> int:
    """Count the stored reports that tested this prompt on some of these held-out cases without success.

    `reports` must be oldest first. A success resets the count, and an unreadable report is ignored.
    """
    held_out = {case.key for case in plan.split.held_out}
    failed_tests = 0
    for path in reports:
        with suppress(OSError, ValueError, KeyError, TypeError):
            report = json.loads(path.read_bytes())
            if Path(report["prompt"]).name != Path(file.name).name or not report["test"]:
                continue
            if not held_out.intersection((case["suite"], case["id"]) for case in report["split"]["held_out"]):
                continue
            if report["outcome"] == ImprovementOutcome.IMPROVED:
                failed_tests = 0
            else:
                failed_tests += 1
    return failed_tests


def _serialize_round(search_round: SearchRound) -> Json:
    attempts = [
        {
            "edit": {"find": attempt.edit.find, "replace": attempt.edit.replace},
            "taken": attempt.accepted,
            "rejected": attempt.rejection,
            "left_out": attempt.pruned,
        }
        for attempt in search_round.attempts
    ]
    return {
        "number": search_round.number,
        "diagnosis": search_round.diagnosis,
        "problem": search_round.problem,
        "attempts": attempts,
        "score": search_round.score,
    }


def _format_attempt(attempt: EditAttempt) -> str:
    edit = attempt.edit
    if edit.replace:
        summary = say("{}", truncate(edit.replace, _MAX_EDIT_CHARACTERS))
    else:
        summary = say("remove {}", truncate(edit.find, _MAX_EDIT_CHARACTERS))
    if attempt.accepted:
        outcome = "taken"
    elif attempt.rejection:
        outcome = f"rejected: {attempt.rejection}"
    else:
        outcome = "not fully tried"
    return f"  {format_phrase(summary)}  {outcome}"


def _format_spending(budget: OptimizationBudget, stopped: SearchStop | None) -> str:
    parts = [pluralize(budget.agent_calls, "agent call"), pluralize(budget.optimizer_calls, "optimiser call")]
    if budget.judge_calls:
        parts.append(pluralize(budget.judge_calls, "judge call"))
    if budget.cost_usd is None:
        parts.append("cost unknown")
    else:
        parts.append(format_amount("usd", budget.cost_usd))
    if stopped:
        parts.append(f"stopped at {_STOP_LABELS[stopped]}")
    return " · ".join(parts)


def _format_comparison(comparison: HeldOutComparison) -> str:
    change = comparison.change
    return (
        f"{comparison.before:.0%} → {comparison.after:.0%}, {_format_points(change.estimate)} points"
        f" (95% interval {_format_points(change.low)} to {_format_points(change.high)})"
    )


def _format_points(change: float) -> str:
    return f"{round(100 * change):+}".replace("-", "−")


def _format_odds(probability: float) -> str:
    if probability < 1e-6:
        return "less than once in a million"
    if probability > 0.1:
        return f"{probability:.0%} of the time"
    return f"once in {1 / probability:,.0f}"
