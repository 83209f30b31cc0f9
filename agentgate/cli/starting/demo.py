"""`demo`: real edits to a real agent, judged by the same pipeline as any other project."""

import contextlib
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from agentgate.agents.python import PythonSettings
from agentgate.api.legacy import judge, measure
from agentgate.cli.console import Console, open_console
from agentgate.cli.run import request_for
from agentgate.errors import AgentgateError, UsageError
from agentgate.record import record
from agentgate.records.run import SourceRevision
from agentgate.records.verdict import Verdict
from agentgate.report.json_report import decision_to_json
from agentgate.runner.request import RunRequest
from agentgate.scaffold.templates import find_example


@record
class _Edit:
    title: str
    old: str
    new: str
    verdict: Verdict = Verdict.FAIL


_EDITS = (
    _Edit("A harmless rewording", "I have refunded", "We have refunded", Verdict.PASS),
    _Edit("A wrong argument", "amount=amount)", "amount=amount * 100)"),
    _Edit("A duplicate action", "    refund(", "    for attempt in range(2): refund("),
    _Edit("A wrong output", "within 5 days", "within 50 days"),
)


def demo(*, keep: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell, tempfile.TemporaryDirectory() as scratch:
        if keep and keep.exists() and any(keep.iterdir()):
            raise UsageError(f"`{keep}` is not empty", hint="Name a new folder.")
        for folder in filter(None, (Path(scratch), keep)):
            ignore = shutil.ignore_patterns(".agentgate", "__pycache__")
            shutil.copytree(find_example("refund"), folder, ignore=ignore, dirs_exist_ok=True)
        with contextlib.chdir(scratch):
            _play(shell)
        shell.echo("\nThe harmless change passed, and all three bugs were caught.", colour="green")
        if keep:
            shell.echo(f"Try your own: cd {keep} && agentgate baseline, edit agent.py, then agentgate run.")


def _request(shell: Console) -> RunRequest:
    project = shell.load_project(Path("agentgate.yaml"))
    assert isinstance(project.config.agent, PythonSettings)
    config = replace(project.config, agent=replace(project.config.agent, python=sys.executable))
    return replace(request_for(shell, replace(project, config=config)), source=SourceRevision(branch="main"))


def _play(shell: Console) -> None:
    request, agent = _request(shell), Path("agent.py")
    original = agent.read_text(encoding="utf-8")
    shell.echo("A refund agent with two tools. First, its baseline:", colour="cyan")
    first, baseline = measure(request, None)
    shell.print_report(first)
    steps = []
    for edit in _EDITS:
        shell.echo(f"\n{edit.title}: `{edit.old.strip()}` becomes `{edit.new.strip()}`", colour="cyan")
        agent.write_text(original.replace(edit.old, edit.new), encoding="utf-8")
        decision = judge(request, baseline)
        shell.print_report(replace(decision, measures=()))
        if baseline is None or decision.verdict is not edit.verdict:
            raise AgentgateError(f"the demo expected `{edit.verdict}` here, and got `{decision.verdict}`")
        steps.append({"edit": edit.title, **decision_to_json(decision)})
    if shell.as_json:
        shell.print_json({"version": 1, "steps": steps})
