"""Finding what is wrong with a project's agents and models without starting one, and without any key."""

from agentgate.config.project import Project
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.llm.providers.registry import LOCAL_PROVIDER, ProviderDirectory, split_model_name
from agentgate.records.checks import Judged, Similar, needs_a_model, walk_check


def check_agents(project: Project) -> None:
    """Read every file that an agent's settings name. Raises `UsageError`."""
    folder, config = Folder(project.file.parent), Place(str(project.file))
    for agent in {id(agent): agent for agent in project.config.agents}.values():
        agent.check_files(folder, config)


def configured_models(project: Project) -> set[str]:
    config, (judged, similar) = project.config, _asking(project)
    named = {*config.judge.model, config.embeddings, *(part.model for part in similar)}
    named.update(model for part in judged for model in part.model)
    named.update(model for agent in config.agents for model in agent.list_called_models())
    return {model for model in named if model}


def check_models(project: Project) -> list[str]:
    """Refuse unknown providers, and say which models a run would still need."""
    config, (judged, similar) = project.config, _asking(project)
    directory = ProviderDirectory({}, config.providers, False)
    for provider in sorted(
        {split_model_name(model)[0] for model in configured_models(project)} - {LOCAL_PROVIDER}
    ):
        directory.find_provider(provider)
    lacking = {
        "judge": not config.judge.model and any(not part.model for part in judged),
        "embeddings": not config.embeddings and any(not part.model for part in similar),
    }
    return [
        f"A run also needs a model for `{key}`, and none is chosen."
        for key, lacks in lacking.items()
        if lacks
    ]


def _asking(project: Project) -> tuple[list[Judged], list[Similar]]:
    """The checks that ask a judge, and those that ask for embeddings."""
    parts = [part for case in project.cases for check in case.checks.values() for part in walk_check(check)]
    judged = [part for part in parts if isinstance(part, Judged) and needs_a_model(part)]
    return judged, [part for part in parts if isinstance(part, Similar)]
