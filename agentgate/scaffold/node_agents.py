"""Finds the agents that a project builds with a Node framework. It reads the code and never runs it."""

import re
from pathlib import Path

from agentgate.scaffold.source_files import read_source_files

_SOURCE_FILE = re.compile(r"(?!.*\.(?:d|test|spec)\.)[^:]+\.[cm]?[jt]s")
# For each package: the framework's name, and how the expression that makes an agent begins.
_FRAMEWORKS = {
    "ai": ("AI SDK", r"new\s+ToolLoopAgent\b"),
    "@openai/agents": ("OpenAI Agents SDK", r"new\s+Agent\b|Agent\.create\b"),
    "@langchain/langgraph": ("LangGraph", r"createReactAgent\b|new\s+StateGraph\b|\w+\s*\.compile\("),
    "langchain": ("LangChain", r"createAgent\b"),
    "@mastra/core": ("Mastra", r"new\s+(?:Agent|Mastra)\b"),
}
_IMPORTED_PACKAGE = re.compile(r"""\bfrom\s*["']((?:@[\w-]+/)?[\w-]+)""")
_IMPORTED_NAMES = re.compile(r"\bimport\s*\{([^{}]*)\}")
_DECLARATION = re.compile(
    r"^(?:(export[ \t]+)?(?:const|let)[ \t]+([\w$]+)(?::[^=\n]+)?[ \t]*=|export[ \t]+default\b)\s*",
    re.MULTILINE,
)
_EXPORT_LIST = re.compile(r"^export\s*\{([^{}]*)\}", re.MULTILINE)
_MASTRA_AGENT = re.compile(r"\bagents\s*:\s*\{\s*([\w$]+)")


def find_node_agents(folder: Path) -> list[tuple[str, str]]:
    """Return each agent as `agent.module` would name it, with its framework. The likeliest is first."""
    found = []
    imported: set[str] = set()
    for path, content in read_source_files(folder, _SOURCE_FILE.fullmatch):
        source = content.decode(errors="replace")
        if agents := _list_agents(source):
            imported.update(re.findall(r"[\w$]+", " ".join(_IMPORTED_NAMES.findall(source))))
            found += [(path, name, title) for name, title in agents]
    # An agent that another file of agents imports is probably a part of one of those.
    found.sort(key=lambda agent: (agent[1] in imported, len(agent[0].parts)))
    return [(f"{path.relative_to(folder).as_posix()}:{name}", title) for path, name, title in found]


def _list_agents(source: str) -> list[tuple[str, str]]:
    """Return the exported agents from the last to the first, since an agent comes after those it uses."""
    packages = set(_IMPORTED_PACKAGE.findall(source))
    frameworks = [framework for package, framework in _FRAMEWORKS.items() if package in packages]
    declarations = list(_DECLARATION.finditer(source)) if frameworks else []
    exports = _map_later_exports(source)
    agents = []
    end = len(source)
    for declaration in reversed(declarations):
        value, end = source[declaration.end() : end], declaration.start()
        has_export, name = declaration.groups()
        exported = (name or "default") if has_export or not name else exports.get(name)
        title = next((title for title, maker in frameworks if re.match(maker, value)), None)
        if exported and title and (target := _complete_target(exported, value)):
            agents.append((target, title))
    return agents


def _map_later_exports(source: str) -> dict[str, str]:
    """Return the name under which each variable is exported by a statement of its own."""
    exports = dict.fromkeys(re.findall(r"(?m)^export default ([\w$]+);?$", source), "default")
    for entry in ",".join(_EXPORT_LIST.findall(source)).split(","):
        if words := entry.split():
            exports[words[0]] = words[-1]
    return exports


def _complete_target(exported: str, value: str) -> str | None:
    """Add the first agent of a Mastra instance. Return None if the value is nothing that can be run."""
    if re.match(r"new\s+Mastra\b", value):
        first = _MASTRA_AGENT.search(value)
        return f"{exported}.{first[1]}" if first else None
    if re.match(r"new\s+StateGraph\b", value) and ".compile(" not in value:
        return None
    return exported
