"""Blocking wrappers for the callers that have not yet moved to `evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from agentgate.agents.consensus import ConsensusSettings
from agentgate.api import base_policy, calibration, consensus, evaluation, goldens, recording, tracing
from agentgate.api.evaluation import Evaluation, EvaluationPlan, evaluate
from agentgate.canonical import Json
from agentgate.datasets.labels import LabelledOutput
from agentgate.records.case import Case
from agentgate.records.checks import Check
from agentgate.records.model_settings import ModelSettings
from agentgate.records.run import Run
from agentgate.records.trace import Trace
from agentgate.records.verdict import Decision
from agentgate.redact import Redactor
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.signals import run_interruptibly

INTERRUPTED = "the run was interrupted"


def _evaluate(
    request: RunRequest, baseline: Run | None, measures: bool, accept: Sequence[str] = ()
) -> Evaluation:
    plan = EvaluationPlan(
        baseline=baseline,
        measures_baseline=measures,
        accept=tuple(accept),
        shard=request.shard,
        resume_from=request.earlier,
    )
    return run_interruptibly(evaluate(request, plan))


def judge(request: RunRequest, baseline: Run | None) -> Decision:
    return _evaluate(request, baseline, False).decided


def judge_together(requests: Sequence[RunRequest]) -> list[Decision]:
    return run_interruptibly(evaluation.evaluate_together(requests))


def measure(
    request: RunRequest, previous: Run | None, accept: Sequence[str] = ()
) -> tuple[Decision, Run | None]:
    done = _evaluate(request, previous, True, accept)
    return done.decided, done.new_baseline


def run_shard(request: RunRequest, *, first_baseline: bool = False) -> Run:
    measures = bool(request.shard and request.shard.for_baseline)
    previous = outline(request) if measures and not first_baseline else None
    return _evaluate(request, previous, measures).run


def require_keys(request: RunRequest) -> None:
    run_interruptibly(evaluation.require_keys(request))


def outline(request: RunRequest) -> Run:
    return run_interruptibly(evaluation.describe_run(request))


def under_the_base(request: RunRequest, offer: BaseSource, named: Path) -> RunRequest:
    return run_interruptibly(base_policy.apply_base_policy(request, offer, named))


def judge_rows(
    rows: Sequence[tuple[LabelledOutput, Check]],
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
    concurrency: int,
) -> tuple[list[calibration.RowVerdict], float | None]:
    return run_interruptibly(calibration.judge_labelled_rows(rows, settings, environment, mask, concurrency))


def ask_for_consensus(
    agent: ConsensusSettings,
    text: str,
    settings: ModelSettings,
    environment: Mapping[str, str],
    mask: Redactor,
) -> tuple[Json, float | None]:
    return run_interruptibly(consensus.ask_consensus(agent, text, settings, environment, mask))


def update_goldens(request: RunRequest) -> goldens.GoldenUpdate:
    return run_interruptibly(goldens.update_goldens(request))


def record_cases(request: RunRequest, *, fresh: bool) -> recording.RecordingResult:
    return run_interruptibly(recording.record_cases(request, fresh=fresh))


def trace_case(request: RunRequest, case: Case, *, is_case: bool, checks: bool) -> Trace:
    return run_interruptibly(tracing.trace_case(request, case, is_case=is_case, checks=checks))
