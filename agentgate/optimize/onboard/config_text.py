"""Making a config read the drafted cases: a new one, or the user's with a few lines more."""

import itertools
import os
import re
from pathlib import Path

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.yaml import parse_yaml
from agentgate.optimize.prompt_file import PromptFile
from agentgate.scaffold.templates import format_yaml_scalar

SUITE = "generated"
_SUITES = re.compile(
    r"^suites:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*( *)- .*\n(?:(?:[ \t]*(?:#.*)?\n)*[ -].*\n)*", re.M
)


def render_new_config(config: Path, prompt: Path, model: str, judge: str, cases: str) -> str:
    named = Path(os.path.relpath(prompt, config.parent)).as_posix()
    return (
        f"version: 1\nagent:\n  type: prompt\n  model: {format_yaml_scalar(model)}\n  prompt: {format_yaml_scalar(named)}\n"
        f"judge: {format_yaml_scalar(judge)}\nsuites:\n  - name: {SUITE}\n    cases: {format_yaml_scalar(cases)}\n"
    )


def extend_config(config: PromptFile, cases: str | None, judge: str | None) -> str:
    """Its text with a suite for these cases and this judge. Comments and layout stay. Raises `UsageError`."""
    text = config.text.removesuffix("\n") + "\n"
    wanted: Json = parse_yaml(text, config.name)
    asked = []
    if cases:
        taken = {str(suite["name"]) for suite in wanted["suites"]}
        names = itertools.chain([SUITE], (f"{SUITE}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in taken)
        wanted["suites"].append({"name": name, "cases": cases})
        asked.append(f"`{{name: {name}, cases: {format_yaml_scalar(cases)}}}` to `suites`")
        if "agent" in wanted and (found := _SUITES.search(text)):
            suite = f"{found[1]}- name: {name}\n{found[1]}  cases: {format_yaml_scalar(cases)}\n"
            text = text[: found.end()] + suite + text[found.end() :]
    if judge:
        wanted["judge"] = judge
        asked.append(f"`judge: {format_yaml_scalar(judge)}`")
        text += f"judge: {format_yaml_scalar(judge)}\n"
    try:
        if parse_yaml(text, config.name) == wanted:
            return text
    except UsageError:
        pass
    hint = f"Add {' and '.join(asked)}, and run this again. Nothing is paid for twice."
    raise UsageError("it cannot safely be extended as it is written", place=Place(config.name), hint=hint)
