"""`record`, `trace` and `wrapper`."""

import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import click

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.cli.console import Console, console
from agentgate.cli.run import options_for, request_for
from agentgate.engine.storable import Storable
from agentgate.errors import Place, UsageError
from agentgate.load.selection import select
from agentgate.model.case import Case, Options, Project
from agentgate.model.reply import Reply
from agentgate.model.run import Outcome, Selection
from agentgate.model.spec import written
from agentgate.model.verdict import Verdict
from agentgate.phrase import amount, clip, count
from agentgate.pipeline import gating, recording
from agentgate.proxy.account import Entry

_EXITS = {Outcome.PASSED: Verdict.PASS, Outcome.CRASHED: Verdict.FAIL, Outcome.OUTAGE: Verdict.ERROR}
_LINE = 200


def record(
    *,
    config: Path,
    fresh: bool,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
) -> None:
    with console(as_json=False) as shell:
        project = shell.load(config, Options(goldens_may_be_missing=True))
        request = request_for(shell, project, concurrency, Selection(suites, cases, tags))
        done = recording.record(request, fresh=fresh)
        shell.clear_progress()
        for path in done.written:
            shell.say(f"Wrote {path}")
        warnings = [
            *(f"{note}." for note in done.run.notes),
            *(f"No call reached the proxy in {name}, so its recording is empty." for name in done.empty),
            *(f"{path} belongs to no case, and can be deleted." for path in done.orphans),
            *(f"Did not record {name}: {why}" for name, why in done.left.items()),
        ]
        for warning in warnings:
            shell.say(warning, err=True)
        shell.say(f"{count(len(done.written), 'recording')} written, {len(done.unchanged):,} unchanged.")
        if done.written:
            shell.say("No check has run. Read the files, then try them with `agentgate run --replay`.")
        sys.exit(Verdict.ERROR.exit_code if done.left else 0)


def trace(
    *,
    config: Path,
    case: str | None,
    text: str | None,
    suite: str | None,
    replay: bool,
    replay_tools: bool,
    as_json: bool,
) -> None:
    with console(as_json=as_json) as shell:
        options = options_for(None, "live", replay, replay_tools)
        project = shell.load(config, replace(options, goldens_may_be_missing=True))
        ran, run, calls = recording.trace(request_for(shell, project), _chosen(project, case, text, suite))
        trial = ran.trials[-1] if ran.trials else None
        reply = (trial and trial.reply) or Reply(None)
        passed = trial is not None and trial.passed
        data = {
            "steps": [_step(entry, Storable(mask)) for entry, mask in calls],
            "output": reply.output,
            "tool_calls": written(reply.tool_calls),
            "not_run": written(reply.not_run),
            "tokens": trial and trial.usage.tokens,
            "cost_usd": trial and trial.usage.cost_usd,
            "error": "" if passed else gating.why_unanswered(ran, run),
            "log": trial.stderr if trial else run.stop and run.stop.detail,
        }
        shell.clear_progress()
        shell.print_json(data) if as_json else _show(shell, data)
        sys.exit(_EXITS.get(trial.outcome if trial else Outcome.OUTAGE, Verdict.INCOMPLETE).exit_code)


def wrapper(*, language: str) -> None:
    name = "agentgate_tools.py" if language == "python" else "agentgate_tools.mjs"
    click.echo(files("agentgate.proxy.scripts").joinpath(name).read_bytes(), nl=False)


def _chosen(project: Project, case: str | None, text: str | None, suite: str | None) -> Case:
    if (case is None) == (text is None):
        raise UsageError("give either `--case` or `--input`")
    found = select(project.cases, Selection((suite,) if suite else (), (case,) if case else ()))
    if text is not None:
        if project.options.replay:
            raise UsageError("only a case has a recording", hint="Use `--case`.")
        return Case(found[0].suite, "trace", (text,), {}, Place("the command line"))
    if len(found) > 1:
        raise UsageError(f"`{case}` names {len(found):,} cases", hint="Name one, with `--suite` if need be.")
    return found[0]


def _step(entry: Entry, keep: Storable) -> Json:
    call, done, tool = entry.call, entry.reading.completion, entry.tool
    step = {"kind": call.kind, "name": tool.name if tool else call.name, "ms": call.ms}
    if tool:
        step |= {"args": tool.args, "result": tool.result}
    if done:
        asked = [{"name": wish.name, "args": wish.args} for wish in done.tool_calls]
        step |= {
            "model": done.model_version,
            "tokens": written(done.tokens),
            "text": done.text,
            "asked": asked,
        }
    error = (call.miss and f"it {call.miss}") or entry.reading.outage or (tool and tool.error)
    return keep.value(step | {"request": call.request(), "error": str(error or "")})


def _show(shell: Console, data: Json) -> None:
    def line(label: str, value: Json) -> None:
        shell.say(f"   {label} {clip(canonical.show(value), _LINE)}")

    for number, step in enumerate(data["steps"], 1):
        tokens = step.get("tokens")
        spent = f", {tokens['input']:,} + {tokens['output']:,} tokens" if tokens else ""
        name = " ".join(filter(None, (step["kind"], step["name"], step.get("model"))))
        shell.say(f"{number}. {name} ({step['ms']:,} ms{spent})")
        for wish in step.get("asked", ()):
            line(f"asked for {wish['name']}", wish["args"])
        for label, key in (("ran with", "args"), ("gave", "result"), ("said", "text"), ("failed:", "error")):
            if step.get(key) not in (None, ""):
                line(label, step[key])
    if not data["steps"]:
        shell.say("No call reached the proxy.")
    calls = data["tool_calls"]
    listed = ", ".join(f"{call['name']} ({call.get('seen', 'reported')})" for call in calls or ())
    shell.say(f"Tool calls: {'unknown' if calls is None else listed or 'none'}")
    if data["not_run"]:
        shell.say(f"Asked for and not run: {', '.join(call['name'] for call in data['not_run'])}")
    shell.say(f"Cost: {'unknown' if data['cost_usd'] is None else amount('usd', data['cost_usd'])}")
    if data["error"]:
        shell.say(f"No answer: {data['error']}\n{data['log'] or ''}".rstrip())
    else:
        shell.say(f"Output: {canonical.as_text(data['output'])}")
