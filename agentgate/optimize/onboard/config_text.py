"""Renders a config that reads the drafted cases: a new one, or the user's own with a few lines added."""

import os
import re
from contextlib import suppress
from pathlib import Path

from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.yaml import parse_yaml
from agentgate.optimize.prompt_file import PromptFile
from agentgate.scaffold.templates import format_yaml_scalar

_SUITE_NAME = "generated"
# This matches the whole `suites:` list in block style, and captures the indentation of its items.
_SUITES_BLOCK = re.compile(
    r"^suites:[ \t]*(?:#.*)?\n(?:[ \t]*(?:#.*)?\n)*( *)- .*\n(?:(?:[ \t]*(?:#.*)?\n)*[ -].*\n)*", re.M
)


def render_new_config(config: Path, prompt: Path, model: str, judge: str, cases: str) -> str:
    """Return a config for a `prompt` agent, with one suite that reads the case file `cases`."""
    relative_prompt = Path(os.path.relpath(prompt, config.parent)).as_posix()
    return (
        "version: 1\n"
        "agent:\n"
        "  type: prompt\n"
        f"  model: {format_yaml_scalar(model)}\n"
        f"  prompt: {format_yaml_scalar(relative_prompt)}\n"
        f"judge: {format_yaml_scalar(judge)}\n"
        "suites:\n"
        f"  - name: {_SUITE_NAME}\n"
        f"    cases: {format_yaml_scalar(cases)}\n"
    )


def extend_config(config: PromptFile, cases: str | None, judge: str | None) -> str:
    """Return the config's text with a suite for the case file `cases` and with `judge`, each if given.

    The text is edited directly, so that comments and layout are kept. Raises `UsageError` if the edited
    text does not parse to exactly the intended config.
    """
    text = config.text.removesuffix("\n") + "\n"
    intended: Json = parse_yaml(text, config.name)
    manual_steps = []
    if cases:
        name = _choose_suite_name({str(suite["name"]) for suite in intended["suites"]})
        intended["suites"].append({"name": name, "cases": cases})
        manual_steps.append(f"`{{name: {name}, cases: {format_yaml_scalar(cases)}}}` to `suites`")
        block = _SUITES_BLOCK.search(text)
        if "agent" in intended and block:
            indent = block[1]
            suite = f"{indent}- name: {name}\n{indent}  cases: {format_yaml_scalar(cases)}\n"
            text = text[: block.end()] + suite + text[block.end() :]
    if judge:
        intended["judge"] = judge
        manual_steps.append(f"`judge: {format_yaml_scalar(judge)}`")
        text += f"judge: {format_yaml_scalar(judge)}\n"
    with suppress(UsageError):
        if parse_yaml(text, config.name) == intended:
            return text
    hint = f"Add {' and '.join(manual_steps)}, and run this again. Nothing is paid for twice."
    raise UsageError("it cannot safely be extended as it is written", place=Place(config.name), hint=hint)


def _choose_suite_name(taken: set[str]) -> str:
    name = _SUITE_NAME
    number = 1
    while name in taken:
        number += 1
        name = f"{_SUITE_NAME}-{number}"
    return name
