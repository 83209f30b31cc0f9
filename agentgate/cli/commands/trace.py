"""`agentgate trace`, which calls the agent once and shows every step, and its `show`, `diff` and `save`."""

import json
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from agentgate import canonical
from agentgate.api.local_run import build_request
from agentgate.api.run import build_load_options
from agentgate.api.saved_traces import check_trace_path, find_trace, redact_named_fields, save_trace
from agentgate.api.trace_diff import diff_traces, format_trace_diff
from agentgate.api.trace_inputs import build_ad_hoc_case, list_suite_choices, load_project_with_agent
from agentgate.api.tracing import trace_case, trace_verdict
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.cli.questions import ask, can_ask
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config
from agentgate.datasets.selection import select_cases
from agentgate.errors import UsageError
from agentgate.phrase import pluralize, truncate
from agentgate.records.case import Case
from agentgate.records.run import CaseSelection
from agentgate.records.spec import dump_spec
from agentgate.records.trace import Trace
from agentgate.report.trace import format_trace
from agentgate.signals import run_interruptibly
from agentgate.store.traces import encode_trace

_MAX_CHOICES_LISTED = 20

_config_option = click.option(
    "--config", type=flags.PATH, default=".", help="The project whose traces are meant."
)
_verbose_option = click.option(
    "--verbose", "-v", is_flag=True, help="Shorten nothing, and show each request."
)


@click.command()
@click.argument("name", metavar="[TRACE]", required=False)
@_config_option
@_verbose_option
@flags.as_json
def show(*, name: str | None, config: Path, verbose: bool, as_json: bool) -> None:
    """Show a trace again: a file, an id, or the latest."""
    with open_console(as_json=as_json) as console:
        _print_trace(console, find_trace(name, config), None, verbose=verbose)


@click.command()
@click.argument("old", metavar="[OLD]", required=False)
@click.argument("new", metavar="[NEW]", required=False)
@_config_option
@flags.as_json
def diff(*, old: str | None, new: str | None, config: Path, as_json: bool) -> None:
    """Compare two traces. NEW defaults to the latest, and OLD to the one before it."""
    with open_console(as_json=as_json) as console:
        old_trace = find_trace(old, config, nth_latest=2)
        new_trace = find_trace(new, config)
        if as_json:
            console.print_json(diff_traces(old_trace, new_trace))
        else:
            console.echo("\n".join(format_trace_diff(old_trace, new_trace)))


@click.command()
@click.argument("name", metavar="[TRACE]", required=False)
@_config_option
@click.option(
    "--to", type=flags.FILE, help="Add the case to this YAML or JSONL file, in place of printing it."
)
@click.option("--id", "case_id", metavar="ID", help="The new case's id.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A tag for it. May be repeated.")
@click.option("--expected", metavar="TEXT", help="What the output should have been.")
@click.option(
    "--expect",
    type=click.Choice(["both", "output", "tools", "nothing"]),
    help="What must be the same again. Both by default; nothing if the trace failed.",
)
def save(
    *,
    name: str | None,
    config: Path,
    to: Path | None,
    case_id: str | None,
    tags: tuple[str, ...],
    expected: str | None,
    expect: str | None,
) -> None:
    """Make a case of a trace: a file, an id, or the latest."""
    from agentgate.generate.case_file import format_case_as_yaml
    from agentgate.generate.saved_case import add_case_to_file, convert_trace

    with open_console() as console:
        case = convert_trace(
            find_trace(name, config),
            expect=expect,
            expected=expected,
            case_id=case_id,
            tags=tags,
            notify=console.context.notify,
        )
        if to is None:
            console.echo(format_case_as_yaml(case).rstrip("\n"))
        elif added := add_case_to_file(case, to, config, console.context):
            console.echo(f"Added `{added.id}` to {to}. Try it: agentgate run --case {shlex.quote(added.id)}")
        else:
            console.echo(f"Added the case to {to}. It runs once a suite names that file under `cases`.")


class _TraceCommand(click.Command):
    """A command that also has subcommands: its first argument is a config unless it names one of them."""

    commands = {"show": show, "diff": diff, "save": save}  # noqa: RUF012

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        if args and args[0] in self.commands:
            return self.commands[args[0]].make_context(f"{info_name} {args[0]}", args[1:], parent, **extra)
        return super().make_context(info_name, args, parent, **extra)


@click.command(
    cls=_TraceCommand, epilog="Then: `trace show`, `trace diff` and `trace save`, each with its own --help."
)
@flags.config
@click.option("--case", metavar="ID", help="The case to run.")
@click.option("--input", "text", metavar="TEXT", help="An input to run, in place of a case. - reads stdin.")
@click.option("--input-json", "json_text", metavar="JSON", help="The same, for an input that is not text.")
@click.option("--suite", metavar="NAME", help="The suite of that case, or whose agent gets the input.")
@click.option("--agent", metavar="FUNCTION", help="module:function or file.js to call. It needs no config.")
@click.option("--model", metavar="PROVIDER:MODEL", help="The model of a `prompt` agent.")
@flags.replay
@click.option("--no-checks", "--no-contracts", "no_checks", is_flag=True, help="Apply no check or contract.")
@click.option("--redact", multiple=True, metavar="WORDS", help="Mask fields named so, such as name,address.")
@click.option("--out", type=flags.FILE, help="Write the trace here, and not to .agentgate/traces.")
@_verbose_option
@flags.as_json
def trace(
    *,
    config: Path,
    case: str | None,
    text: str | None,
    json_text: str | None,
    suite: str | None,
    agent: str | None,
    model: str | None,
    replay: bool,
    replay_tools: bool,
    no_checks: bool,
    redact: tuple[str, ...],
    out: Path | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Call the agent once, and show its steps, tokens and contract results."""
    with open_console(as_json=as_json) as console:
        if sum(given is not None for given in (case, text, json_text)) > 1:
            raise UsageError("give only one of `--case`, `--input` and `--input-json`")
        if agent and model:
            raise UsageError("`--model` is for `prompt` agents, and `--agent` names a function")
        options = replace(
            build_load_options(model, "live", replay, replay_tools), goldens_may_be_missing=True
        )
        project = _load_project(console, config, options, agent)
        check_trace_path(out, project)

        turns = _parse_input(text, json_text)
        if not turns and case is None:
            turns = _ask_for_input(console, project)
        if turns:
            chosen = build_ad_hoc_case(project, _choose_suite(console, project, suite), turns)
        else:
            chosen = _choose_case(console, project, case, suite)

        request = build_request(console.context, project)
        result = run_interruptibly(trace_case(request, chosen, is_case=not turns, checks=not no_checks))
        if words := [word.strip() for listed in redact for word in listed.split(",") if word.strip()]:
            result = redact_named_fields(result, words, console.context)
        file = save_trace(result, project, out, console.context)
        _print_trace(console, result, file, verbose=verbose)
        sys.exit(trace_verdict(result).exit_code)


def _print_trace(console: Console, result: Trace, file: Path | None, *, verbose: bool) -> None:
    if not console.as_json:
        console.echo("\n".join(format_trace(result, whole=verbose)))
        if file:
            console.echo(f"Kept as {file}")
        return
    data = json.loads(encode_trace(result))
    data |= {"verdict": trace_verdict(result), "output": None, "tool_calls": None, "file": None}
    if reply := result.trial.reply:
        data |= {"output": reply.output, "tool_calls": dump_spec(reply.tool_calls)}
    if file:
        data["file"] = str(file)
    console.print_json(data)


def _load_project(console: Console, config: Path, options: LoadOptions, agent: str | None) -> Project:
    """Load the project. In a folder with no config, ask which function to call."""
    if agent is None:
        try:
            find_config(config)
        except UsageError:
            if config != Path() or not _is_interactive(console):
                raise
            agent = _ask("There is no config here. Agent (module:function or file.js)")
        else:
            return console.context.load_project(config, options)
    return load_project_with_agent(config, agent, options, console.context)


def _parse_input(text: str | None, json_text: str | None) -> tuple[Json, ...]:
    """Return the input as the turns of a case, of which there are none if no input was given."""
    given = text if json_text is None else json_text
    if given is None:
        return ()
    if given == "-":
        given = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").rstrip("\r\n")
    if json_text is None:
        return (canonical.clean(given),)
    try:
        return (canonical.parse(given),)
    except ValueError as error:
        raise UsageError(f"`--input-json` is not JSON: {error}", hint="For text, use `--input`.") from None


def _ask_for_input(console: Console, project: Project) -> tuple[Json, ...]:
    """Return the typed input as the turns of a case, or no turns if a case is to be chosen instead."""
    if not _is_interactive(console):
        hint = "Give `--case ID` or `--input TEXT`."
        raise UsageError("there is nothing to call the agent with", hint=hint)
    if project.kind != "live":
        # Only a case has recorded answers.
        return ()
    text = _ask("Input (or Enter, to choose a case)", default="") if project.cases else _ask("Input")
    if not text:
        return ()
    return (canonical.clean(text),)


def _choose_suite(console: Console, project: Project, pattern: str | None) -> str:
    names = list_suite_choices(project, pattern)
    if len(names) == 1:
        return names[0]
    if not _is_interactive(console):
        hint = f"Give `--suite` one of: {truncate(', '.join(names), 300)}."
        raise UsageError("the suites have different agents or contracts", hint=hint)
    return names[_choose_from_menu(console, "Suite", names, names)]


def _choose_case(console: Console, project: Project, pattern: str | None, suite: str | None) -> Case:
    if not project.cases:
        raise UsageError("without a config there are no cases", hint="Use `--input`.")
    selection = CaseSelection()
    if suite:
        selection = replace(selection, suites=(suite,))
    if pattern is not None:
        selection = replace(selection, cases=(pattern,))
    matches = select_cases(project.cases, selection)
    if len(matches) == 1:
        return matches[0]
    if not _is_interactive(console):
        hint = "Name one, with `--suite` if need be."
        raise UsageError(f"`{pattern}` names {len(matches):,} cases", hint=hint)
    names = [case.id for case in matches]
    if len({case.suite for case in matches}) > 1:
        names = [f"{case.suite}/{case.id}" for case in matches]
    lines = [
        f"{name}  {truncate(canonical.to_json(case.input), 60)}"
        for name, case in zip(names[:_MAX_CHOICES_LISTED], matches, strict=False)
    ]
    return matches[_choose_from_menu(console, "Case", names, lines)]


def _choose_from_menu(console: Console, noun: str, names: Sequence[str], lines: Sequence[str]) -> int:
    """Print a numbered menu, and return the index of the item whose number or name is typed."""
    for number, line in enumerate(lines[:_MAX_CHOICES_LISTED], 1):
        console.echo(f"{number:>3}. {line}", err=True)
    if len(names) > _MAX_CHOICES_LISTED:
        console.echo(f"     and {pluralize(len(names) - _MAX_CHOICES_LISTED, 'other')}", err=True)
    # Where an answer could mean several items, a full name wins, then the first case with that id.
    indexes = {str(index + 1): index for index in range(len(names))}
    indexes |= {name.rpartition("/")[2]: index for index, name in reversed(list(enumerate(names)))}
    indexes |= {name: index for index, name in enumerate(names)}
    while (answer := _ask(f"{noun} (its number or name)")) not in indexes:
        console.echo(f"There is no {noun.lower()} `{answer}`.", err=True)
    return indexes[answer]


def _is_interactive(console: Console) -> bool:
    return not console.as_json and can_ask()


def _ask(question: str, default: str | None = None) -> str:
    return ask(question, default=default, show_default=False).strip()
