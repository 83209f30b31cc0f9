"""Gathers what is known about an agent, such as its prompt and tools, for the model that drafts cases."""

from collections.abc import Iterable, Sequence

from agentgate.agents.prompt import ToolDefinition
from agentgate.canonical import Json
from agentgate.config.project import Project
from agentgate.datasets.tool_definitions import deduplicate_tools, extract_tools
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.generate.quotas import find_expected_tools
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind
from agentgate.records.reply import Reply

_MAX_RECORDINGS_READ = 50


@record
class AgentExample:
    """Something that the agent was asked, and how it answered the last turn."""

    turns: tuple[Json, ...]
    reply: Reply
    """The output of the last turn, with the tool calls of all the turns."""
    source: str
    """Where the example came from, such as a trace's id or a line of a log."""
    history: tuple[dict[str, Json], ...] = ()
    tags: tuple[str, ...] = ()


@record
class AgentProfile:
    """Everything that the drafting model may be told about the agent."""

    prompt: str = ""
    description: str = ""
    tools: Sequence[ToolDefinition] = ()
    examples: Sequence[AgentExample] = ()
    existing: Sequence[Case] = ()
    """The project's cases, with the target suite's first. Their inputs and ids are not used again."""
    output_schema: Json = None
    may_judge: bool = False
    """Whether a judge will be available to grade `judge` checks."""
    runs_tools: bool = True
    """False for a `prompt` agent, which only asks for a tool call and never sees a result."""
    supports_conversations: bool = True

    def allows(self, kind: CaseKind) -> bool:
        return self.supports_conversations or kind is not CaseKind.MULTI_TURN


def build_profile(project: Project, suite: str | None = None) -> AgentProfile:
    """Describe the agent of this suite, which defaults to the first. Raises `UsageError`."""
    config = project.config
    suite = suite or config.suites[0].name
    agent = config.agent_for_suite(suite)
    prompt = ""
    if agent.prompt_file:
        prompt = Folder(project.file.parent).read_text(agent.prompt_file, Place(str(project.file)))
    suite_cases = [case for case in project.cases if case.suite == suite]
    return AgentProfile(
        prompt=prompt,
        tools=find_declared_tools(project, suite) or define_tools_by_name(find_expected_tools(suite_cases)),
        existing=sorted(project.cases, key=lambda case: case.suite != suite),
        output_schema=agent.reply_schema,
        may_judge=bool(config.judge.model),
        runs_tools=agent.runs_tools,
        supports_conversations=agent.supports_conversations,
    )


def has_native_config(project: Project) -> bool:
    """Return whether the project's config is in agentgate's format, and not imported from another tool's."""
    file = project.file
    is_yaml = file.is_file() and file.suffix.lower() != ".toml"
    return is_yaml and "suites" in parse_yaml(read_text(file, str(file)), str(file))


def find_declared_tools(project: Project, suite: str | None = None) -> list[ToolDefinition]:
    """Return the tools of `prompt` agents, and those that agents offered their models in recordings."""
    from agentgate.capture.recording import RecordingStore

    config = project.config
    folder = Folder(project.file.parent)
    recordings = RecordingStore(project)
    agents = [config.agent_for_suite(suite)] if suite else config.agents
    tools = [
        ToolDefinition(name=tool.name, description=tool.description, parameters=tool.parameters)
        for agent in agents
        for tool in agent.read_tools(folder, Place(str(project.file)))
    ]
    if recordings.folder.is_dir():
        keys = [case.key for case in project.cases if suite in (None, case.suite)]
        recorded_keys = [key for key in keys if recordings.path(key).is_file()]
        # An evenly spaced sample is enough, because an agent offers much the same tools in every case.
        for key in recorded_keys[:: len(recorded_keys) // _MAX_RECORDINGS_READ + 1]:
            tools += extract_tools([step.request.get("body") for step in recordings.read(key) or ()])
    return deduplicate_tools(tools)


def define_tools_by_name(names: Iterable[str]) -> list[ToolDefinition]:
    """Return definitions for tools of which only the name is known."""
    return [ToolDefinition(name=name) for name in sorted(set(names))]
