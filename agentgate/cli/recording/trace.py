"""`trace`: choosing what to call, asking for what is missing, and keeping the result."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from agentgate import canonical
from agentgate.agents.node import NodeSettings
from agentgate.agents.python import PythonSettings
from agentgate.agents.settings import AgentSettings
from agentgate.api import tracing
from agentgate.api.legacy import trace_case
from agentgate.api.redact_fields import find_field_values, redact_fields
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.audit import log
from agentgate.canonical import Json
from agentgate.cli.console import Console, open_console
from agentgate.cli.questions import ask, can_ask
from agentgate.cli.recording import traces
from agentgate.cli.run import options_for, request_for
from agentgate.config.project import LoadOptions, Project
from agentgate.config.settings import Config, Suite
from agentgate.datasets.project import find_config
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.validation import validate
from agentgate.phrase import pluralize, truncate
from agentgate.records.case import Case
from agentgate.records.run import CaseSelection
from agentgate.records.trace import Trace
from agentgate.store.state import StateFolder
from agentgate.store.traces import read_trace, trace_folder, write_trace

_LISTED = 20
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_COMMAND_LINE = Place("the command line")


def trace(
    *,
    config: Path,
    case: str | None,
    text: str | None,
    data: str | None,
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
    with open_console(as_json=as_json) as shell:
        if sum(given is not None for given in (case, text, data)) > 1:
            raise UsageError("give only one of `--case`, `--input` and `--input-json`")
        if agent and model:
            raise UsageError("`--model` is for `prompt` agents, and `--agent` names a function")
        options = replace(options_for(model, "live", replay, replay_tools), goldens_may_be_missing=True)
        project = _project(shell, config, options, agent)
        check_output_paths([out], list_project_files(project))
        _refuse_to_replace(out)
        said = _said(text, data)
        if not said and case is None:
            said = _asked_for_an_input(shell, project)
        chosen = _free_case(shell, project, said, suite) if said else _case(shell, project, case, suite)
        done = trace_case(request_for(shell, project), chosen, is_case=not said, checks=not no_checks)
        if words := [word.strip() for given in redact for word in given.split(",") if word.strip()]:
            done = _redacted(shell, done, words)
        if warning := log.log_trace(done, project):
            shell.warn(warning)
        traces.present(shell, done, _keep(shell, done, project, out), verbose=verbose)
        sys.exit(tracing.trace_verdict(done).exit_code)


def _refuse_to_replace(out: Path | None) -> None:
    """Only an earlier trace is written over."""
    if out and out.is_file() and out.stat().st_size:
        try:
            read_trace(out)
        except UsageError:
            raise UsageError(f"`{out}` exists and is not a trace", hint="Write to another file.") from None


def _redacted(shell: Console, done: Trace, words: Sequence[str]) -> Trace:
    """A misspelt word must not pass for data that is gone."""
    if idle := [word for word in words if not find_field_values(done, [word])]:
        shell.warn(f"`--redact` found no field named like: {', '.join(idle)}")
    return redact_fields(done, words)


def _project(shell: Console, config: Path, options: LoadOptions, agent: str | None) -> Project:
    if agent is None:
        try:
            find_config(config)
        except UsageError:
            if config != Path() or not _can_ask(shell):
                raise
            agent = _ask("There is no config here. Agent (module:function or file.js)")
        else:
            return shell.load_project(config, options)
    settings = _settings(agent)
    try:
        find_config(config)
    except UsageError:
        if config != Path():
            raise
        bare = Config(version=1, agent=settings, suites=(Suite(name="main", cases=()),))
        return Project(Path("agentgate.yaml"), bare, [], options=options)
    project = shell.load_project(config, options)
    return replace(project, config=project.config.with_agents(lambda old: _in_place_of(old, settings)))


def _settings(agent: str) -> PythonSettings | NodeSettings:
    if agent.endswith(_JAVASCRIPT) or agent.rpartition(":")[0].endswith(_JAVASCRIPT):
        return NodeSettings(type="node", module=agent)
    return validate(TypeAdapter(PythonSettings), {"type": "python", "function": agent}, Place("--agent"))


def _in_place_of(old: AgentSettings, new: PythonSettings | NodeSettings) -> AgentSettings:
    """Another function of the same language keeps the interpreter, the variables and the timeouts."""
    if isinstance(old, PythonSettings) and isinstance(new, PythonSettings):
        return replace(old, function=new.function)
    if isinstance(old, NodeSettings) and isinstance(new, NodeSettings):
        return replace(old, module=new.module)
    return new


def _said(text: str | None, data: str | None) -> tuple[Json, ...]:
    """The input, or nothing if none was given."""
    given = text if data is None else data
    if given is None:
        return ()
    if given == "-":
        given = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace").rstrip("\r\n")
    try:
        return (canonical.clean(given) if data is None else canonical.parse(given),)
    except ValueError as error:
        raise UsageError(f"`--input-json` is not JSON: {error}", hint="For text, use `--input`.") from None


def _asked_for_an_input(shell: Console, project: Project) -> tuple[Json, ...]:
    if not _can_ask(shell):
        raise UsageError(
            "there is nothing to call the agent with", hint="Give `--case ID` or `--input TEXT`."
        )
    if _needs_a_case(project):
        return ()
    text = _ask("Input (or Enter, to choose a case)", default="") if project.cases else _ask("Input")
    return (canonical.clean(text),) if text else ()


def _needs_a_case(project: Project) -> bool:
    return project.kind != "live"


def _free_case(shell: Console, project: Project, said: tuple[Json, ...], suite: str | None) -> Case:
    if _needs_a_case(project):
        raise UsageError("only a case has recorded answers", hint="Use `--case`.")
    config = project.config
    names = [it.name for it in config.suites]
    if suite is not None:
        names = list(dict.fromkeys(it.suite for it in select_cases(project.cases, CaseSelection((suite,)))))
    rules = [(config.agent_for_suite(name), [it.covers(name) for it in config.contracts]) for name in names]
    if any(other != rules[0] for other in rules):
        if not _can_ask(shell):
            hint = f"Give `--suite` one of: {truncate(', '.join(names), 300)}."
            raise UsageError("the suites have different agents or contracts", hint=hint)
        names = [names[_choose(shell, "Suite", names, names)]]
    return Case(names[0], "trace", said, {}, _COMMAND_LINE)


def _case(shell: Console, project: Project, name: str | None, suite: str | None) -> Case:
    if not project.cases:
        raise UsageError("without a config there are no cases", hint="Use `--input`.")
    found = select_cases(
        project.cases, CaseSelection((suite,) if suite else (), () if name is None else (name,))
    )
    if len(found) == 1:
        return found[0]
    if not _can_ask(shell):
        raise UsageError(f"`{name}` names {len(found):,} cases", hint="Name one, with `--suite` if need be.")
    several = len({case.suite for case in found}) > 1
    names = [f"{case.suite}/{case.id}" if several else case.id for case in found]
    inputs = (truncate(canonical.to_json(case.input), 60) for case in found[:_LISTED])
    return found[_choose(shell, "Case", names, list(map("{}  {}".format, names, inputs)))]


def _can_ask(shell: Console) -> bool:
    return not shell.as_json and can_ask()


def _ask(question: str, default: str | None = None) -> str:
    return ask(question, default=default, show_default=False).strip()


def _choose(shell: Console, what: str, names: Sequence[str], lines: Sequence[str]) -> int:
    for number, line in enumerate(lines[:_LISTED], 1):
        shell.echo(f"{number:>3}. {line}", err=True)
    if len(names) > _LISTED:
        shell.echo(f"     and {pluralize(len(names) - _LISTED, 'other')}", err=True)
    places = {str(place + 1): place for place in range(len(names))}
    places |= {name.rpartition("/")[2]: place for place, name in reversed(list(enumerate(names)))}
    places |= {name: place for place, name in enumerate(names)}
    while (answer := _ask(f"{what} (its number or name)")) not in places:
        shell.echo(f"There is no {what.lower()} `{answer}`.", err=True)
    return places[answer]


def _keep(shell: Console, done: Trace, project: Project, out: Path | None) -> Path | None:
    """The call is paid for, so its trace is shown even where it cannot be kept."""
    path = out or trace_folder(project.file) / f"{done.id}.json"
    try:
        if out is None:
            StateFolder(project.file).prepare()
        write_trace(path, done)
    except AgentgateError as error:
        shell.echo(f"The trace was not kept: {error}", err=True)
        return None
    return path
