"""`agentgate init`: sets up a project. It asks every question first, and only then writes any file."""

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

import click

from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.cli.questions import Questionnaire
from agentgate.errors import UsageError
from agentgate.record import record
from agentgate.scaffold import new_project, requirements
from agentgate.scaffold.files import add_to_gitignore, create_files
from agentgate.scaffold.new_project import AGENT_CHOICES, SAMPLE_AGENT, build_agent_settings
from agentgate.scaffold.node_agents import find_node_agents
from agentgate.scaffold.python_agents import find_python_agents
from agentgate.scaffold.repository import InitTarget, find_setup_commands, inspect_folder
from agentgate.scaffold.requirements import WorkflowRequirements
from agentgate.scaffold.workflows import (
    PLACEHOLDER_ACTION,
    WorkflowPlan,
    WorkflowSettings,
    plan_workflows,
    resolve_action,
)
from agentgate.store.state import STATE_FOLDER

AGENTS = ("sample", "python", "node", "command", "http", "prompt", "recorded")
_AGENT_FINDERS = {"python": find_python_agents, "node": find_node_agents}
_MAX_NAMED_AGENTS = 5


@record
class _ProjectPlan:
    """The project that the answers describe: its config, its new files, and what its workflow needs."""

    config: Path
    requirements: WorkflowRequirements
    files: dict[Path, str] = field(default_factory=dict)
    agent_type: str = ""
    """The type of agent in a new config. It is empty if there is a config already."""

    @property
    def folder(self) -> str:
        """The project's folder, relative to the current one."""
        return os.path.relpath(self.config if self.config.is_dir() else self.config.parent)

    def format_command(self, name: str) -> str:
        """Return an agentgate command for this project, as the user would type it in the current folder."""
        words = ["agentgate", name]
        if self.folder != ".":
            words.append(self.folder)
        if self.requirements.model:
            words += ["--model", self.requirements.model]
        return f"`{shlex.join(words)}`"


@click.command()
@click.argument("folder", type=flags.FOLDER, default=".")
@click.option("--yes", "-y", is_flag=True, help="Ask nothing, and take the usual answers.")
@click.option(
    "--agent", type=click.Choice(AGENTS), help="The type of agent; else the one found, or a sample."
)
@click.option("--target", metavar="TEXT", help="The agent's function, module, command, address or file.")
@click.option("--model", metavar="PROVIDER:MODEL", help="For a `prompt` agent, or AgentCarousel's fixtures.")
@click.option("--action", metavar="OWNER/REPO@REF", help="Where the workflow gets agentgate from.")
@click.option("--baseline", is_flag=True, help="Also measure the baseline, which calls the agent.")
def init(
    *,
    folder: Path,
    yes: bool,
    agent: str | None,
    target: str | None,
    model: str | None,
    action: str | None,
    baseline: bool,
) -> None:
    """Write a config, first cases and the workflow, overwriting nothing."""
    with open_console() as console:
        questions = Questionnaire(console.redact, use_defaults=yes)
        action_reference = resolve_action(action)
        location = inspect_folder(folder, console.environment)
        if location.config and (agent or target):
            message = f"`{os.path.relpath(location.config)}` is there already, and says what the agent is"
            raise UsageError(message, hint="Leave out `--agent` and `--target`, or name another folder.")
        if location.config:
            plan = _plan_existing_project(console, questions, location.config, model)
        else:
            plan = _plan_new_project(console, questions, location, agent, target, model)
        workflows = _plan_workflows(questions, location, plan, action_reference)
        if plan.agent_type == SAMPLE_AGENT and not baseline:
            baseline = questions.confirm("Measure the sample's baseline now?", default=True)

        _write_files(console, location, plan, workflows)
        exit_code = _measure_baseline(plan) if baseline else 0
        for note in plan.requirements.notes:
            console.echo(f"Note: {note}")
        console.echo("\nNext:", colour="cyan")
        steps = [
            *_list_local_steps(plan, has_baseline=baseline and exit_code == 0),
            *_list_github_steps(location, plan, workflows, action_reference),
        ]
        for number, step in enumerate(steps, 1):
            console.echo(f"  {number}. {step}")
        sys.exit(exit_code)


def _plan_existing_project(
    console: Console, questions: Questionnaire, config: Path, model: str | None
) -> _ProjectPlan:
    relative_config = Path(os.path.relpath(config))
    console.echo(f"Found {relative_config}, which is used as it is.")

    def find_requirements(model_name: str) -> WorkflowRequirements:
        return requirements.find_config_requirements(relative_config, console.environment, model_name)

    if not requirements.fixtures_lack_model(relative_config):
        return _ProjectPlan(config, find_requirements(model or ""))
    default = requirements.choose_default_model(console.environment)
    needed = questions.ask_text("Model that answers the fixtures", default, find_requirements, model)
    return _ProjectPlan(config, needed)


def _plan_new_project(
    console: Console,
    questions: Questionnaire,
    location: InitTarget,
    agent: str | None,
    target: str | None,
    model: str | None,
) -> _ProjectPlan:
    descriptions = {SAMPLE_AGENT: "a small refund agent, to try it with no keys"}
    descriptions |= {name: choice.description for name, choice in AGENT_CHOICES.items()}
    found = _find_framework_agents(console, location, agent) if target is None else {}
    # The first choice is the default.
    descriptions = {name: f"your agent, {proposed}" for name, proposed in found.items()} | {
        name: description for name, description in descriptions.items() if name not in found
    }
    agent_type = agent or questions.ask_choice("Your agent", descriptions)
    if model is not None and agent_type != "prompt":
        raise UsageError("`--model` is for a `prompt` agent", hint="Add `--agent prompt`, or leave it out.")
    config = location.folder / new_project.CONFIG_NAME
    if agent_type == SAMPLE_AGENT:
        if target is not None:
            raise UsageError("`--target` needs `--agent`, to say what it is")
        files = new_project.render_sample_project(location.folder)
        return _ProjectPlan(config, WorkflowRequirements(), files, agent_type)

    settings = _ask_agent_settings(console, questions, agent_type, target, model, found.get(agent_type))
    needed = requirements.find_new_agent_requirements(settings, console.environment)
    if target is None and questions.use_defaults and agent_type not in ("prompt", "recorded", *found):
        guess = AGENT_CHOICES[agent_type]
        needed.notes.append(f"`agent.{guess.key}` is a guess, `{guess.default}`. Correct it in the config.")
    files = new_project.render_user_project(location.folder, settings, _ask_first_case(questions))
    return _ProjectPlan(config, needed, files, agent_type)


def _find_framework_agents(console: Console, location: InitTarget, wanted_type: str | None) -> dict[str, str]:
    """Return the likeliest agent of each type that the folder's code builds with a framework."""
    found = {}
    for agent_type, find_agents in _AGENT_FINDERS.items():
        if wanted_type in (None, agent_type) and (agents := find_agents(location.folder)):
            found[agent_type], framework = agents[0]
            others = ", ".join(name for name, _ in agents[1:_MAX_NAMED_AGENTS])
            console.echo(f"Found {found[agent_type]} ({framework}).")
            if others:
                console.echo(f"It could also be {others}.")
    return found


def _ask_agent_settings(
    console: Console,
    questions: Questionnaire,
    agent_type: str,
    target: str | None,
    model: str | None,
    proposed: str | None,
) -> dict[str, str]:
    """Return the config's `agent` section. Each answer is validated as it is given."""
    choice = AGENT_CHOICES[agent_type]
    extra_settings: dict[str, str] = {}

    def parse_model(name: str) -> str:
        return build_agent_settings(agent_type, choice.default, model=_require_answer(name))["model"]

    def parse_target(answer: str) -> dict[str, str]:
        return build_agent_settings(agent_type, answer, **extra_settings)

    if agent_type == "prompt":
        default = requirements.choose_default_model(console.environment)
        extra_settings["model"] = questions.ask_text("Model, as provider:model", default, parse_model, model)
    settings = questions.ask_text(choice.question, proposed or choice.default, parse_target, target)
    if agent_type != "http":
        return settings
    return questions.ask_text(
        "Command that starts it (Enter if it is running already)",
        "",
        lambda command: build_agent_settings(agent_type, settings["url"], start=command),
    )


def _ask_first_case(questions: Questionnaire) -> tuple[str, str] | None:
    """Return an input and words that the reply must contain, or None if the user skips the question."""
    text = questions.ask_text("Something that a user would say to it (Enter to skip)", "", str)
    if not text:
        return None
    return text, questions.ask_text("Words that the right reply contains", "", _require_answer)


def _require_answer(text: str) -> str:
    if not text:
        raise UsageError("This one needs an answer.")
    return text


def _parse_secret_names(text: str) -> list[str]:
    if text == "none":
        return []
    names = text.replace(",", " ").split()
    if not all(map(requirements.SECRET_NAME.fullmatch, names)):
        raise UsageError("Give the variables' names, such as OPENAI_API_KEY, and not their values.")
    return list(dict.fromkeys(names))


def _plan_workflows(
    questions: Questionnaire, location: InitTarget, plan: _ProjectPlan, action_reference: str
) -> WorkflowPlan:
    needed = plan.requirements
    needed.secrets = list(filter(requirements.SECRET_NAME.fullmatch, dict.fromkeys(needed.secrets)))
    if needed.runs_code and plan.agent_type:
        default = " ".join(needed.secrets) or "none"
        question = "Names of the secrets that it needs on GitHub"
        needed.secrets = questions.ask_text(question, default, _parse_secret_names)
    setup = find_setup_commands(location) if needed.runs_code else []
    settings = WorkflowSettings(plan.config, action_reference, setup, needed.secrets, needed.model)
    return plan_workflows(location, settings)


def _write_files(console: Console, location: InitTarget, plan: _ProjectPlan, workflows: WorkflowPlan) -> None:
    files = plan.files | workflows.files
    created = create_files(files)
    for path in dict.fromkeys([*files, workflows.gate]):
        if path in created:
            console.echo(f"Wrote {os.path.relpath(path)}")
        else:
            console.echo(f"Kept  {os.path.relpath(path)}")
    patterns = [f"{STATE_FOLDER}/"]
    if plan.agent_type in (SAMPLE_AGENT, "python"):
        patterns.append("__pycache__/")
    gitignore = location.folder / ".gitignore"
    if added := add_to_gitignore(gitignore, patterns):
        console.echo(f"Added {' and '.join(added)} to {os.path.relpath(gitignore)}")


def _measure_baseline(plan: _ProjectPlan) -> int:
    """Do what `agentgate baseline` does and return its exit code, so that `init` can go on after an error."""
    # These imports are slow, and `init` usually measures nothing.
    from agentgate.api.run import prepare_baseline
    from agentgate.signals import run_interruptibly

    click.echo()
    try:
        with open_console() as console:
            model = plan.requirements.model or None
            prepared = prepare_baseline(plan.folder, model=model, context=console.context)
            result = run_interruptibly(prepared.execute())
            console.print_baseline_location(result)
            console.exit_with_result(result)
    except SystemExit as ended:
        return int(ended.code or 0)


def _list_local_steps(plan: _ProjectPlan, *, has_baseline: bool) -> Iterator[str]:
    baseline = plan.format_command("baseline")
    run = plan.format_command("run")
    measure_first = "" if has_baseline else f"{baseline} measures the agent. "
    if plan.agent_type == SAMPLE_AGENT:
        sample = os.path.relpath(next(iter(plan.files)))
        yield f"{measure_first}Change `5 days` to `50 days` in {sample}, and {run} catches it."
        yield f"Put your own agent and cases in {os.path.relpath(plan.config)}, then run {baseline} again."
        return
    if plan.agent_type:
        cases_file, *other_files = map(os.path.relpath, plan.files)
        step = f"Add your cases to {cases_file}"
        if plan.agent_type == "recorded":
            step += f", and their answers to {other_files[0]}"
        yield f"{step}. {plan.format_command('validate')} finds those that cannot fail."
    yield f"{measure_first}After a change, {run} says whether it got worse."


def _list_github_steps(
    location: InitTarget, plan: _ProjectPlan, workflows: WorkflowPlan, action_reference: str
) -> Iterator[str]:
    if workflows.has_conflict:
        gate = os.path.relpath(workflows.gate)
        yield f"{gate} does not seem to run this config. To get one that does, move it and run `init` again."
    if workflows.files and action_reference == PLACEHOLDER_ACTION:
        yield "In both workflows, replace OWNER with the account that you got agentgate from."
    if workflows.files and plan.requirements.secrets:
        yield f"Add to the repository's secrets for Actions: {', '.join(plan.requirements.secrets)}."
    branch = location.branch
    commit = f"Commit the files and merge them into `{branch}`, which stores a baseline."
    if location.in_git:
        yield commit
    else:
        yield f"Make this folder a repository on GitHub. {commit}"
    yield (
        f"Make the check required: in Settings > Rules > Rulesets, add a branch ruleset for `{branch}`,"
        f' turn on "Require status checks to pass", and add `{workflows.status}` from GitHub Actions.'
    )
