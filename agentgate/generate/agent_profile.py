"""What is known of an agent, and which cases are wanted for it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from agentgate.agents.prompt import tools_of
from agentgate.canonical import Json
from agentgate.config.project import Project
from agentgate.datasets.tool_definitions import deduplicate_tools, extract_tools
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.record import record
from agentgate.records.agents import Asking, ConsensusAgent, PromptAgent, ToolDefinition
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind, classify_case
from agentgate.records.checks import Tools, walk_check
from agentgate.records.contracts import ForbiddenTools
from agentgate.records.reply import Reply

MAX_DRAFTED_CASES = 500
"""In one go. Nobody reviews more."""
DEFAULT_CASE_COUNT = 15
FOR_A_MISSING_KIND = 3
# A third are ordinary, and the first five are one of each.
_MIX = (*CaseKind, CaseKind.ORDINARY, CaseKind.EDGE, CaseKind.INJECTION, CaseKind.ORDINARY)
_RECORDINGS_READ = 50


@record
class AgentExample:
    """Something that the agent was asked, and how it answered the last turn."""

    turns: tuple[Json, ...]
    reply: Reply
    """With the tool calls of all turns."""
    source: str
    history: tuple[dict[str, Json], ...] = ()
    tags: tuple[str, ...] = ()


@record
class AgentProfile:
    prompt: str = ""
    description: str = ""
    tools: Sequence[ToolDefinition] = ()
    examples: Sequence[AgentExample] = ()
    existing: Sequence[Case] = ()
    """Neither their inputs nor their ids are used again."""
    output_schema: Json = None
    may_judge: bool = False
    """Whether a judge will be there to grade `judge` checks."""
    runs_tools: bool = True
    """A `prompt` agent only asks for a tool, and never sees a result."""
    converses: bool = True

    def allows(self, kind: CaseKind) -> bool:
        return self.converses or kind is not CaseKind.MULTI_TURN


@record
class CaseQuota:
    kind: CaseKind
    count: int
    tool: str = ""
    """One that each of these cases must make the agent call."""


def build_profile(project: Project, suite: str | None = None) -> AgentProfile:
    """All that a project says of the agent of this suite, or of its first. Raises `UsageError`."""
    config = project.config
    suite = suite or config.suites[0].name
    agent, folder = config.agent_for_suite(suite), Folder(project.file.parent)
    file = agent.prompt if isinstance(agent, Asking) else None
    own = [case for case in project.cases if case.suite == suite]
    return AgentProfile(
        prompt=folder.read_text(file, Place(str(project.file))) if file else "",
        tools=find_declared_tools(project, suite) or define_tools_by_name(find_expected_tools(own)),
        existing=sorted(project.cases, key=lambda case: case.suite != suite),
        output_schema=agent.output_schema if isinstance(agent, PromptAgent) else None,
        may_judge=bool(config.judge.model),
        runs_tools=not isinstance(agent, Asking),
        converses=not isinstance(agent, ConsensusAgent),
    )


def has_native_config(project: Project) -> bool:
    """Whether its config is agentgate's, and not another tool's."""
    file = project.file
    is_yaml = file.is_file() and file.suffix.lower() != ".toml"
    return is_yaml and "suites" in parse_yaml(read_text(file, str(file)), str(file))


def find_declared_tools(project: Project, suite: str | None = None) -> list[ToolDefinition]:
    """Those of `prompt` agents, and those that other agents offered their models when they were recorded."""
    from agentgate.capture.recording import RecordingStore

    config, folder, shelf = project.config, Folder(project.file.parent), RecordingStore(project)
    found = [
        ToolDefinition(name=tool.name, description=tool.description, parameters=tool.parameters)
        for agent in ([config.agent_for_suite(suite)] if suite else config.agents)
        if isinstance(agent, PromptAgent)
        for tool in tools_of(agent, folder, Place(str(project.file)))
    ]
    if shelf.folder.is_dir():
        keys = [c.key for c in project.cases if suite in (None, c.suite) and shelf.path(c.key).is_file()]
        # An even spread, since an agent offers much the same tools in every case.
        for key in keys[:: len(keys) // _RECORDINGS_READ + 1]:
            found += extract_tools([step.request.get("body") for step in shelf.read(key) or ()])
    return deduplicate_tools(found)


def define_tools_by_name(names: Iterable[str]) -> list[ToolDefinition]:
    """For tools that are known only to have been called."""
    return [ToolDefinition(name=name) for name in sorted(set(names))]


def plan_mixed_quotas(count: int, kinds: Sequence[CaseKind] = tuple(CaseKind)) -> list[CaseQuota]:
    mix = [kind for kind in _MIX if kind in kinds]
    return [CaseQuota(kind, n) for kind, n in Counter(mix[at % len(mix)] for at in range(count)).items()]


def plan_gap_quotas(
    kinds: Sequence[CaseKind], tools: Sequence[str], count: int | None = None
) -> list[CaseQuota]:
    """A few cases of each kind and one for each tool; or `count`, dealt out among them."""
    gaps = [CaseQuota(kind, FOR_A_MISSING_KIND) for kind in kinds]
    gaps += [CaseQuota(CaseKind.ORDINARY, 1, tool) for tool in tools]
    if count is None:
        return gaps
    shares = (len(range(at, count, len(gaps))) for at in range(len(gaps)))
    return [CaseQuota(gap.kind, share, gap.tool) for gap, share in zip(gaps, shares, strict=True) if share]


def find_missing_kinds(cases: Iterable[Case]) -> list[CaseKind]:
    present = {kind for case in cases for kind in classify_case(case.tags, multi_turn=case.user_messages > 1)}
    return [kind for kind in CaseKind if kind not in present]


def find_expected_tools(cases: Iterable[Case]) -> set[str]:
    """The tools that some check demands a call to."""
    parts = (part for case in cases for check in case.checks.values() for part in walk_check(check))
    return {
        name
        for rules in (part.tools for part in parts if isinstance(part, Tools))
        for name in (
            *(call.name for call in rules.expected()),
            *(name for name, bounds in rules.counts.items() if bounds.range[0]),
        )
    }


def find_forbidden_tools(project: Project, suite: str | None = None) -> set[str]:
    """Those that a contract keeps this suite, or the first, from calling."""
    config = project.config
    covering = (one for one in config.contracts if one.covers(suite or config.suites[0].name))
    rules = (rule for contract in covering for rule in contract.assertions)
    return {name for rule in rules if isinstance(rule, ForbiddenTools) for name in rule.tools}
