"""Works out what `pipeline onboard` starts from: the config, the prompt, the judge and the writing model."""

from dataclasses import replace
from pathlib import Path

from agentgate.api.context import RunContext
from agentgate.config.project import Project
from agentgate.datasets.project import find_config
from agentgate.errors import Place, UsageError
from agentgate.generate.agent_profile import AgentProfile, build_profile, has_native_config
from agentgate.optimize.prompt_file import PromptFile
from agentgate.record import keyword_record
from agentgate.records.llm_settings import ModelSettings
from agentgate.scaffold.new_project import CONFIG_NAME


@keyword_record
class OnboardingOptions:
    """The flags of `agentgate pipeline onboard`, whose help explains each."""

    config: Path
    from_prompt: Path | None
    model: str | None
    judge: str | None
    writer: str | None
    max_tokens: int | None
    count: int
    tag: str
    target_score: float
    again: bool
    concurrency: int | None


@keyword_record
class OnboardingInputs:
    """The options, resolved against what is already in the project's folder."""

    config_file: Path
    project: Project | None
    """None if the config has yet to be written."""
    settings: ModelSettings
    prompt_file: Path | None
    """None if the prompt is the one that the config names."""
    new_judge: str | None
    """A judge to add to the config, if it has none."""
    writer: str
    """The model that drafts the cases."""
    profile: AgentProfile


def resolve_inputs(options: OnboardingOptions, context: RunContext) -> OnboardingInputs:
    """Raises `UsageError` if something is missing, or if a flag contradicts the config."""
    config_file = _locate_config(options.config)
    if config_file.exists():
        project = context.load_project(config_file)
        settings: ModelSettings = project.config
        prompt_file = options.from_prompt
        new_judge, writer = _choose_models_for_project(options, project)
        profile = build_profile(project)
    else:
        if not options.model:
            hint = "Name the prompt's model, such as `--model anthropic:claude-haiku-4-5`."
            raise UsageError("there is no config yet", place=Place(str(config_file)), hint=hint)
        project = None
        context.load_dotenv(config_file.parent)
        settings = ModelSettings()
        prompt_file = options.from_prompt or config_file.with_name("prompt.md")
        new_judge = options.judge or options.model
        writer = options.writer or new_judge
        profile = AgentProfile(runs_tools=False)

    prompt = profile.prompt
    if prompt_file and (options.from_prompt or prompt_file.exists()):
        prompt = PromptFile.read(prompt_file).text
    if not prompt.strip():
        hint = "Name a file that has it with `--from-prompt FILE`."
        raise UsageError("there is no prompt to write cases for", hint=hint)
    return OnboardingInputs(
        config_file=config_file,
        project=project,
        settings=settings,
        prompt_file=prompt_file,
        new_judge=new_judge,
        writer=writer,
        profile=replace(profile, prompt=prompt, may_judge=profile.may_judge or bool(new_judge)),
    )


def _locate_config(named: Path) -> Path:
    """Return the existing config, or the path at which a new one will be written."""
    if not named.is_dir():
        place = Place(str(named))
        if not named.exists() and named.suffix.lower() not in (".yaml", ".yml"):
            raise UsageError("there is no such config file or folder", place=place)
        if named.suffix.lower() in (".md", ".txt"):
            raise UsageError("it is no config", place=place, hint="Name a prompt with `--from-prompt`.")
        return named
    try:
        return find_config(named)
    except UsageError as error:
        # Only an error about the default file means that the folder has no config.
        if error.place != Place(str(named / CONFIG_NAME)):
            raise
        return named / CONFIG_NAME


def _choose_models_for_project(options: OnboardingOptions, project: Project) -> tuple[str | None, str]:
    """Return the judge to add to the config, if any, and the model that drafts the cases."""
    place = Place(str(project.file))
    if not has_native_config(project):
        hint = "Measure it with `agentgate baseline`, and draft cases with `agentgate generate`."
        raise UsageError("these are another tool's files, which are not edited", place=place, hint=hint)
    judges = project.config.judge.model
    agent_models = [agent.main_model for agent in project.config.agents if agent.main_model]
    if options.model not in (None, *agent_models) or (judges and options.judge not in (None, *judges)):
        hint = "Change the config, or leave the flag out. `--writer` chooses who drafts the cases."
        raise UsageError("`--model` or `--judge` contradicts it", place=place, hint=hint)
    writer = next(filter(None, (options.writer, *judges, options.judge, *agent_models)), None)
    if not writer:
        raise UsageError("there is no model to write the cases", hint="Give `--writer` or `--judge`.")
    if judges:
        return None, writer
    return options.judge, writer
