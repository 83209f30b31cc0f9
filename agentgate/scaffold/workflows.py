"""The two workflows that gate a config: the gate, and the follow-up for approvals and forks."""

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
_ACTION = re.compile(r"[\w.-]+/[\w./-]+@[\w./-]+", re.ASCII)
_ON_GITHUB = re.compile(r"(?:https|ssh)://(?:[^/]*@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", re.ASCII)
_CHECKOUT = "actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0"


@record
class WorkflowSettings:
    config: Path
    action: str
    setup: Sequence[str] = ()
    secrets: Sequence[str] = ()
    model: str = ""


@record
class WorkflowPlan:
    gate: Path
    files: dict[Path, str]
    """Empty if `gate` is there already."""
    name: str = ""
    has_conflict: bool = False
    """Whether `gate` is there and does not seem to run this config."""

    @property
    def status(self) -> str:
        return f"agentgate/{self.name or 'verdict'}"


def resolve_action(given: str | None) -> str:
    """What `uses:` names: the commit that this agentgate was installed from, if that is on GitHub."""
    if given is not None:
        if not _ACTION.fullmatch(given):
            raise UsageError(f"`--action` is `{given}`", hint="Write it as owner/repository@tag-or-commit.")
        return given
    with suppress(metadata.PackageNotFoundError):
        origin = json.loads(metadata.distribution("agentgate").read_text("direct_url.json") or "{}")
        if "vcs_info" in origin and (found := _ON_GITHUB.fullmatch(origin["url"])):
            return f"{found[1]}@{origin['vcs_info']['commit_id']}"
    return PLACEHOLDER_ACTION


def plan_workflows(site: InitTarget, wiring: WorkflowSettings) -> WorkflowPlan:
    folder = site.top / ".github" / "workflows"
    gates = [(file, inputs) for file in sorted(folder.glob("*.y*ml")) for inputs in _gates_in(file)]
    for file, inputs in gates:
        config = Path(os.path.normpath(site.top / inputs.get("config", "agentgate.yaml")))
        if config in (wiring.config, site.folder):
            return WorkflowPlan(file, {}, inputs.get("name", ""))
    # A second agent needs a name, or the two would share one baseline and one status.
    taken = {inputs.get("name", "") for _, inputs in gates}
    name = _name_for(site, taken) if gates else ""
    stem = f"agentgate-{name}" if name else "agentgate"
    gate = folder / f"{stem}.yml"
    if os.path.lexists(gate):
        return WorkflowPlan(gate, {}, name, has_conflict=True)
    follow_up = _follow_up(wiring, stem, name)
    return WorkflowPlan(
        gate, {gate: _gate(site, wiring, stem, name), folder / f"{stem}-follow-up.yml": follow_up}, name
    )


def _name_for(site: InitTarget, taken: set[str]) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", site.from_top(site.folder).lower())) or "top"
    while name in (*taken, "verdict", "follow-up"):
        name += "-2"
    return name


def _gates_in(file: Path) -> Iterator[dict[str, str]]:
    """The inputs of each step that runs agentgate on a checkout. A workflow that cannot be read has none."""
    with suppress(UsageError, AttributeError, TypeError):
        workflow = parse_yaml(read_text(file, file.name), file.name)
        for job in workflow.get("jobs", {}).values():
            checked_out = False
            for step in job.get("steps", ()):
                uses, inputs = step.get("uses", ""), step.get("with") or {}
                # A copy of the action may have another name, but what `init` wrote passes `accept` on.
                if checked_out and ("agentgate" in uses or "inputs.accept" in str(inputs.get("accept"))):
                    yield {key: str(value) for key, value in inputs.items()}
                checked_out |= "checkout" in uses


def _gate(site: InitTarget, wiring: WorkflowSettings, stem: str, name: str) -> str:
    inputs = {"config": site.from_top(wiring.config), "name": name, "model": wiring.model}
    lines = [f"{key}: {format_yaml_scalar(value)}" for key, value in inputs.items() if value]
    if wiring.setup:
        lines += ["setup: |", *(f"  {line}" for line in wiring.setup)]
    else:
        lines += ["# setup: pip install -r requirements.txt"]
    key = "        env:\n          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}\n"
    secrets = "".join(f"          {secret}: ${{{{ secrets.{secret} }}}}\n" for secret in wiring.secrets)
    # In a branch filter these two are special, and git allows them in a name.
    branch = re.sub(r"[+!]", r"\\\g<0>", site.branch)
    changes = {
        "Copy to .github/workflows/agentgate.yml, then require": "To block merges, require",
        "agentgate/verdict": f"agentgate/{name or 'verdict'}",
        "name: agentgate": f"name: {stem}",
        "[main]": f"[{format_yaml_scalar(branch)}]",
        "on main": "on the default branch",
        "actions/checkout@v7": _CHECKOUT,
        PLACEHOLDER_ACTION: _uses(wiring.action),
        "setup: pip install -r requirements.txt": "\n          ".join(lines),
        key: f"        env:\n{secrets}" if secrets else re.sub(r"(?m)^ {8}", r"\g<0># ", key),
    }
    return render_template("workflows/agentgate.yml", changes)


def _follow_up(wiring: WorkflowSettings, stem: str, name: str) -> str:
    changes = {
        "Copy to .github/workflows/, beside agentgate.yml. It": f"This goes with {stem}.yml. It",
        "name: agentgate follow-up": f"name: {stem} follow-up",
        "[agentgate]": f"[{stem}]",
        "group: agentgate-": f"group: {stem}-",
        "      # With several agents, repeat this step with each `name`.\n": "",
        PLACEHOLDER_ACTION: _uses(wiring.action),
        "gate-workflow: agentgate.yml": f"gate-workflow: {stem}.yml"
        + (f"\n          name: {format_yaml_scalar(name)}" if name else ""),
    }
    return render_template("workflows/agentgate-follow-up.yml", changes)


def _uses(action: str) -> str:
    return action if re.search(r"@[0-9a-f]{40}$", action) else f"{action} # zizmor: ignore[unpinned-uses]"
