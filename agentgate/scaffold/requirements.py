"""What a project will need in a workflow: a model, secrets, and a way to reach its agent."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from agentgate.api.validation import check_models, configured_models
from agentgate.config.placeholders import find_variables
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.base import LenientReader
from agentgate.datasets.importers.carousel import discovery
from agentgate.datasets.project import load_project
from agentgate.errors import MissingSecret, UsageError
from agentgate.llm.providers.registry import PROVIDERS, ProviderDirectory, split_model_name
from agentgate.records.agents import HttpAgent, Live
from agentgate.scaffold.new_project import make_dummy_value

_USUAL_MODEL = "openai:gpt-4o-mini"
# GitHub keeps names that start with GITHUB_ for itself.
SECRET_NAME = re.compile(r"(?!GITHUB_)[A-Z_][A-Z0-9_]*", re.IGNORECASE | re.ASCII)
_UNREACHABLE = (
    "The action runs in a container, where nothing listens at your agent's address. Start the agent with"
    " `agent.start` in an agentgate.yaml, or run it as a service; see docs/action.md."
)


@dataclass(slots=True)
class WorkflowRequirements:
    secrets: list[str] = field(default_factory=list)
    runs_code: bool = False
    """Whether the agent is the user's own code, whose packages must be installed."""
    model: str = ""
    notes: list[str] = field(default_factory=list)


def choose_default_model(environment: Mapping[str, str]) -> str:
    return providers.choose_judge(environment) or _USUAL_MODEL


def _keys_at_hand(environment: Mapping[str, str]) -> list[str]:
    """The providers' keys that are set here, which an agent of the user's is likely to read."""
    return [key for provider in PROVIDERS.values() for key in provider.key_headers if environment.get(key)]


def _keys_for(models: Iterable[str], directory: ProviderDirectory) -> list[str]:
    keys = []
    for model in sorted(models):
        with suppress(UsageError):  # A local model has no provider.
            keys.append(directory.find_provider(split_model_name(model)[0]).required_key_variable)
    return list(filter(None, keys))


def _is_unreachable(url: str, start: object) -> bool:
    return not start and urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def fixtures_lack_model(config: Path) -> bool:
    """Whether these are fixtures that name no model to answer them."""
    if not config.is_dir():
        return False
    reader = LenientReader()
    return not discovery.read_settings(discovery.find_fixtures(config, reader).root, reader).generator.model


def find_new_agent_requirements(
    settings: Mapping[str, str], environment: Mapping[str, str]
) -> WorkflowRequirements:
    """For the `agent` section of a new config."""
    kind = settings["type"]
    runs_code = kind in ("python", "node", "command") or "start" in settings
    secrets = find_variables(dict(settings)) + (_keys_at_hand(environment) if runs_code else [])
    if kind == "prompt":
        secrets += _keys_for([settings["model"]], ProviderDirectory({}, {}, False))
    unreachable = kind == "http" and _is_unreachable(settings["url"], settings.get("start"))
    return WorkflowRequirements(secrets, runs_code, notes=[_UNREACHABLE] * unreachable)


def find_config_requirements(
    config: Path, environment: Mapping[str, str], model: str
) -> WorkflowRequirements:
    """For a config that is there. Raises `UsageError` if it does not load."""
    project, variables = _loaded(config, environment, LoadOptions(model=model or None))
    agents = project.config.agents
    runs_code = any(
        agent.start if isinstance(agent, HttpAgent) else isinstance(agent, Live) for agent in agents
    )
    directory = ProviderDirectory({}, project.config.providers, False)
    secrets = [*variables, *project.config.secrets, *_keys_for(configured_models(project), directory)]
    notes = [f"{note} Add its key under `env:` in the workflow." for note in check_models(project)]
    if any(isinstance(agent, HttpAgent) and _is_unreachable(agent.url, agent.start) for agent in agents):
        notes.append(_UNREACHABLE)
    return WorkflowRequirements(
        secrets + (_keys_at_hand(environment) if runs_code else []), runs_code, model, notes
    )


def _loaded(config: Path, environment: Mapping[str, str], options: LoadOptions) -> tuple[Project, list[str]]:
    """The project, and the variables that it cannot do without. Those that are not set get a stand-in."""
    wanted: dict[str, str] = {}
    # Without the others, each variable that the config reads is asked for in turn.
    keys = {key: environment[key] for key in _keys_at_hand(environment)}
    while True:
        try:
            return load_project(config, keys | wanted, options), list(wanted)
        except MissingSecret as error:
            if error.variable in wanted:
                raise
            wanted[error.variable] = environment.get(error.variable) or make_dummy_value(error.variable)
