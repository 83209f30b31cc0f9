"""`init`: everything is asked first, and only then written."""

import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path

import click

from agentgate.cli.commands import gating
from agentgate.cli.console import Console, open_console
from agentgate.cli.questions import Questions
from agentgate.errors import UsageError
from agentgate.record import record
from agentgate.scaffold import files, new_project, requirements, workflows
from agentgate.scaffold.new_project import AGENT_CHOICES, SAMPLE_AGENT
from agentgate.scaffold.repository import InitTarget, find_setup_commands, inspect_folder
from agentgate.scaffold.requirements import WorkflowRequirements
from agentgate.store.state import STATE_FOLDER


@record
class _Plan:
    config: Path
    needs: WorkflowRequirements
    files: dict[Path, str] = field(default_factory=dict)
    kind: str = ""
    """The type of agent in a new config; empty if there is a config already."""

    @property
    def arguments(self) -> list[str]:
        """What `run` and `baseline` need to be told, from where the user stands."""
        where = os.path.relpath(self.config if self.config.is_dir() else self.config.parent)
        return [*([] if where == "." else [where]), *(["--model", self.needs.model] * bool(self.needs.model))]

    def command(self, name: str) -> str:
        return f"`{shlex.join(['agentgate', name, *self.arguments])}`"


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
    with open_console(as_json=False) as shell:
        ask, uses = Questions(shell.redact, yes=yes), workflows.resolve_action(action)
        site = inspect_folder(folder, shell.environment)
        if site.config and (agent or target):
            message = f"`{os.path.relpath(site.config)}` is there already, and says what the agent is"
            raise UsageError(message, hint="Leave out `--agent` and `--target`, or name another folder.")
        if site.config:
            plan = _existing(shell, ask, site.config, model)
        else:
            plan = _new(shell, ask, site, agent, target, model)
        flows = _workflows(ask, site, plan, uses)
        if plan.kind == SAMPLE_AGENT and not baseline:
            baseline = ask.confirm("Measure the sample's baseline now?", usual=True)
        _write(shell, site, plan, flows)
        code = _measure(plan) if baseline else None
        for note in plan.needs.notes:
            shell.echo(f"Note: {note}")
        shell.echo("\nNext:", colour="cyan")
        steps = [*_local_steps(plan, measured=code == 0), *_github_steps(site, plan, flows, uses)]
        for number, step in enumerate(steps, 1):
            shell.echo(f"  {number}. {step}")
        sys.exit(code)


def _existing(shell: Console, ask: Questions, config: Path, model: str | None) -> _Plan:
    shell.echo(f"Found {os.path.relpath(config)}, which is used as it is.")
    config_here, environment = Path(os.path.relpath(config)), shell.environment

    def needs_with(name: str) -> WorkflowRequirements:
        return requirements.find_config_requirements(config_here, environment, name)

    if requirements.fixtures_lack_model(config_here):
        usual = requirements.choose_default_model(environment)
        return _Plan(config, ask.text("Model that answers the fixtures", usual, needs_with, model))
    return _Plan(config, needs_with(model or ""))


def _new(
    shell: Console, ask: Questions, site: InitTarget, agent: str | None, target: str | None, model: str | None
) -> _Plan:
    choices = {SAMPLE_AGENT: "a small refund agent, to try it with no keys"}
    kind = agent or ask.choice(
        "Your agent", choices | {name: offer.description for name, offer in AGENT_CHOICES.items()}
    )
    if model is not None and kind != "prompt":
        raise UsageError("`--model` is for a `prompt` agent", hint="Add `--agent prompt`, or leave it out.")
    config = site.folder / new_project.CONFIG_NAME
    if kind == SAMPLE_AGENT:
        if target is not None:
            raise UsageError("`--target` needs `--agent`, to say what it is")
        return _Plan(config, WorkflowRequirements(), new_project.render_sample_project(site.folder), kind)
    settings, needed = _own_agent(shell, ask, kind, target, model)
    if target is None and ask.yes and kind not in ("prompt", "recorded"):
        guess = AGENT_CHOICES[kind]
        needed.notes.append(f"`agent.{guess.key}` is a guess, `{guess.default}`. Correct it in the config.")
    said = ask.text("Something that a user would say to it (Enter to skip)", "", str)
    first = (said, ask.text("Words that the right reply contains", "", _not_empty)) if said else None
    return _Plan(config, needed, new_project.render_user_project(site.folder, settings, first), kind)


def _own_agent(
    shell: Console, ask: Questions, kind: str, target: str | None, model: str | None
) -> tuple[dict[str, str], WorkflowRequirements]:
    offer, more = AGENT_CHOICES[kind], {}
    if kind == "prompt":
        more["model"] = ask.text(
            "Model, as provider:model",
            requirements.choose_default_model(shell.environment),
            lambda name: new_project.build_agent_settings(kind, offer.default, model=_not_empty(name))[
                "model"
            ],
            model,
        )
    settings = ask.text(
        offer.question, offer.default, lambda it: new_project.build_agent_settings(kind, it, **more), target
    )
    if kind == "http":
        settings = ask.text(
            "Command that starts it (Enter if it is running already)",
            "",
            lambda start: new_project.build_agent_settings(kind, settings["url"], start=start),
        )
    return settings, requirements.find_new_agent_requirements(settings, shell.environment)


def _not_empty(text: str) -> str:
    if not text:
        raise UsageError("This one needs an answer.")
    return text


def _secret_names(text: str) -> list[str]:
    names = [] if text == "none" else text.replace(",", " ").split()
    if not all(map(requirements.SECRET_NAME.fullmatch, names)):
        raise UsageError("Give the variables' names, such as OPENAI_API_KEY, and not their values.")
    return list(dict.fromkeys(names))


def _workflows(ask: Questions, site: InitTarget, plan: _Plan, uses: str) -> workflows.WorkflowPlan:
    needed = plan.needs
    needed.secrets = list(filter(requirements.SECRET_NAME.fullmatch, dict.fromkeys(needed.secrets)))
    if needed.runs_code and plan.kind:
        usual = " ".join(needed.secrets) or "none"
        needed.secrets = ask.text("Names of the secrets that it needs on GitHub", usual, _secret_names)
    setup = find_setup_commands(site) if needed.runs_code else []
    return workflows.plan_workflows(
        site, workflows.WorkflowSettings(plan.config, uses, setup, needed.secrets, needed.model)
    )


def _write(shell: Console, site: InitTarget, plan: _Plan, flows: workflows.WorkflowPlan) -> None:
    wanted = plan.files | flows.files
    made = files.create_files(wanted)
    for path in dict.fromkeys([*wanted, flows.gate]):
        shell.echo(f"{'Wrote' if path in made else 'Kept '} {os.path.relpath(path)}")
    patterns = [f"{STATE_FOLDER}/", *["__pycache__/"] * (plan.kind in (SAMPLE_AGENT, "python"))]
    if added := files.add_to_gitignore(site.folder / ".gitignore", patterns):
        shell.echo(f"Added {' and '.join(added)} to {os.path.relpath(site.folder / '.gitignore')}")


def _measure(plan: _Plan) -> int:
    """The exit code of `agentgate baseline`, which reports for itself."""
    click.echo()
    try:
        gating.baseline.main(plan.arguments, standalone_mode=False)
    except SystemExit as ended:
        return int(ended.code or 0)
    return 0


def _local_steps(plan: _Plan, *, measured: bool) -> Iterator[str]:
    baseline, run = plan.command("baseline"), plan.command("run")
    first = "" if measured else f"{baseline} measures the agent. "
    if plan.kind == SAMPLE_AGENT:
        sample = os.path.relpath(next(iter(plan.files)))
        yield f"{first}Change `5 days` to `50 days` in {sample}, and {run} catches it."
        yield f"Put your own agent and cases in {os.path.relpath(plan.config)}, then run {baseline} again."
        return
    if plan.kind:
        cases, *others = map(os.path.relpath, plan.files)
        answers = f", and their answers to {others[0]}" if plan.kind == "recorded" else ""
        yield f"Add your cases to {cases}{answers}. {plan.command('validate')} finds those that cannot fail."
    yield f"{first}After a change, {run} says whether it got worse."


def _github_steps(site: InitTarget, plan: _Plan, flows: workflows.WorkflowPlan, uses: str) -> Iterator[str]:
    if flows.has_conflict:
        gate = os.path.relpath(flows.gate)
        yield f"{gate} does not seem to run this config. To get one that does, move it and run `init` again."
    if flows.files and uses == workflows.PLACEHOLDER_ACTION:
        yield "In both workflows, replace OWNER with the account that you got agentgate from."
    if flows.files and plan.needs.secrets:
        yield f"Add to the repository's secrets for Actions: {', '.join(plan.needs.secrets)}."
    repository = "" if site.in_git else "Make this folder a repository on GitHub. "
    yield f"{repository}Commit the files and merge them into `{site.branch}`, which stores a baseline."
    yield (
        f"Make the check required: in Settings > Rules > Rulesets, add a branch ruleset for `{site.branch}`,"
        f' turn on "Require status checks to pass", and add `{flows.status}` from GitHub Actions.'
    )
