"""Renders a project's two GitHub workflows: the gate, and the follow-up that handles approvals and forks."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from agentgate.errors import UsageError
from agentgate.files.text import read_text
from agentgate.files.yaml import parse_yaml
from agentgate.record import record
from agentgate.scaffold.repository import InitTarget
from agentgate.scaffold.templates import format_yaml_scalar, render_template

PLACEHOLDER_ACTION = "OWNER/agentgate@v1"
_ACTION_REFERENCE = re.compile(r"[\w.-]+/[\w./-]+@[\w./-]+", re.ASCII)
_GITHUB_URL = re.compile(r"(?:https|ssh)://(?:[^/]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII)
_PINNED_CHECKOUT = "actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0"
_TEMPLATE_ENV_BLOCK = "        env:\n          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"


@record
class WorkflowSettings:
    """The values that go into the workflows."""

    config: Path
    action: str
    setup: Sequence[str] = ()
    secrets: Sequence[str] = ()
    model: str = ""


@record
class WorkflowPlan:
    """The workflow that gates a config, and the files to write for it."""

    gate: Path
    files: dict[Path, str]
    """The text of each new workflow. This is empty if `gate` exists already."""
    name: str = ""
    """The action's `name` input, which tells several agents in one repository apart."""
    has_conflict: bool = False
    """Whether `gate` exists already but does not seem to run this config."""

    @property
    def status(self) -> str:
        """The commit status that a branch rule should require."""
        return _format_status(self.name)


def resolve_action(requested: str | None) -> str:
    """Return the value for `uses:`. Raises `UsageError` if `requested` is malformed.

    The default is the GitHub commit that agentgate was installed from, or else `PLACEHOLDER_ACTION`.
    """
    if requested is not None:
        if not _ACTION_REFERENCE.fullmatch(requested):
            hint = "Write it as owner/repository@tag-or-commit."
            raise UsageError(f"`--action` is `{requested}`", hint=hint)
        return requested
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("agentgate").read_text("direct_url.json") or "{}")
        if "vcs_info" in origin and (repository := _GITHUB_URL.fullmatch(origin["url"])):
            return f"{repository[1]}@{origin['vcs_info']['commit_id']}"
    return PLACEHOLDER_ACTION


def plan_workflows(target: InitTarget, settings: WorkflowSettings) -> WorkflowPlan:
    """Find the workflow that already gates this config, or else render new ones."""
    folder = target.root / ".github" / "workflows"
    taken_names = set()
    for file in sorted(folder.glob("*.y*ml")):
        for inputs in _find_gate_steps(file):
            config = Path(os.path.normpath(target.root / inputs.get("config", "agentgate.yaml")))
            if config in (settings.config, target.folder):
                return WorkflowPlan(file, {}, inputs.get("name", ""))
            taken_names.add(inputs.get("name", ""))

    name = ""
    stem = "agentgate"
    if taken_names:
        # A second agent needs a name, or the two would share one baseline and one status.
        name = _choose_name(target, taken_names)
        stem = f"agentgate-{name}"
    gate = folder / f"{stem}.yml"
    if os.path.lexists(gate):
        return WorkflowPlan(gate, {}, name, has_conflict=True)
    files = {
        gate: _render_gate(target, settings, stem, name),
        folder / f"{stem}-follow-up.yml": _render_follow_up(settings, stem, name),
    }
    return WorkflowPlan(gate, files, name)


def _choose_name(target: InitTarget, taken: set[str]) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", target.format_relative(target.folder).lower())) or "top"
    while name in (*taken, "verdict", "follow-up"):
        name += "-2"
    return name


def _find_gate_steps(file: Path) -> Iterator[dict[str, str]]:
    """Yield the inputs of each step that runs agentgate after a checkout. An unreadable file has none."""
    with suppress(UsageError, AttributeError, TypeError):
        workflow = parse_yaml(read_text(file, file.name), file.name)
        for job in workflow.get("jobs", {}).values():
            checked_out = False
            for step in job.get("steps", ()):
                uses = step.get("uses", "")
                inputs = step.get("with") or {}
                # A fork of the action may have another name, but a step that `init` wrote passes `accept` on.
                if checked_out and ("agentgate" in uses or "inputs.accept" in str(inputs.get("accept"))):
                    yield {key: str(value) for key, value in inputs.items()}
                checked_out |= "checkout" in uses


def _render_gate(target: InitTarget, settings: WorkflowSettings, stem: str, name: str) -> str:
    inputs = {"config": target.format_relative(settings.config), "name": name, "model": settings.model}
    input_lines = [f"{key}: {format_yaml_scalar(value)}" for key, value in inputs.items() if value]
    if settings.setup:
        input_lines += ["setup: |", *(f"  {command}" for command in settings.setup)]
    else:
        input_lines.append("# setup: pip install -r requirements.txt")
    # `+` and `!` are special in a branch filter, and git allows them in a branch's name.
    branch_filter = re.sub(r"[+!]", r"\\\g<0>", target.branch)
    replacements = {
        "Copy to .github/workflows/agentgate.yml, then require": "To block merges, require",
        "agentgate/verdict": _format_status(name),
        "name: agentgate": f"name: {stem}",
        "[main]": f"[{format_yaml_scalar(branch_filter)}]",
        "on main": "on the default branch",
        "actions/checkout@v7": _PINNED_CHECKOUT,
        PLACEHOLDER_ACTION: _format_uses(settings.action),
        "setup: pip install -r requirements.txt": "\n          ".join(input_lines),
        _TEMPLATE_ENV_BLOCK: _render_env_block(settings.secrets),
    }
    return render_template("workflows/agentgate.yml", replacements)


def _render_env_block(secrets: Sequence[str]) -> str:
    """Return the step's `env:` block. Without secrets, the template's block is kept as a comment."""
    if not secrets:
        return re.sub(r"(?m)^ {8}", r"\g<0># ", _TEMPLATE_ENV_BLOCK)
    return "        env:\n" + "".join(f"          {name}: ${{{{ secrets.{name} }}}}\n" for name in secrets)


def _render_follow_up(settings: WorkflowSettings, stem: str, name: str) -> str:
    inputs = f"gate-workflow: {stem}.yml"
    if name:
        inputs += f"\n          name: {format_yaml_scalar(name)}"
    replacements = {
        "Copy to .github/workflows/, beside agentgate.yml. It": f"This goes with {stem}.yml. It",
        "name: agentgate follow-up": f"name: {stem} follow-up",
        "[agentgate]": f"[{stem}]",
        "group: agentgate-": f"group: {stem}-",
        "      # With several agents, repeat this step with each `name`.\n": "",
        PLACEHOLDER_ACTION: _format_uses(settings.action),
        "gate-workflow: agentgate.yml": inputs,
    }
    return render_template("workflows/agentgate-follow-up.yml", replacements)


def _format_status(name: str) -> str:
    return f"agentgate/{name or 'verdict'}"


def _format_uses(action: str) -> str:
    """Return the action, with a comment that silences the zizmor linter unless it is pinned to a commit."""
    if re.search(r"@[0-9a-f]{40}$", action):
        return action
    return f"{action} # zizmor: ignore[unpinned-uses]"
