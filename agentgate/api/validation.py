"""`validate`: checking the files and models that a config names, without starting an agent or using a key."""

from agentgate.checks.base import walk_check
from agentgate.checks.context import ModelRequirement
from agentgate.config.project import Project
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.providers.registry import LOCAL_PROVIDER, ProviderDirectory, split_model_name


def check_agents(project: Project) -> None:
    """Read every file that an agent's settings name. Raises `UsageError`."""
    folder = Folder(project.file.parent)
    config_place = Place(str(project.file))
    for agent in {id(agent): agent for agent in project.config.agents}.values():
        agent.check_files(folder, config_place)


def configured_models(project: Project) -> set[str]:
    """Return every model that agentgate itself would call for this project."""
    config = project.config
    requirements = _list_model_requirements(project)
    named = {*config.judge.model, config.embeddings, config.simulator.model}
    named.update(model for requirement in requirements for model in requirement.models)
    named.update(model for agent in config.agents for model in agent.list_called_models())
    return {model for model in named if model}


def check_models(project: Project) -> list[str]:
    """Refuse unknown providers, and say which models a run would still need."""
    config = project.config
    requirements = _list_model_requirements(project)
    directory = ProviderDirectory({}, config.providers, False)
    providers = {split_model_name(model)[0] for model in configured_models(project)}
    for provider in sorted(providers - {LOCAL_PROVIDER}):
        directory.find_provider(provider)
    needed = {requirement.setting for requirement in requirements if not requirement.models}
    lacking = {
        "judge": not config.judge.model and "judge" in needed,
        "simulator": not config.simulator_model and any(case.user for case in project.cases),
        "embeddings": not config.embeddings and "embeddings" in needed,
    }
    return [
        f"A run also needs a model for `{key}`, and none is chosen."
        for key, lacks in lacking.items()
        if lacks
    ]


def _list_model_requirements(project: Project) -> list[ModelRequirement]:
    parts = [part for case in project.cases for check in case.checks.values() for part in walk_check(check)]
    return [part.model_requirement for part in parts if part.model_requirement]
