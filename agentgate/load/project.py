"""Loading a config file with all its cases."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.cases import load_cases
from agentgate.load.files import Folder
from agentgate.load.placeholders import variables_in, with_environment
from agentgate.load.text import place_of, read_text
from agentgate.load.validate import nearest, validate
from agentgate.load.yaml import parse_yaml
from agentgate.model.case import Project
from agentgate.model.config import Config, Suite
from agentgate.model.contracts import Contract

_CONFIG = TypeAdapter(Config)
_NAMES = ("agentgate.yaml", "agentgate.yml")


def find_config(path: Path) -> Path:
    """The config file that `path` names, or the one in that folder."""
    candidates = [path / name for name in _NAMES] if path.is_dir() else [path]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise UsageError(
        "there is no such config file",
        place=Place(str(candidates[0])),
        hint="Name the file, or write one: `agentgate demo --keep DIR` leaves a project to start from.",
    )


def load_project(file: Path, environment: Mapping[str, str]) -> Project:
    top = Place(str(file), 1)
    raw = parse_yaml(read_text(file, top.file), top.file)
    if not isinstance(raw, dict):
        raise UsageError("expected the keys `version`, `agent` and `suites`", place=top)
    # As in Docker Compose, keys that start with x- exist to hold YAML anchors.
    for key in [key for key in raw if key.startswith("x-")]:
        del raw[key]
    agent = raw.get("agent")
    credentials = variables_in(agent.get("headers")) if isinstance(agent, dict) else []
    if agent is not None:
        raw["agent"] = with_environment(agent, environment, top)
    config = validate(_CONFIG, raw, top)
    _refuse_repeated_names(config.suites, raw["suites"], top)
    _refuse_repeated_names(config.contracts, raw.get("contracts"), top)
    _refuse_unknown_suites(config, raw, top)
    folder = Folder(file.parent)
    cases = [
        case
        for index, suite in enumerate(config.suites)
        for case in load_cases(
            config, suite, raw["suites"][index], folder, place_of(raw["suites"], index, top)
        )
    ]
    secrets = tuple(environment[name] for name in (*credentials, *config.secrets) if name in environment)
    return Project(file, config, cases, secrets)


def _refuse_repeated_names(items: Sequence[Suite | Contract], raw: Json, top: Place) -> None:
    seen = set()
    for index, item in enumerate(items):
        if item.name in seen:
            raise UsageError(
                f"the name `{item.name}` is used twice", place=place_of(raw, index, top), hint="Rename one."
            )
        seen.add(item.name)


def _refuse_unknown_suites(config: Config, raw: Json, top: Place) -> None:
    suites = [suite.name for suite in config.suites]
    for index, contract in enumerate(config.contracts):
        for name in contract.applies_to:
            if name not in suites:
                raise UsageError(
                    f"the contract `{contract.name}` applies to `{name}`, which is not a suite",
                    place=place_of(raw["contracts"][index], "applies_to", top),
                    hint=nearest(name, suites, "suites"),
                )
