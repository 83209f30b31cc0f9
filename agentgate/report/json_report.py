"""The report as one JSON object, for programs."""

import dataclasses

from agentgate.canonical import Json
from agentgate.errors import AgentgateError
from agentgate.records.trial import COMPLETED_OUTCOMES, Outcome
from agentgate.records.verdict import CaseResult, Decision, Reason, Verdict, Violation
from agentgate.report.figures import count_agent_calls, sum_agent_cost, sum_grading_usage
from agentgate.report.view_builder import build_assurance, build_headline

VERSION = 1


def decision_to_json(decision: Decision) -> dict[str, Json]:
    run, baseline = decision.run, decision.baseline
    judge_calls, judge_cost = sum_grading_usage(run)
    return {
        "version": VERSION,
        "verdict": decision.verdict,
        "exit_code": decision.exit_code,
        "headline": str(build_headline(decision)),
        "assurance": str(build_assurance(decision)) or None,
        "report_only": decision.report_only,
        "run": run.id,
        "commit": run.source.commit or None,
        "baseline": baseline and {"run": baseline.id, "commit": baseline.source.commit or None},
        "agent_calls": count_agent_calls(run),
        "cost_usd": sum_agent_cost(run),
        "judge_calls": judge_calls,
        "judge_cost_usd": judge_cost,
        "seconds": run.seconds,
        "reasons": [_reason(decision, reason) for reason in decision.reasons],
        "notes": [_reason(decision, note) for note in decision.notes],
        "sensitivity": decision.sensitivity and dataclasses.asdict(decision.sensitivity),
        "suites": [dataclasses.asdict(suite) for suite in decision.suites],
        "measures": [dataclasses.asdict(measure) for measure in decision.measures],
        "cases": [_case(case) for case in decision.cases],
        "violations": [_violation(decision, violation) for violation in decision.violations],
    }


def error_to_json(error: AgentgateError) -> dict[str, Json]:
    place = error.place
    return {
        "version": VERSION,
        "verdict": Verdict.ERROR,
        "exit_code": error.exit_code,
        "error": {
            "message": error.message,
            "file": place and place.file,
            "line": place and place.line,
            "hint": error.hint,
        },
        "cases": [],
        "violations": [],
    }


def messages(case: CaseResult) -> list[str]:
    """Each different thing that went wrong in the case's trials."""
    trials = case.record.head_trials() if case.change != "removed" else []
    answered = any(trial.outcome in COMPLETED_OUTCOMES for trial in trials)
    errors = (
        trial.error
        for trial in trials
        if trial.error and (trial.outcome is not Outcome.OUTAGE or not answered)
    )
    failures = dict.fromkeys(failure for trial in trials for failure in trial.failures)
    return [*(str(failure.message()) for failure in failures), *dict.fromkeys(errors)]


def _reason(decision: Decision, reason: Reason) -> Json:
    return {
        "verdict": reason.verdict,
        "cause": reason.cause,
        "message": str(reason.headline),
        "details": [str(detail) for detail in reason.details],
        "cases": [decision.cases[index].record.id for index in reason.cases],
        "log": reason.log,
        "advice": str(reason.advice),
    }


def _case(case: CaseResult) -> Json:
    record = case.record
    data: dict[str, Json] = {
        "suite": record.suite,
        "id": record.id,
        "passes": case.seen.passes,
        "trials": case.seen.trials,
        "change": case.change,
        "status": case.status,
        "baseline": case.history and {"passes": case.history.passes, "trials": case.history.trials},
    }
    if samples := record.completed_trials() if case.change != "removed" else []:
        data["score"] = sum(trial.score for trial in samples) / len(samples)
        data |= {"marks": [dataclasses.asdict(mark) for mark in samples[0].marks]} if samples[0].marks else {}
        data |= {"turn_scores": samples[0].turn_scores} if samples[0].turn_scores else {}
    if case.seen.passes < len(record.trials) and case.change != "removed":
        crashes = [trial for trial in record.completed_trials() if trial.outcome is Outcome.CRASHED]
        data |= {
            "crashes": len(crashes),
            "messages": messages(case),
            "stderr": crashes[0].stderr if crashes else "",
        }
    return data


def _violation(decision: Decision, violation: Violation) -> Json:
    record = decision.cases[violation.case].record
    result = violation.trial.contract_result(violation.contract)
    return {
        "contract": violation.contract,
        "suite": record.suite,
        "case": record.id,
        "failure_mode": violation.failure_mode,
        "verdict": violation.verdict,
        "in_baseline": violation.in_baseline,
        "assertions": [
            {
                "type": seen.assertion,
                "observed": seen.observed,
                "cause": str(seen.failure.message()),
                "message": seen.message,
            }
            for seen in (result.observations if result else ())
            if seen.failure
        ],
    }
