"""Finds a project's config and loads it with all its cases. This is the entry point of `datasets`.

A config is our own `agentgate.yaml`, or another tool's project that one of the importers translates.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from agentgate.canonical import Json
from agentgate.config.placeholders import expand_variables
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.assembly import assemble_project, to_loaded_files
from agentgate.datasets.project_secrets import with_all_secrets
from agentgate.errors import Place, UsageError
from agentgate.files.text import decode_text, read_bytes
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.logs import get_logger
from agentgate.records.llm_settings import ModelName
from agentgate.records.variables import find_variables

if TYPE_CHECKING:
    from agentgate.datasets.importers.base import ImportedProject, Importer

logger = get_logger(__name__)

_CONFIG_NAMES = ("agentgate.yaml", "agentgate.yml")
_MODEL_NAME: TypeAdapter[str] = TypeAdapter(ModelName)


def find_config(path: Path) -> Path:
    """Return what to pass to `load_project` for a file or folder that the user named. Raises `UsageError`.

    That is a config file, or the folder itself if it is the project of a tool that has no config file.
    """
    candidates = [path / name for name in _CONFIG_NAMES] if path.is_dir() else [path]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    if path.is_dir() and (importable := _find_importable(path)):
        return importable
    raise UsageError(
        "there is no such config file",
        place=Place(str(candidates[0])),
        hint="Name the file, or write one with `agentgate init`.",
    )


def find_project_file(folder: Path) -> Path:
    """Return what `Project.file` would be for a folder, without loading its cases. Raises `UsageError`."""
    found = find_config(folder)
    if found.is_dir():
        importer = _choose_importer(found, None)
        if importer and importer.find_folder_file:
            return importer.find_folder_file(found)
    return found


def load_project(file: Path, environment: Mapping[str, str], options: LoadOptions | None = None) -> Project:
    """Load and validate a config with all its cases. Raises `UsageError`.

    `file` is what `find_config` returned, and `environment` supplies the values for `${VAR}`.
    """
    options = options or LoadOptions()
    name = str(file)
    config_contents = {}
    document: Json = None
    if not file.is_dir():
        config_contents[name] = read_bytes(file, name)
        if file.suffix.lower() != ".toml":
            document = parse_yaml(decode_text(config_contents[name], name), name)

    if importer := _choose_importer(file, document):
        logger.debug("Importing %s as a project of %s", file, importer.name)
        project = _load_imported(importer.translate(file, document, environment, options), options)
    else:
        project = _load_native(file, document, environment, options)
    logger.debug("Loaded %d cases in %d suites from %s", len(project.cases), len(project.config.suites), file)

    if project.file != file:
        config_contents = _read_existing([str(project.file)])
    files = (*to_loaded_files(config_contents, "config", project.file), *project.files)
    return with_all_secrets(replace(project, loaded_from=file, options=options, files=files), environment)


def _load_importers() -> tuple["Importer", ...]:
    # The import is late so that our own configs do not wait for it.
    from agentgate.datasets.importers.registry import IMPORTERS

    return IMPORTERS


def _find_importable(folder: Path) -> Path | None:
    """Return another tool's config file in a folder or, failing that, the folder if it is a project."""
    importers = _load_importers()
    for importer in importers:
        if importer.find_config_file and (config_file := importer.find_config_file(folder)):
            return config_file
    if any(importer.is_project_folder and importer.is_project_folder(folder) for importer in importers):
        return folder
    return None


def _choose_importer(path: Path, document: Json) -> "Importer | None":
    if isinstance(document, dict) and "suites" in document:
        return None
    return next((importer for importer in _load_importers() if importer.recognises(path, document)), None)


def _load_native(file: Path, document: Json, environment: Mapping[str, str], options: LoadOptions) -> Project:
    top = Place(str(file), 1)
    if not isinstance(document, dict):
        raise UsageError("expected the keys `version`, `agent` and `suites`", place=top)
    # As in Docker Compose, keys that start with `x-` are there only to hold YAML anchors.
    for key in list(document):
        if key.startswith("x-"):
            del document[key]
    header_variables = _expand_agent_variables(document, environment, top)
    project = assemble_project(file, document, options)
    secret_names = (*header_variables, *project.config.secrets)
    secrets = [environment[name] for name in secret_names if name in environment]
    return _apply_agent_options(replace(project, secrets=(*secrets, *project.secrets)), options)


def _expand_agent_variables(
    document: dict[str, Json], environment: Mapping[str, str], top: Place
) -> list[str]:
    """Fill in `${VAR}` in every agent's settings, in place. Returns the variables that headers use."""
    sections = [document]
    if isinstance(document.get("suites"), list):
        sections += document["suites"]
    header_variables = []
    for section in sections:
        if isinstance(section, dict) and isinstance(section.get("agent"), dict):
            header_variables += find_variables(section["agent"].get("headers"))
            section["agent"] = expand_variables(section["agent"], environment, top)
    return header_variables


def _load_imported(imported: "ImportedProject", options: LoadOptions) -> Project:
    project = assemble_project(imported.file, imported.config, options, imported.rows)
    case_files = (case.place.file for case in project.cases if case.place.file != str(imported.file))
    project = replace(
        project,
        secrets=(*imported.secrets, *project.secrets),
        notes=(*imported.notes, *project.notes),
        files=(*to_loaded_files(_read_existing(case_files), "cases", imported.file), *project.files),
    )
    if imported.applied_agent_options:
        return project
    return _apply_agent_options(project, options)


def _read_existing(names: Iterable[str]) -> dict[str, bytes]:
    return {name: read_bytes(Path(name), name) for name in dict.fromkeys(names) if Path(name).is_file()}


def _apply_agent_options(project: Project, options: LoadOptions) -> Project:
    """Apply `--model`. A flag that would change nothing is refused, so that nobody believes that it did."""
    config = project.config
    place = Place(str(project.file))
    if options.mock and config.kind != "mock":
        hint = "It is for AgentCarousel's fixtures. Leave it out to call this config's agent."
        raise UsageError("`--execution-mode mock` finds no mock answers here", place=place, hint=hint)
    if options.model is None:
        return project
    if not any(agent.main_model for agent in config.agents):
        message = "`--model` is for `prompt` agents, and there is none"
        raise UsageError(message, place=place, hint="Leave it out.")
    model = validate(_MODEL_NAME, options.model, Place("--model"))
    return replace(project, config=config.with_agents(lambda agent: agent.with_model(model)))
