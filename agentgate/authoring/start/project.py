"""A new config with its first cases, for the sample agent or for the user's own."""

import json
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from agentgate.authoring.start.files import free
from agentgate.authoring.start.templates import filled, scalar
from agentgate.errors import Place, UsageError
from agentgate.frozen import frozen
from agentgate.llm.providers import Directory, split
from agentgate.load.placeholders import variables_in, with_environment
from agentgate.load.validate import validate
from agentgate.model.agents import AgentSettings

CONFIG = "agentgate.yaml"
SAMPLE = "sample"
_AGENT: TypeAdapter[AgentSettings] = TypeAdapter(AgentSettings)


@frozen
class Offer:
    """A type of agent, and the one setting that says where it is."""

    about: str
    key: str
    question: str
    usual: str


OFFERS = {
    "python": Offer("a Python function", "function", "Function, as module:name", "agent:answer"),
    "node": Offer("a JavaScript function", "module", "Module, as file or file:export", "agent.mjs"),
    "command": Offer("a program that reads stdin and prints its answer", "command", "Command", "./agent.sh"),
    "http": Offer("an HTTP endpoint", "url", "Address", "http://127.0.0.1:8000/chat"),
    "prompt": Offer("a system prompt on a provider's model", "prompt", "Prompt file", "prompt.md"),
    "recorded": Offer("answers that are produced elsewhere", "file", "Answers file", "evals/answers.jsonl"),
}


def stand_in(variable: str) -> str:
    """A value with which a config loads although the variable is not set here. It is never used."""
    return "8000" if "PORT" in variable.upper().split("_") else "https://unset.invalid"


def agent_settings(kind: str, target: str, **more: str) -> dict[str, str]:
    """The `agent` section. Raises `UsageError` for one that would not load."""
    offer = OFFERS[kind]
    settings = {"type": kind, **{key: value for key, value in more.items() if value}, offer.key: target}
    if not all(value.isprintable() for value in settings.values()):
        raise UsageError("a setting holds a line break or control character")
    if kind in ("prompt", "recorded") and (target.endswith("/") or Path(target).name in ("", "..", CONFIG)):
        raise UsageError(f"`{target}` cannot be that file", hint=f"Name one such as {offer.usual}.")
    stand_ins = {name: stand_in(name) for name in variables_in(settings)}
    try:
        validate(_AGENT, with_environment(settings, stand_ins, Place(CONFIG)), Place(CONFIG))
    except UsageError as error:
        raise UsageError(error.message, hint=error.hint) from None
    if "model" in settings:
        Directory({}, {}, False).provider(split(settings["model"])[0])
    return settings


def sample_files(folder: Path) -> dict[Path, str]:
    """The refund example, with its agent first. An `agent.py` that is there is the user's, and is not run."""
    agent, cases = filled("refund/agent.py"), filled("refund/cases.yaml")
    agent_file, cases_file = free(folder / "evals/sample_agent.py", agent), _cases_file(folder, cases)
    changes = {
        "agent:answer": f"evals/{agent_file.name}:answer   # put your own agent here",
        "cases.yaml": f"evals/{cases_file.name}",
    }
    return {agent_file: agent, cases_file: cases, folder / CONFIG: filled("refund/agentgate.yaml", changes)}


def own_files(folder: Path, settings: dict[str, str], first: tuple[str, str] | None) -> dict[Path, str]:
    """`first` is something that a user would say, and a text that the right reply has."""
    cases = filled("starter/cases.yaml")
    if first:
        said, wanted = map(scalar, first)
        cases = f"- id: first\n  input: {said}\n  checks:\n    - contains: {wanted}\n\n{cases}"
    cases_file = _cases_file(folder, cases)
    files = {cases_file: cases}
    if cases_file == (folder / settings.get("prompt", settings.get("file", ""))).resolve():
        raise UsageError("that file is where the cases go", hint="Name another.")
    if settings["type"] == "prompt":
        files[folder / settings["prompt"]] = filled("starter/prompt.md")
    if settings["type"] == "recorded":
        # Empty answers fail, so that the gate is not green before real ones are there.
        rows = (json.dumps({"id": case["id"], "output": ""}) + "\n" for case in yaml.safe_load(cases))
        files[folder / settings["file"]] = "".join(rows)
    agent = "".join(f"  {key}: {scalar(value)}\n" for key, value in settings.items())
    config = f"version: 1\nagent:\n{agent}suites:\n  - name: main\n    cases: evals/{cases_file.name}\n"
    return files | {folder / CONFIG: config}


def _cases_file(folder: Path, text: str) -> Path:
    return free(folder / "evals/cases.yaml", text)
