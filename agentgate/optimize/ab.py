"""Two prompts through the gate: A as the baseline, B as the change."""

from dataclasses import replace

from agentgate.api import evaluation
from agentgate.api.legacy import judge, measure
from agentgate.api.request import RunRequest
from agentgate.optimize.measurement import OptimizationBudget
from agentgate.optimize.prompt_file import PromptFile
from agentgate.optimize.workspace import open_workspace
from agentgate.phrase import format_amount, pluralize, say
from agentgate.records.run import CaseSelection, SourceRevision
from agentgate.records.verdict import Cause, Decision, Verdict


def compare_prompts(request: RunRequest, slot: PromptFile, a: PromptFile, b: PromptFile) -> Decision:
    """`slot` is the file that the agent reads. It is not written. The project has only the chosen cases."""
    with open_workspace(request, slot) as stage:

        def asking(prompt: PromptFile) -> RunRequest:
            source = SourceRevision(branch=prompt.name)
            return replace(request, project=stage.with_prompt(prompt.text), source=source)

        first, baseline = measure(replace(asking(a), selection=CaseSelection()), None)
        # That A passes nothing is a finding about A, and B can still be set against it.
        hopeless = all((it.verdict, it.cause) == (Verdict.FAIL, Cause.NOTHING_PASSED) for it in first.reasons)
        if baseline is None and not hopeless:
            return evaluation.with_note(first, say("A, {}, could not be measured, so B was not run", a.name))
        stage.check_read()
        decision = judge(asking(b), baseline or first.run)
        if any(trial.reply_id for trial in decision.run.trials()):
            stage.check_read()
    spent = OptimizationBudget()
    spent.pay_for(first.run)
    cost = f" ({format_amount('usd', spent.cost_usd)})" if spent.cost_usd else ""
    words = (
        f"B is {{}}. The baseline is A, {{}}, measured with {pluralize(spent.agent_calls, 'more call')}{cost}"
    )
    return evaluation.with_note(decision, say(words, b.name, a.name))
