"""Loading a config file with all its cases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.load.cases import CaseMaker
from agentgate.load.checks import CheckLoader
from agentgate.load.files import Folder, rows_of
from agentgate.load.placeholders import reads_expected, variables_in, with_environment
from agentgate.load.text import place_of, read_text
from agentgate.load.validate import nearest, validate
from agentgate.load.yaml import parse_yaml
from agentgate.model.agents import HttpAgent, Live
from agentgate.model.case import Case, Project
from agentgate.model.config import Config, Suite
from agentgate.model.contracts import Contract
from agentgate.redact import secrets_in

_CONFIG = TypeAdapter(Config)
_NAMES = ("agentgate.yaml", "agentgate.yml")


@dataclass(frozen=True, slots=True)
class Options:
    """What the command line adds to a project's files."""

    goldens_may_be_missing: bool = False
    model: str | None = None
    """In place of the model of every `prompt` agent."""
    mock: bool = False
    """Answer AgentCarousel's cases from their mocks."""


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


def load_project(file: Path, environment: Mapping[str, str], options: Options | None = None) -> Project:
    options = options or Options()
    top = Place(str(file), 1)
    raw = parse_yaml(read_text(file, top.file), top.file)
    if not isinstance(raw, dict):
        raise UsageError("expected the keys `version`, `agent` and `suites`", place=top)
    # As in Docker Compose, keys that start with x- exist to hold YAML anchors.
    for key in [key for key in raw if key.startswith("x-")]:
        del raw[key]
    credentials = _expand_agents(raw, environment, top)
    config = validate(_CONFIG, raw, top)
    _refuse_repeated_names(config.suites, raw["suites"], top)
    _refuse_repeated_names(config.contracts, raw.get("contracts"), top)
    folder = Folder(file.parent)
    checks = CheckLoader(folder, goldens_may_be_missing=options.goldens_may_be_missing)
    for index, contract in enumerate(config.contracts):
        _complete_contract(contract, raw["contracts"][index], config, checks, top)
    cases: list[Case] = []
    for index, suite in enumerate(config.suites):
        written, place = raw["suites"][index], place_of(raw["suites"], index, top)
        shared = [(check, place_of(written["checks"], at, place)) for at, check in enumerate(suite.checks)]
        maker = CaseMaker(
            suite.name, shared, checks, has_contract=any(c.covers(suite.name) for c in config.contracts)
        )
        rows = rows_of(suite.cases, folder, place_of(written, "cases", place), written.get("columns"))
        cases += maker.cases(rows, place)
    named = (environment[name] for name in (*credentials, *config.secrets) if name in environment)
    return Project(file, config, cases, (*named, *_secrets_in_settings(config)))


def _secrets_in_settings(config: Config) -> Iterator[str]:
    """Values that the config itself gives to a variable or a header that is named like a secret."""
    for agent in config.agents:
        if isinstance(agent, Live):
            yield from secrets_in(agent.env)
        if isinstance(agent, HttpAgent):
            # The last word, which leaves out a scheme such as `Bearer`.
            yield from secrets_in({name: value.rpartition(" ")[2] for name, value in agent.headers.items()})


def _expand_agents(raw: dict[str, Json], environment: Mapping[str, str], top: Place) -> list[str]:
    """Fill in `${VAR}`, and name the variables that went into headers."""
    suites = raw.get("suites")
    credentials = []
    for owner in (raw, *(suites if isinstance(suites, list) else ())):
        if isinstance(owner, dict) and isinstance(owner.get("agent"), dict):
            credentials += variables_in(owner["agent"].get("headers"))
            owner["agent"] = with_environment(owner["agent"], environment, top)
    return credentials


def _refuse_repeated_names(items: Sequence[Suite | Contract], raw: Json, top: Place) -> None:
    seen = set()
    for index, item in enumerate(items):
        if item.name in seen:
            raise UsageError(
                f"the name `{item.name}` is used twice", place=place_of(raw, index, top), hint="Rename one."
            )
        seen.add(item.name)


def _complete_contract(
    contract: Contract, raw: Json, config: Config, checks: CheckLoader, top: Place
) -> None:
    suites = [suite.name for suite in config.suites]
    for name in contract.applies_to:
        if name not in suites:
            raise UsageError(
                f"the contract `{contract.name}` applies to `{name}`, which is not a suite",
                place=place_of(raw, "applies_to", top),
                hint=nearest(name, suites, "suites"),
            )
    for index, assertion in enumerate(contract.assertions):
        place = place_of(raw["assertions"], index, top)
        if reads_expected(raw["assertions"][index]):
            hint = "Make it one of the suite's `checks`."
            raise UsageError(
                "a contract is the same for every case, so it cannot read `expected`", place=place, hint=hint
            )
        checks.read_files(assertion, place)
