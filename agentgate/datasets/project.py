"""Loading a config file with all its cases."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.config.placeholders import expand_variables, find_variables, reads_expected
from agentgate.config.project import LoadOptions, Project
from agentgate.config.settings import Config, Suite
from agentgate.datasets.case_files import read_case_rows
from agentgate.datasets.cases import CaseBuilder
from agentgate.datasets.checks import CheckLoader
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import decode_text, locate, read_bytes, read_text
from agentgate.files.validation import suggest_name, validate
from agentgate.files.yaml import parse_yaml
from agentgate.phrase import pluralize
from agentgate.records.case import Case
from agentgate.records.checks import CHECKS
from agentgate.records.contracts import Contract
from agentgate.records.llm_settings import ModelName
from agentgate.records.provenance import FileRole, LoadedFile

if TYPE_CHECKING:
    from agentgate.datasets.importers.base import Translation

_CONFIG = TypeAdapter(Config)
_MODEL: TypeAdapter[str] = TypeAdapter(ModelName)
_NAMES = ("agentgate.yaml", "agentgate.yml", "agentura.yaml", "agentura.yml")


def find_config(path: Path) -> Path:
    """The config file that `path` names, or the one in that folder; or a folder of fixtures as it is."""
    candidates = [path / name for name in _NAMES] if path.is_dir() else [path]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    if path.is_dir() and (found := _another_tools(path)):
        return found
    raise UsageError(
        "there is no such config file",
        place=Place(str(candidates[0])),
        hint="Name the file, or write one with `agentgate init`.",
    )


def find_project_file(folder: Path) -> Path:
    """Return the file that stands for the project in a folder, without loading its cases."""
    from agentgate.datasets.importers.base import LenientReader
    from agentgate.datasets.importers.carousel.discovery import find_fixtures

    found = find_config(folder)
    return find_fixtures(found, LenientReader()).file if found.is_dir() else found


def _another_tools(folder: Path) -> Path | None:
    configs = [path for path in sorted(folder.glob("*.y*ml")) if _holds_agentura(path)]
    if len(configs) > 1:
        names = ", ".join(f"`{path.name}`" for path in configs)
        raise UsageError(f"there are several configs: {names}", place=Place(str(folder)), hint="Name one.")
    if configs:
        return configs[0]
    from agentgate.datasets.importers.carousel.discovery import holds_fixtures

    return folder if holds_fixtures(folder) else None


def _holds_agentura(path: Path) -> bool:
    try:
        return path.is_file() and _is_agentura(parse_yaml(read_text(path, path.name), path.name))
    except UsageError:
        return False


def _is_agentura(raw: Json) -> bool:
    if not isinstance(raw, dict) or "suites" in raw or not isinstance(agent := raw.get("agent", {}), dict):
        return False
    # The agent gives it away even where `evals` is misspelt.
    return "evals" in raw or "endpoint" in agent or agent.get("type") in ("cli", "sdk")


def _is_fixture(raw: Json) -> bool:
    return (
        isinstance(raw, dict) and "suites" not in raw and ("skill_or_agent" in raw or "schema_version" in raw)
    )


def load_project(file: Path, environment: Mapping[str, str], options: LoadOptions | None = None) -> Project:
    options = options or LoadOptions()
    read = {} if file.is_dir() else {str(file): read_bytes(file, str(file))}
    project = _load(file, read.get(str(file)), environment, options)
    config = _loaded(project.file, "config", read if project.file == file else _contents([str(project.file)]))
    return replace(project, loaded_from=file, options=options, files=(*config, *project.files))


def _contents(names: Iterable[str]) -> dict[str, bytes]:
    return {name: read_bytes(Path(name), name) for name in dict.fromkeys(names) if Path(name).is_file()}


def _loaded(config: Path, role: FileRole, read: Mapping[str, bytes]) -> Iterator[LoadedFile]:
    for name, data in read.items():
        yield LoadedFile(Path(os.path.relpath(name, config.parent)).as_posix(), role, data)


def _load(file: Path, data: bytes | None, environment: Mapping[str, str], options: LoadOptions) -> Project:
    top = Place(str(file), 1)
    is_yaml = data is not None and file.suffix.lower() != ".toml"
    raw = parse_yaml(decode_text(data or b"", top.file), top.file) if is_yaml else None
    if not is_yaml or _is_fixture(raw):
        from agentgate.datasets.importers.carousel import importer as carousel_importer

        model, mock, will_run = options.model, options.mock, not options.only_validating
        return _translated(
            carousel_importer.translate(file, environment, model=model, mock=mock, will_run=will_run), options
        )
    if not isinstance(raw, dict):
        raise UsageError("expected the keys `version`, `agent` and `suites`", place=top)
    if _is_agentura(raw):
        from agentgate.datasets.importers.agentura import importer

        return _with_options(_translated(importer.translate(file, raw, environment), options), options)
    # As in Docker Compose, keys that start with x- exist to hold YAML anchors.
    for key in [key for key in raw if key.startswith("x-")]:
        del raw[key]
    credentials = _expand_agents(raw, environment, top)
    project = _assembled(file, raw, {}, options)
    named = (environment[name] for name in (*credentials, *project.config.secrets) if name in environment)
    return _with_options(replace(project, secrets=(*named, *project.secrets)), options)


def _translated(peer: "Translation", options: LoadOptions) -> Project:
    project = _assembled(peer.file, peer.config, peer.rows, options)
    names = (case.place.file for case in project.cases if case.place.file != str(peer.file))
    files = (*_loaded(peer.file, "cases", _contents(names)), *project.files)
    return replace(project, secrets=(*peer.secrets, *project.secrets), notes=peer.notes, files=files)


def _with_options(project: Project, options: LoadOptions) -> Project:
    """A flag that would change nothing is refused, so that nobody believes that it did."""
    config, place = project.config, Place(str(project.file))
    if options.mock and config.kind != "mock":
        hint = "It is for AgentCarousel's fixtures. Leave it out to call this config's agent."
        raise UsageError("`--execution-mode mock` finds no mock answers here", place=place, hint=hint)
    if options.model is None:
        return project
    if not any(agent.main_model for agent in config.agents):
        raise UsageError(
            "`--model` is for `prompt` agents, and there is none", place=place, hint="Leave it out."
        )
    model = validate(_MODEL, options.model, Place("--model"))
    config = config.with_agents(lambda agent: agent.with_model(model))
    return replace(project, config=config)


def _assembled(
    file: Path, raw: dict[str, Json], read: Mapping[str, Iterable[tuple[Json, Place]]], options: LoadOptions
) -> Project:
    """`read` has the rows of the suites whose files a translation has read already."""
    top = Place(str(file), 1)
    config = validate(_CONFIG, raw, top, check_kinds=CHECKS)
    _refuse_repeated_names(config.suites, raw["suites"], top)
    _refuse_repeated_names(config.contracts, raw.get("contracts"), top)
    folder, of_checks = Folder(file.parent), Folder(file.parent)
    checks = CheckLoader(of_checks, goldens_may_be_missing=options.goldens_may_be_missing)
    for index, contract in enumerate(config.contracts):
        _complete_contract(contract, raw["contracts"][index], config, checks, top)
    cases: list[Case] = []
    unread: list[Place] = []
    for index, suite in enumerate(config.suites):
        written, place = raw["suites"][index], locate(raw["suites"], index, top)
        shared = [(check, locate(written["checks"], at, place)) for at, check in enumerate(suite.checks)]
        agent = config.agent_for_suite(suite.name)
        shared += [(check, place) for check in agent.list_implied_checks()]
        maker = CaseBuilder(
            suite.name, shared, checks, has_contract=any(c.covers(suite.name) for c in config.contracts)
        )
        rows = read.get(suite.name)
        if rows is None:
            named_at, lax = locate(written, "cases", place), options.cases_may_be_missing
            rows = read_case_rows(suite.cases, folder, named_at, written.get("columns"), may_be_missing=lax)
            if lax and not (rows := list(rows)):
                continue
        made = maker.build_cases(rows, place)
        if not agent.supports_conversations and (long := next((c for c in made if len(c.turns) > 1), None)):
            hint = "Put the earlier messages under `history`."
            raise UsageError(f"a {agent.type} has one turn, not a conversation", place=long.place, hint=hint)
        cases += made
        unread += maker.unread
    files = (*_loaded(file, "cases", folder.contents), *_loaded(file, "check", of_checks.contents))
    secrets = tuple(_secrets_in_settings(config))
    return Project(file, config, cases, secrets, _about_unread(unread), files=files)


def _about_unread(places: Sequence[Place]) -> tuple[str, ...]:
    if not places:
        return ()
    cases = pluralize(len(places), "case")
    return (
        f"Nothing checks the `expected` of {cases}, whose own checks take its place (first at `{places[0]}`)",
    )


def _secrets_in_settings(config: Config) -> Iterator[str]:
    """Values that the config itself gives to a variable or a header that is named like a secret."""
    for agent in config.agents:
        yield from agent.find_secret_values()


def _expand_agents(raw: dict[str, Json], environment: Mapping[str, str], top: Place) -> list[str]:
    """Fill in `${VAR}`, and name the variables that went into headers."""
    suites = raw.get("suites")
    credentials = []
    for owner in (raw, *(suites if isinstance(suites, list) else ())):
        if isinstance(owner, dict) and isinstance(owner.get("agent"), dict):
            credentials += find_variables(owner["agent"].get("headers"))
            owner["agent"] = expand_variables(owner["agent"], environment, top)
    return credentials


def _refuse_repeated_names(items: Sequence[Suite | Contract], raw: Json, top: Place) -> None:
    seen = set()
    for index, item in enumerate(items):
        if item.name in seen:
            raise UsageError(
                f"the name `{item.name}` is used twice", place=locate(raw, index, top), hint="Rename one."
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
                place=locate(raw, "applies_to", top),
                hint=suggest_name(name, suites, "suites"),
            )
    for index, assertion in enumerate(contract.assertions):
        place = locate(raw["assertions"], index, top)
        if reads_expected(raw["assertions"][index]):
            hint = "Make it one of the suite's `checks`."
            raise UsageError(
                "a contract is the same for every case, so it cannot read `expected`", place=place, hint=hint
            )
        checks.read_files(assertion, place)
