"""Lets `trace` go beyond the config, by calling another function or sending an input that no case has."""

from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.agents.node import NodeSettings
from agentgate.agents.python import PythonSettings
from agentgate.agents.settings import AgentSettings
from agentgate.api.context import RunContext
from agentgate.canonical import Json
from agentgate.config.project import LoadOptions, Project
from agentgate.config.settings import Config, Suite
from agentgate.datasets.project import find_config
from agentgate.datasets.selection import select_cases
from agentgate.errors import Place, UsageError
from agentgate.files.validation import validate
from agentgate.records.case import Case
from agentgate.records.run import CaseSelection

_JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".tsx")


def load_project_with_agent(
    config: Path, function: str, options: LoadOptions, context: RunContext
) -> Project:
    """Load the project with `function` in place of its agents. The current folder may lack a config."""
    agent = _parse_function(function)
    try:
        find_config(config)
    except UsageError:
        if config != Path():
            raise
        minimal = Config(version=1, agent=agent, suites=(Suite(name="main", cases=()),))
        return Project(Path("agentgate.yaml"), minimal, [], options=options)
    project = context.load_project(config, options)
    return replace(project, config=project.config.with_agents(lambda old: _substitute_agent(old, agent)))


def list_suite_choices(project: Project, pattern: str | None) -> list[str]:
    """Return the suites that could get an ad hoc input. If they would all treat it alike, only the first."""
    if project.kind != "live":
        raise UsageError("only a case has recorded answers", hint="Use `--case`.")
    config = project.config
    if pattern is None:
        names = [suite.name for suite in config.suites]
    else:
        cases = select_cases(project.cases, CaseSelection(suites=(pattern,)))
        names = list(dict.fromkeys(case.suite for case in cases))
    treatments = [
        (config.agent_for_suite(name), [contract.covers(name) for contract in config.contracts])
        for name in names
    ]
    if all(treatment == treatments[0] for treatment in treatments):
        return names[:1]
    return names


def build_ad_hoc_case(project: Project, suite: str, turns: tuple[Json, ...]) -> Case:
    """Return a case with no checks, for an input that was given on the command line.

    It starts in the environment of the suite's first case, since the agent may need a workspace.
    """
    case = Case(suite, "trace", turns, {}, Place("the command line"))
    first = next((other for other in project.cases if other.suite == suite), None)
    if first is None or first.environment is None:
        return case
    environment = replace(first.environment, checked_files=(), commands=())
    return replace(case, environment=environment, metadata=first.metadata)


def _parse_function(function: str) -> PythonSettings | NodeSettings:
    module = function.rpartition(":")[0]
    if function.endswith(_JAVASCRIPT_SUFFIXES) or module.endswith(_JAVASCRIPT_SUFFIXES):
        return NodeSettings(type="node", module=function)
    return validate(TypeAdapter(PythonSettings), {"type": "python", "function": function}, Place("--agent"))


def _substitute_agent(old: AgentSettings, new: PythonSettings | NodeSettings) -> AgentSettings:
    """Another function in the same language keeps the old agent's interpreter, variables and timeouts."""
    if isinstance(old, PythonSettings) and isinstance(new, PythonSettings):
        return replace(old, function=new.function)
    if isinstance(old, NodeSettings) and isinstance(new, NodeSettings):
        return replace(old, module=new.module)
    return new
