"""A new config with its first cases, for the sample agent or for the user's own."""

import json
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from agentgate.config.placeholders import expand_variables, find_variables
from agentgate.errors import Place, UsageError
from agentgate.files.validation import validate
from agentgate.llm.providers.registry import ProviderDirectory, split_model_name
from agentgate.record import record
from agentgate.records.agents import AgentSettings
from agentgate.scaffold.files import find_free_path
from agentgate.scaffold.templates import format_yaml_scalar, render_template

CONFIG_NAME = "agentgate.yaml"
SAMPLE_AGENT = "sample"
_AGENT: TypeAdapter[AgentSettings] = TypeAdapter(AgentSettings)


@record
class AgentChoice:
    """A type of agent, and the one setting that says where it is."""

    description: str
    key: str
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
    """A value with which a config loads although the variable is not set here. It is never used."""
    return "8000" if "PORT" in variable.upper().split("_") else "https://unset.invalid"


def build_agent_settings(kind: str, target: str, **more: str) -> dict[str, str]:
    """The `agent` section. Raises `UsageError` for one that would not load."""
    offer = AGENT_CHOICES[kind]
    settings = {"type": kind, **{key: value for key, value in more.items() if value}, offer.key: target}
    if not all(value.isprintable() for value in settings.values()):
        raise UsageError("a setting holds a line break or control character")
    if kind in ("prompt", "recorded") and (
        target.endswith("/") or Path(target).name in ("", "..", CONFIG_NAME)
    ):
        raise UsageError(f"`{target}` cannot be that file", hint=f"Name one such as {offer.default}.")
    stand_ins = {name: make_dummy_value(name) for name in find_variables(settings)}
    try:
        validate(_AGENT, expand_variables(settings, stand_ins, Place(CONFIG_NAME)), Place(CONFIG_NAME))
    except UsageError as error:
        raise UsageError(error.message, hint=error.hint) from None
    if "model" in settings:
        ProviderDirectory({}, {}, False).find_provider(split_model_name(settings["model"])[0])
    return settings


def render_sample_project(folder: Path) -> dict[Path, str]:
    """The refund example, with its agent first. An `agent.py` that is there is the user's, and is not run."""
    agent, cases = render_template("refund/agent.py"), render_template("refund/cases.yaml")
    agent_file, cases_file = (
        find_free_path(folder / "evals/sample_agent.py", agent),
        _cases_file(folder, cases),
    )
    changes = {
        "agent:answer": f"evals/{agent_file.name}:answer   # put your own agent here",
        "cases.yaml": f"evals/{cases_file.name}",
    }
    return {
        agent_file: agent,
        cases_file: cases,
        folder / CONFIG_NAME: render_template("refund/agentgate.yaml", changes),
    }


def render_user_project(
    folder: Path, settings: dict[str, str], first: tuple[str, str] | None
) -> dict[Path, str]:
    """`first` is something that a user would say, and a text that the right reply has."""
    cases = render_template("starter/cases.yaml")
    if first:
        said, wanted = map(format_yaml_scalar, first)
        cases = f"- id: first\n  input: {said}\n  checks:\n    - contains: {wanted}\n\n{cases}"
    cases_file = _cases_file(folder, cases)
    files = {cases_file: cases}
    if cases_file == (folder / settings.get("prompt", settings.get("file", ""))).resolve():
        raise UsageError("that file is where the cases go", hint="Name another.")
    if settings["type"] == "prompt":
        files[folder / settings["prompt"]] = render_template("starter/prompt.md")
    if settings["type"] == "recorded":
        # Empty answers fail, so that the gate is not green before real ones are there.
        rows = (json.dumps({"id": case["id"], "output": ""}) + "\n" for case in yaml.safe_load(cases))
        files[folder / settings["file"]] = "".join(rows)
    agent = "".join(f"  {key}: {format_yaml_scalar(value)}\n" for key, value in settings.items())
    config = f"version: 1\nagent:\n{agent}suites:\n  - name: main\n    cases: evals/{cases_file.name}\n"
    return files | {folder / CONFIG_NAME: config}


def _cases_file(folder: Path, text: str) -> Path:
    return find_free_path(folder / "evals/cases.yaml", text)
