"""Finds the agents that a project builds with a Python framework. It reads the code and never runs it."""

import ast
import warnings
from pathlib import Path

from agentgate.scaffold.source_files import read_source_files

# For each package: the framework's name, and what is called to make an agent.
_FRAMEWORKS = {
    "langgraph": ("LangGraph", {"create_react_agent", "compile", "entrypoint"}),
    "langchain": ("LangChain", {"create_agent", "AgentExecutor"}),
    "agents": ("OpenAI Agents SDK", {"Agent"}),
    "pydantic_ai": ("Pydantic AI", {"Agent"}),
    "google.adk": (
        "Google ADK",
        {"Agent", "LlmAgent", "SequentialAgent", "ParallelAgent", "LoopAgent", "App"},
    ),
    "strands": ("Strands", {"Agent"}),
    "crewai": ("CrewAI", {"Crew", "CrewBase", "Agent"}),
}


def find_python_agents(folder: Path) -> list[tuple[str, str]]:
    """Return each agent as `agent.function` would name it, with its framework. The likeliest is first."""
    found = []
    imported: set[str] = set()
    for path, source in read_source_files(folder, _is_module):
        if tree := _parse_source(source):
            imports = _list_imports(tree)
            imported |= {".".join(origin.split(".")[-2:]) for origin in imports.values()}
            found += [(path, name, title) for name, title in _list_agents(tree, imports)]

    def rank(agent: tuple[Path, str, str]) -> tuple[bool, bool, int]:
        """An agent that another file of agents imports is probably a part of one of those."""
        path, name, _ = agent
        return name != "root_agent", f"{path.stem}.{name}" in imported, len(path.parts)

    return [(f"{_name_module(folder, path)}:{name}", title) for path, name, title in sorted(found, key=rank)]


def _is_module(name: str) -> bool:
    return name.endswith(".py") and name[:-3].isidentifier() and not name.startswith("test_")


def _parse_source(source: bytes) -> ast.Module | None:
    """Return None for a file that names no framework or cannot be parsed."""
    try:
        if not any(package.encode() in source for package in _FRAMEWORKS):
            return None
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _list_imports(tree: ast.Module) -> dict[str, str]:
    """Return the full name behind each imported name."""
    imports: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            imports |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
    return imports


def _list_agents(tree: ast.Module, imports: dict[str, str]) -> list[tuple[str, str]]:
    """Return a module's agents from the last to the first, since an agent comes after those that it uses."""
    agents = []
    for statement in reversed(tree.body):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(maker)) | ast.AnnAssign(
                ast.Name(name), _, ast.Call(maker)
            ):
                title = _find_framework(maker, imports)
            case (
                ast.ClassDef(name=name, decorator_list=[maker])
                | ast.FunctionDef(name=name, decorator_list=[ast.Call(maker)])
            ):
                title = _find_framework(maker, imports)
            case _:
                continue
        if title:
            agents.append((name, title))
    return agents


def _find_framework(maker: ast.expr, imports: dict[str, str]) -> str | None:
    """Return the framework whose agent a call of `maker` makes."""
    match maker:
        case ast.Subscript(generic) | ast.Attribute(ast.Call(generic), "with_config"):
            return _find_framework(generic, imports)
    first, dot, rest = ast.unparse(maker).partition(".")
    origin = imports.get(first, first) + dot + rest
    called = origin.rpartition(".")[2]
    if called == "compile" and dot and first not in imports:
        # This is a method of a graph's builder, if the file has one.
        origin = next((it for it in imports.values() if it.startswith("langgraph.")), "")
    for package, (title, makers) in _FRAMEWORKS.items():
        if origin.startswith(f"{package}.") and called in makers:
            return title
    return None


def _name_module(folder: Path, path: Path) -> str:
    """A file in a package is named as a module, so that its relative imports work."""
    relative = path.relative_to(folder)
    is_in_package = (path.parent / "__init__.py").is_file()
    parts = [part for part in relative.with_suffix("").parts if part != "__init__"]
    if parts and (path.parent == folder or is_in_package) and all(map(str.isidentifier, parts)):
        return ".".join(parts)
    return relative.as_posix()
