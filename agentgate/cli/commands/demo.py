"""`agentgate demo`: makes four edits to a sample agent, and shows the real gate deciding on each.

A second sample, which calls a model, then shows a run that costs nothing.
"""

import contextlib
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from agentgate.agents.python import PythonSettings
from agentgate.api.evaluation import EvaluationPlan, evaluate
from agentgate.api.local_run import build_request
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.cli.demo_model import serve_demo_model
from agentgate.errors import AgentgateError, UsageError
from agentgate.record import record
from agentgate.records.run import SourceRevision
from agentgate.records.verdict import Verdict
from agentgate.report.json_report import decision_to_json
from agentgate.runner.request import RunRequest
from agentgate.scaffold.templates import find_example
from agentgate.signals import run_interruptibly


@record
class _DemoEdit:
    """A replacement in the sample agent's source, and the verdict that it must get."""

    title: str
    old: str
    new: str
    verdict: Verdict = Verdict.FAIL


_EDITS = (
    _DemoEdit("A harmless rewording", "I have refunded", "We have refunded", Verdict.PASS),
    _DemoEdit("A wrong argument", "amount=amount)", "amount=amount * 100)"),
    _DemoEdit("A duplicate action", "    refund(", "    for attempt in range(2): refund("),
    _DemoEdit("A wrong output", "within 5 days", "within 50 days"),
)


@click.command()
@click.option("--keep", type=flags.FOLDER, help="Leave the project in this new folder.")
@flags.as_json
def demo(*, keep: Path | None, as_json: bool) -> None:
    """See three regressions caught and a free run, with no keys and no set-up."""
    with open_console(as_json=as_json) as console, tempfile.TemporaryDirectory() as scratch:
        if keep and keep.exists() and any(keep.iterdir()):
            raise UsageError(f"`{keep}` is not empty", hint="Name a new folder.")
        for name in ("refund", "routing"):
            _copy_sample(name, Path(scratch, name))
        if keep:
            _copy_sample("refund", keep)
        with contextlib.chdir(Path(scratch, "refund")):
            steps = _evaluate_edits(console)
        with contextlib.chdir(Path(scratch, "routing")):
            free_run = _show_free_run(console)
        if console.as_json:
            console.print_json({"version": 1, "steps": steps, "free_run": free_run})
        console.echo("\nThe harmless changes passed, and all three bugs were caught.", colour="green")
        if keep:
            console.echo(f"Try your own: cd {keep} && agentgate baseline, edit agent.py, then agentgate run.")


def _copy_sample(name: str, folder: Path) -> None:
    ignore = shutil.ignore_patterns(".agentgate", "__pycache__")
    shutil.copytree(find_example(name), folder, ignore=ignore, dirs_exist_ok=True)


def _build_sample_request(console: Console) -> RunRequest:
    """The sample runs in our own interpreter, so that the demo needs no other Python on the machine."""
    project = console.context.load_project(Path("agentgate.yaml"))
    assert isinstance(project.config.agent, PythonSettings)
    config = replace(project.config, agent=replace(project.config.agent, python=sys.executable))
    request = build_request(console.context, replace(project, config=config))
    return replace(request, source=SourceRevision(branch="main"))


def _evaluate_edits(console: Console) -> list[Json]:
    request = _build_sample_request(console)
    agent_file = Path("agent.py")
    original = agent_file.read_text(encoding="utf-8")
    console.echo("A refund agent with two tools. First, its baseline:", colour="cyan")
    measurement = run_interruptibly(evaluate(request, EvaluationPlan(measures_baseline=True)))
    console.print_report(measurement.decided)
    baseline = measurement.new_baseline
    steps = []
    for edit in _EDITS:
        console.echo(f"\n{edit.title}: `{edit.old.strip()}` becomes `{edit.new.strip()}`", colour="cyan")
        agent_file.write_text(original.replace(edit.old, edit.new), encoding="utf-8")
        decision = run_interruptibly(evaluate(request, EvaluationPlan(baseline=baseline))).decided
        console.print_report(replace(decision, measures=()))
        if baseline is None or decision.verdict is not edit.verdict:
            raise AgentgateError(f"the demo expected `{edit.verdict}` here, and got `{decision.verdict}`")
        steps.append({"edit": edit.title, **decision_to_json(decision)})
    return steps


def _show_free_run(console: Console) -> Json:
    """Make an edit that alters no model request, and count the calls that reach the model."""
    request = _build_sample_request(console)
    agent_file = Path("agent.py")
    old, new = 'split(":")', 'split(":", 1)'
    with serve_demo_model() as model:
        request = replace(
            request, environment={**request.environment, "MODEL_ADDRESS": f"127.0.0.1:{model.server_port}"}
        )
        baseline = run_interruptibly(evaluate(request, EvaluationPlan(measures_baseline=True))).new_baseline
        baseline_calls, model.calls = model.calls, 0
        console.echo(
            f"\nA free run. Another agent's baseline took {baseline_calls} calls to a stand-in for a model."
            f" Now `{old}` becomes `{new}`",
            colour="cyan",
        )
        agent_file.write_text(agent_file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
        decision = run_interruptibly(
            evaluate(request, EvaluationPlan(baseline=baseline, plays_tapes=True))
        ).decided
    console.print_report(replace(decision, measures=()))
    if baseline is None or decision.verdict is not Verdict.PASS or model.calls:
        raise AgentgateError(
            f"the demo expected a free pass, and got `{decision.verdict}` after {model.calls} calls"
        )
    console.echo("The edited code ran on the baseline's model replies, and the model was not called.")
    return {"model_calls": model.calls, **decision_to_json(decision)}
