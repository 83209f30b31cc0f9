"""Compares two prompts with the ordinary gate: prompt A is the baseline and prompt B is the change."""

from dataclasses import replace

from agentgate.api.evaluation import EvaluationPlan, evaluate, with_note
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.prompt_file import PromptFile
from agentgate.optimize.workspace import PromptWorkspace
from agentgate.phrase import format_amount, pluralize, say
from agentgate.records.run import CaseSelection, SourceRevision
from agentgate.records.verdict import Cause, Decision, Verdict
from agentgate.runner.request import RunRequest


async def compare_prompts(
    request: RunRequest, workspace: PromptWorkspace, a: PromptFile, b: PromptFile
) -> Decision:
    """Measure a baseline with prompt `a`, and return the gate's decision about prompt `b`.

    The request's project must hold only the selected cases. The user's prompt file is not written.
    """
    request_a = replace(_prepare_request(request, workspace, a), selection=CaseSelection())
    evaluation_a = await evaluate(request_a, EvaluationPlan(measures_baseline=True, is_resumable=False))
    decision_a = evaluation_a.decided
    baseline = evaluation_a.new_baseline
    # A run that passes nothing gives no baseline. That is a finding about A, and B can still be compared.
    only_passed_nothing = all(
        reason.verdict is Verdict.FAIL and reason.cause is Cause.NOTHING_PASSED
        for reason in decision_a.reasons
    )
    if baseline is None and not only_passed_nothing:
        return with_note(decision_a, say("A, {}, could not be measured, so B was not run", a.name))
    workspace.check_prompt_was_read()

    request_b = _prepare_request(request, workspace, b)
    plan_b = EvaluationPlan(baseline=baseline or decision_a.run, is_resumable=False)
    evaluation_b = await evaluate(request_b, plan_b)
    decision = evaluation_b.decided
    if any(trial.reply_id for trial in decision.run.trials()):
        workspace.check_prompt_was_read()

    spent_on_a = OptimizationBudget()
    spent_on_a.add_run(decision_a.run)
    note = (
        f"B is {{}}. The baseline is A, {{}}, measured with {pluralize(spent_on_a.agent_calls, 'more call')}"
    )
    if spent_on_a.cost_usd:
        note += f" ({format_amount('usd', spent_on_a.cost_usd)})"
    return with_note(decision, say(note, b.name, a.name))


def _prepare_request(request: RunRequest, workspace: PromptWorkspace, prompt: PromptFile) -> RunRequest:
    """Install the prompt in the workspace, and return a request whose run is labelled with its name."""
    project = workspace.install_prompt(prompt.text)
    return replace(request, project=project, source=SourceRevision(branch=prompt.name))
