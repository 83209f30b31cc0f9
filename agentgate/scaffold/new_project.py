"""Renders a new project's config and first cases, for the sample agent or for the user's own agent."""

import json
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from agentgate.agents.registry import AnyAgentSettings
from agentgate.config.placeholders import expand_variables
from agentgate.errors import Place, UsageError
from agentgate.files.validation import validate
from agentgate.llm.providers.registry import ProviderDirectory, split_model_name
from agentgate.record import record
from agentgate.records.variables import find_variables
from agentgate.scaffold.files import find_free_path
from agentgate.scaffold.templates import format_yaml_scalar, render_template

CONFIG_NAME = "agentgate.yaml"
SAMPLE_AGENT = "sample"
_CASES_PATH = "evals/cases.yaml"
_AGENT_ADAPTER: TypeAdapter[AnyAgentSettings] = TypeAdapter(AnyAgentSettings)


@record
class AgentChoice:
    """A type of agent that `init` offers, and how to ask for the one setting that locates it."""

    description: str
    key: str
    """The name of that setting in the config."""
    question: str
    default: str


AGENT_CHOICES = {
    "python": AgentChoice("a Python function", "function", "Function, as module:name", "agent:answer"),
    "node": AgentChoice("a JavaScript function", "module", "Module, as file or file:export", "agent.mjs"),
    "command": AgentChoice(
        "a program that reads stdin and prints its answer", "command", "Command", "./agent.sh"
    ),
    "http": AgentChoice("an HTTP endpoint", "url", "Address", "http://127.0.0.1:8000/chat"),
    "prompt": AgentChoice("a system prompt on a provider's model", "prompt", "Prompt file", "prompt.md"),
    "recorded": AgentChoice(
        "answers that are produced elsewhere", "file", "Answers file", "evals/answers.jsonl"
    ),
}


def make_dummy_value(variable: str) -> str:
    """Return a value that lets a config load while this environment variable is unset. It is never used."""
    if "PORT" in variable.upper().split("_"):
        return "8000"
    return "https://unset.invalid"


def build_agent_settings(agent_type: str, target: str, **extra_settings: str) -> dict[str, str]:
    """Return the config's `agent` section, with `target` as the setting that locates the agent.

    Raises `UsageError` if the section would not load.
    """
    choice = AGENT_CHOICES[agent_type]
    settings = {"type": agent_type}
    settings |= {key: value for key, value in extra_settings.items() if value}
    settings[choice.key] = target
    if not all(value.isprintable() for value in settings.values()):
        raise UsageError("a setting holds a line break or control character")
    target_is_file = agent_type in ("prompt", "recorded")
    if target_is_file and (target.endswith("/") or Path(target).name in ("", "..", CONFIG_NAME)):
        raise UsageError(f"`{target}` cannot be that file", hint=f"Name one such as {choice.default}.")
    dummy_environment = {name: make_dummy_value(name) for name in find_variables(settings)}
    place = Place(CONFIG_NAME)
    try:
        validate(_AGENT_ADAPTER, expand_variables(settings, dummy_environment, place), place)
    except UsageError as error:
        # The place is dropped because the config does not exist yet.
        raise UsageError(error.message, hint=error.hint) from None
    if "model" in settings:
        # This raises for a provider that is not known.
        ProviderDirectory({}, {}, False).find_provider(split_model_name(settings["model"])[0])
    return settings


def render_sample_project(folder: Path) -> dict[Path, str]:
    """Return the files of the refund example by path, with the agent first.

    The agent goes under `evals/`, because an existing `agent.py` is the user's own and must not be run.
    """
    agent = render_template("refund/agent.py")
    cases = render_template("refund/cases.yaml")
    agent_path = find_free_path(folder / "evals/sample_agent.py", agent)
    cases_path = find_free_path(folder / _CASES_PATH, cases)
    replacements = {
        "agent:answer": f"evals/{agent_path.name}:answer   # put your own agent here",
        "cases.yaml": f"evals/{cases_path.name}",
    }
    config = render_template("refund/agentgate.yaml", replacements)
    return {agent_path: agent, cases_path: cases, folder / CONFIG_NAME: config}


def render_user_project(
    folder: Path, settings: dict[str, str], first_case: tuple[str, str] | None
) -> dict[Path, str]:
    """Return the files for the user's own agent by path, with the cases first.

    `first_case` is something that a user would say, and a text that the right reply contains.
    """
    cases = render_template("starter/cases.yaml")
    if first_case:
        message, expected_text = map(format_yaml_scalar, first_case)
        cases = f"- id: first\n  input: {message}\n  checks:\n    - contains: {expected_text}\n\n{cases}"
    cases_path = find_free_path(folder / _CASES_PATH, cases)
    agent_file = settings.get("prompt", settings.get("file", ""))
    if cases_path == (folder / agent_file).resolve():
        raise UsageError("that file is where the cases go", hint="Name another.")

    files = {cases_path: cases}
    if settings["type"] == "prompt":
        files[folder / agent_file] = render_template("starter/prompt.md")
    if settings["type"] == "recorded":
        # Empty answers fail, so the gate cannot be green before there are real ones.
        rows = (json.dumps({"id": case["id"], "output": ""}) + "\n" for case in yaml.safe_load(cases))
        files[folder / agent_file] = "".join(rows)
    agent = "".join(f"  {key}: {format_yaml_scalar(value)}\n" for key, value in settings.items())
    config = f"version: 1\nagent:\n{agent}suites:\n  - name: main\n    cases: evals/{cases_path.name}\n"
    return files | {folder / CONFIG_NAME: config}
