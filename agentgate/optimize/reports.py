"""What `pipeline improve` did, for a person and for a program."""

import dataclasses
import difflib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentgate.canonical import Json
from agentgate.optimize.improver import (
    SIGNIFICANCE_LEVEL,
    HeldOutComparison,
    ImprovementOutcome,
    ImprovementPlan,
    ImprovementResult,
)
from agentgate.optimize.measurement import OptimizationBudget
from agentgate.optimize.prompt_file import PromptFile
from agentgate.optimize.search import SearchRound
from agentgate.phrase import format_amount, list_names, pluralize, say, truncate
from agentgate.report.terminal import format_phrase

VERSION = 1
FORMAT = "agentgate-improve"


def format_plan(plan: ImprovementPlan, file: PromptFile) -> str:
    training, held = len(plan.split.training), len(plan.split.held_out)
    return (
        f"{file.name}: {pluralize(training, 'case')} to learn from and {held:,} held out,"
        f" {pluralize(plan.goal.runs, 'trial')} each. Up to {plan.max_calls:,} agent calls."
    )


def serialize_plan(plan: ImprovementPlan, file: PromptFile) -> dict[str, Json]:
    sides = {"training": plan.split.training, "held_out": plan.split.held_out}
    return {
        "version": VERSION,
        "prompt": file.name,
        "target": plan.goal.target,
        "most_agent_calls": plan.max_calls,
        "split": {side: [{"suite": c.suite, "id": c.id} for c in cases] for side, cases in sides.items()},
        "warnings": plan.warnings(),
    }


def count_earlier_tests(reports: Iterable[Path], plan: ImprovementPlan, file: PromptFile) -> int:
    """`reports` are oldest first. One that cannot be read does not count."""
    held, tests = {case.key for case in plan.split.held_out}, 0
    for path in reports:
        with suppress(OSError, ValueError, KeyError, TypeError):
            report = json.loads(path.read_bytes())
            keys = ((case["suite"], case["id"]) for case in report["split"]["held_out"])
            if (
                Path(report["prompt"]).name == Path(file.name).name
                and report["test"]
                and held.intersection(keys)
            ):
                tests = 0 if report["outcome"] == ImprovementOutcome.IMPROVED else tests + 1
    return tests


def format_round(done: SearchRound) -> str:
    diagnosis = format_phrase(say("{}", done.diagnosis)) if done.diagnosis else ""
    lines = [f"Round {done.number}: {'; '.join(filter(None, (diagnosis, done.problem)))}"]
    for attempt in done.attempts:
        edit = attempt.edit
        what = format_phrase(
            say("{}", truncate(edit.replace, 70))
            if edit.replace
            else say("remove {}", truncate(edit.find, 70))
        )
        fate = f"rejected: {attempt.rejected}" if attempt.rejected else "not fully tried"
        lines.append(f"  {what}  {'taken' if attempt.taken else fate}")
    if any(attempt.taken for attempt in done.attempts):
        lines.append(f"  The training cases now score {done.score:.0%}.")
    return "\n".join(lines)


def format_diff(file: PromptFile, text: str) -> str:
    old, new = (version.removesuffix("\n").split("\n") for version in (file.text, text))
    return "\n".join(difflib.unified_diff(old, new, file.name, file.name, lineterm=""))


def format_result(
    result: ImprovementResult, plan: ImprovementPlan, purse: OptimizationBudget
) -> Iterator[str]:
    for text in (text for done in result.rounds for it in done.attempts for text in it.left_out):
        yield format_phrase(say("Left out, as the cases do as well without it: {}", truncate(text, 70)))
    if result.test and result.estimate:
        fresh = "" if result.estimate is result.test else ", in fresh trials"
        yield f"Held-out cases{fresh}: {_figure(result.estimate)}"
        test = result.test
        yield (
            f"The test: {test.better:,} better and {len(test.worse):,} worse of {len(plan.split.groups):,}."
            f" Luck does as well {_odds(test.p_value)}; an edit needs {_odds(SIGNIFICANCE_LEVEL)} or less."
        )
        if result.estimate.worse:
            yield f"Worse: {format_phrase(list_names(result.estimate.worse))}"
        if result.outcome is ImprovementOutcome.IMPROVED and result.estimate.after < plan.goal.target:
            yield f"The target of {plan.goal.target:.0%} is not reached."
    elif result.start_score is not None and result.outcome is not ImprovementOutcome.AT_TARGET:
        yield f"The prompt scores {result.start_score:.0%}."
    spent = [pluralize(purse.agent_calls, "agent call"), pluralize(purse.optimizer_calls, "optimiser call")]
    spent += [pluralize(purse.judge_calls, "judge call")] * bool(purse.judge_calls)
    spent.append("cost unknown" if purse.cost_usd is None else format_amount("usd", purse.cost_usd))
    ends = {"target": "the target", "rounds": "the round limit", "budget": "the budget"}
    ends["last_failure"] = "the last failing case"
    yield " · ".join(spent + ([f"stopped at {ends[result.stopped]}"] if result.stopped else []))


def serialize_result(
    result: ImprovementResult, plan: ImprovementPlan, purse: OptimizationBudget
) -> dict[str, Json]:
    figure, test = result.estimate, result.test
    improved = result.outcome is ImprovementOutcome.IMPROVED
    score = figure.after if figure and improved else result.start_score
    return {
        "outcome": result.outcome,
        "exit_code": result.exit_code,
        "reason": result.error.message if result.error else result.reason,
        "stopped": result.stopped,
        "target_reached": score is not None and score >= plan.goal.target,
        "start_score": result.start_score,
        "held_out": figure
        and {
            "distinct_cases": len(plan.split.groups),
            "before": figure.before,
            "after": figure.after,
            "change": dataclasses.asdict(figure.change),
            "worse": list(figure.worse),
        },
        "test": test
        and {
            "better": test.better,
            "worse": len(test.worse),
            "p_value": test.p_value,
            "needed": SIGNIFICANCE_LEVEL,
        },
        "rounds": list(map(_round_data, result.rounds)),
        "agent_calls": purse.agent_calls,
        "judge_calls": purse.judge_calls,
        "optimizer_calls": purse.optimizer_calls,
        "cost_usd": purse.cost_usd,
    }


def _round_data(done: SearchRound) -> Json:
    attempts = [
        {
            "edit": dataclasses.asdict(it.edit),
            "taken": it.taken,
            "rejected": it.rejected,
            "left_out": it.left_out,
        }
        for it in done.attempts
    ]
    return dataclasses.asdict(dataclasses.replace(done, attempts=[])) | {"attempts": attempts}


def _figure(figure: HeldOutComparison) -> str:
    estimate, low, high = (
        f"{round(100 * x):+}".replace("-", "−") for x in dataclasses.astuple(figure.change)
    )
    return f"{figure.before:.0%} → {figure.after:.0%}, {estimate} points (95% interval {low} to {high})"


def _odds(chance: float) -> str:
    if chance < 1e-6:
        return "less than once in a million"
    return f"{chance:.0%} of the time" if chance > 0.1 else f"once in {1 / chance:,.0f}"
