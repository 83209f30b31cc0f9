"""Works out what a project needs in its GitHub workflow: secrets, packages, a model and a reachable agent."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from agentgate.agents.http import HttpSettings
from agentgate.api.validation import check_models, configured_models
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.base import LenientReader
from agentgate.datasets.importers.carousel import discovery
from agentgate.datasets.project import load_project
from agentgate.errors import MissingSecret, UsageError
from agentgate.llm.providers.registry import PROVIDERS, ProviderDirectory, split_model_name
from agentgate.records.variables import find_variables
from agentgate.scaffold.new_project import make_dummy_value

_FALLBACK_MODEL = f"openai:{PROVIDERS['openai'].default_judge}"
# GitHub reserves the names that start with GITHUB_.
SECRET_NAME = re.compile(r"(?!GITHUB_)[A-Z_][A-Z0-9_]*", re.IGNORECASE | re.ASCII)
_UNREACHABLE_NOTE = (
    "The action runs in a container, where nothing listens at your agent's address. Start the agent with"
    " `agent.start` in an agentgate.yaml, or run it as a service; see docs/action.md."
)


@dataclass(slots=True)
class WorkflowRequirements:
    secrets: list[str] = field(default_factory=list)
    """The names of the environment variables that the workflow must pass on. Some may be repeated."""
    runs_code: bool = False
    """Whether the agent is the user's own code, whose packages must be installed."""
    model: str = ""
    """The action's `model` input, if it needs one."""
    notes: list[str] = field(default_factory=list)
    """Advice for the user about what the workflow cannot arrange by itself."""


def choose_default_model(environment: Mapping[str, str]) -> str:
    """Return a model to suggest, preferring a provider whose key is set."""
    return providers.choose_judge(environment) or _FALLBACK_MODEL


def fixtures_lack_model(config: Path) -> bool:
    """Return whether `config` is a folder of another tool's fixtures that names no model to answer them."""
    if not config.is_dir():
        return False
    reader = LenientReader()
    return not discovery.read_settings(discovery.find_fixtures(config, reader).root, reader).generator.model


def find_new_agent_requirements(
    settings: Mapping[str, str], environment: Mapping[str, str]
) -> WorkflowRequirements:
    """Return the requirements of a config that is yet to be written, given its `agent` section."""
    agent_type = settings["type"]
    requirements = WorkflowRequirements(
        secrets=list(find_variables(dict(settings))),
        runs_code=agent_type in ("python", "node", "command") or "start" in settings,
    )
    if requirements.runs_code:
        requirements.secrets += _list_provider_keys_in(environment)
    if agent_type == "prompt":
        requirements.notes += _list_cloud_notes([settings["model"]], ProviderDirectory({}, {}, False))
        requirements.secrets += _list_keys_for_models([settings["model"]], ProviderDirectory({}, {}, False))
    if agent_type == "http" and _is_unreachable(settings["url"], settings.get("start")):
        requirements.notes.append(_UNREACHABLE_NOTE)
    return requirements


def find_config_requirements(
    config: Path, environment: Mapping[str, str], model: str
) -> WorkflowRequirements:
    """Return the requirements of an existing config. Raises `UsageError` if it does not load."""
    project, variables = _load_and_list_variables(config, environment, LoadOptions(model=model or None))
    agents = project.config.agents
    runs_code = any(agent.starts_process for agent in agents)
    directory = ProviderDirectory({}, project.config.providers, False)
    secrets = [
        *variables,
        *project.config.secrets,
        *_list_keys_for_models(configured_models(project), directory),
    ]
    if runs_code:
        secrets += _list_provider_keys_in(environment)
    notes = [f"{note} Add its key under `env:` in the workflow." for note in check_models(project)]
    notes += _list_cloud_notes(configured_models(project), directory)
    if any(isinstance(agent, HttpSettings) and _is_unreachable(agent.url, agent.start) for agent in agents):
        notes.append(_UNREACHABLE_NOTE)
    return WorkflowRequirements(secrets, runs_code, model, notes)


def _is_unreachable(url: str, start_command: object) -> bool:
    """Return whether the agent is on the user's own machine, with no command to start it in the workflow."""
    return not start_command and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def _list_provider_keys_in(environment: Mapping[str, str]) -> list[str]:
    """Return the names of the provider keys that are set here, which the user's agent probably reads."""
    return [key for provider in PROVIDERS.values() for key in provider.key_headers if environment.get(key)]


def _list_keys_for_models(models: Iterable[str], directory: ProviderDirectory) -> list[str]:
    keys = []
    for model in sorted(models):
        # A local model has no provider.
        with suppress(UsageError):
            keys += directory.list_variables(split_model_name(model)[0])
    return keys


def _list_cloud_notes(models: Iterable[str], directory: ProviderDirectory) -> list[str]:
    """Return a note for each cloud, since only the user knows how their workflows sign in to it."""
    notes = []
    for name in sorted({split_model_name(model)[0] for model in models} & PROVIDERS.keys()):
        if directory.find_provider(name).is_cloud:
            notes.append(f"Give the workflow your address and credentials for {name}; see docs/providers.md.")
    return notes


def _load_and_list_variables(
    config: Path, environment: Mapping[str, str], options: LoadOptions
) -> tuple[Project, list[str]]:
    """Return the project and the environment variables without which it does not load.

    The config is loaded with only the provider keys set, so that it reports each variable that it lacks.
    That variable is added, with a dummy value if it is not set here, and the config is loaded again.
    """
    provider_keys = {key: environment[key] for key in _list_provider_keys_in(environment)}
    required: dict[str, str] = {}
    while True:
        try:
            return load_project(config, provider_keys | required, options), list(required)
        except MissingSecret as error:
            if error.variable in required:
                raise
            required[error.variable] = environment.get(error.variable) or make_dummy_value(error.variable)
