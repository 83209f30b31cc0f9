"""The report that `--json` prints: a decision, or the error that prevented one, as one JSON object."""

import dataclasses

from agentgate import limits
from agentgate.canonical import Json
from agentgate.errors import AgentgateError
from agentgate.records.blob import BlobUnavailable
from agentgate.records.reply import ToolCall
from agentgate.records.trial import COMPLETED_OUTCOMES, Outcome, Trial
from agentgate.records.verdict import CaseChange, CaseResult, Decision, Reason, Verdict, Violation
from agentgate.report.figures import (
    count_agent_calls,
    sum_agent_cost,
    sum_grading_usage,
    sum_simulation_usage,
)
from agentgate.report.reuse import reuse_to_json
from agentgate.report.view_builder import build_assurance, build_headline

FORMAT_VERSION = 1
_MAX_TRANSCRIPT_BYTES = 20 * limits.MB


class _TranscriptReader:
    """Reads the tool calls of failed trials for one report, which is built in memory, up to a limit."""

    def __init__(self) -> None:
        self._bytes_left = _MAX_TRANSCRIPT_BYTES

    def calls_to_json(self, trial: Trial) -> dict[str, Json]:
        size = sum(blob.size for blob in trial.reply_blobs)
        if size > self._bytes_left:
            return {"transcript_unavailable": "this report has no room for it; the file of `--out` has it"}
        self._bytes_left -= size
        try:
            calls = [_call_to_json(call) for reply in trial.replies for call in reply.known_calls]
        except BlobUnavailable as error:
            return {"transcript_unavailable": error.cause}
        return {"tool_calls": calls} if calls else {}


def decision_to_json(decision: Decision) -> dict[str, Json]:
    run = decision.run
    baseline = decision.baseline
    transcripts = _TranscriptReader()
    judge_calls, judge_cost = sum_grading_usage(run)
    simulator_calls, simulator_cost = sum_simulation_usage(run)
    return {
        "version": FORMAT_VERSION,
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
        "simulator_calls": simulator_calls,
        "simulator_cost_usd": simulator_cost,
        "reuse": reuse_to_json(decision),
        "seconds": run.seconds,
        "reasons": [_reason_to_json(decision, reason) for reason in decision.reasons],
        "notes": [_reason_to_json(decision, note) for note in decision.notes],
        "sensitivity": decision.sensitivity and dataclasses.asdict(decision.sensitivity),
        "suites": [dataclasses.asdict(suite) for suite in decision.suites],
        "measures": [dataclasses.asdict(mean) for mean in decision.measures],
        "cases": [_case_to_json(case, transcripts) for case in decision.cases],
        "violations": [_violation_to_json(decision, violation) for violation in decision.violations],
    }


def error_to_json(error: AgentgateError) -> dict[str, Json]:
    place = error.place
    return {
        "version": FORMAT_VERSION,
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


def list_failure_messages(case: CaseResult) -> list[str]:
    """Return each different thing that went wrong. Outages are listed only if no trial was completed."""
    if case.change is CaseChange.REMOVED:
        return []
    trials = case.record.head_trials() or case.record.shown_trials()
    has_completed_trial = any(trial.outcome in COMPLETED_OUTCOMES for trial in trials)
    errors = dict.fromkeys(
        trial.error
        for trial in trials
        if trial.error and (trial.outcome is not Outcome.OUTAGE or not has_completed_trial)
    )
    failures = dict.fromkeys(failure for trial in trials for failure in trial.failures)
    return [*(str(failure.message()) for failure in failures), *errors]


def _reason_to_json(decision: Decision, reason: Reason) -> Json:
    return {
        "verdict": reason.verdict,
        "cause": reason.cause,
        "message": str(reason.headline),
        "details": [str(detail) for detail in reason.details],
        "cases": [decision.cases[index].record.id for index in reason.cases],
        "log": reason.log,
        "advice": str(reason.advice),
    }


def _case_to_json(case: CaseResult, transcripts: _TranscriptReader) -> Json:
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
    if case.change is CaseChange.REMOVED:
        # Its record is the baseline's, whose trials are not this run's results.
        return data
    trials = record.shown_trials()
    if trials:
        data["score"] = sum(trial.score for trial in trials) / len(trials)
        if trials[0].marks:
            data["marks"] = [dataclasses.asdict(score) for score in trials[0].marks]
        if trials[0].turn_scores:
            data["turn_scores"] = trials[0].turn_scores
        if dialogue := min(trials, key=lambda trial: trial.passed).dialogue:
            data["user"] = dataclasses.asdict(dialogue)
    if case.seen.passes < len(record.trials or trials):
        crashes = [trial for trial in trials if trial.outcome is Outcome.CRASHED]
        data["crashes"] = len(crashes)
        data["messages"] = list_failure_messages(case)
        data["stderr"] = crashes[0].stderr if crashes else ""
        failed = [
            trial for trial in record.head_trials() or trials if not trial.passed and trial.kept_replies
        ]
        if failed:
            data |= transcripts.calls_to_json(failed[0])
    return data


def _call_to_json(call: ToolCall) -> Json:
    error = call.problem or None
    return {"name": call.name, "args": call.args, "result": call.result, "error": error, "seen": call.seen}


def _violation_to_json(decision: Decision, violation: Violation) -> Json:
    record = decision.cases[violation.case].record
    assertions = []
    if result := violation.trial.contract_result(violation.contract):
        assertions = [
            {
                "type": assertion.assertion,
                "observed": assertion.observed,
                "cause": str(assertion.failure.message()),
                "message": assertion.message,
            }
            for assertion in result.observations
            if assertion.failure
        ]
    return {
        "contract": violation.contract,
        "suite": record.suite,
        "case": record.id,
        "failure_mode": violation.failure_mode,
        "verdict": violation.verdict,
        "in_baseline": violation.in_baseline,
        "assertions": assertions,
    }
