"""The `agent` section of the config."""

import dataclasses
import re
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.records.field_paths import FieldPath
from agentgate.records.llm_settings import ModelName, ModelNames, Sampling
from agentgate.records.spec import (
    JsonValue,
    Name,
    Positive,
    Proportion,
    Text,
    as_list,
    doc,
    spec,
    tagged_union,
)

BODY_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


def web_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000/chat")
    return url


def _function_name(name: str) -> str:
    if not re.fullmatch(r".+:[\w.]+", name):
        raise ValueError("expected module:function, such as my_app.agent:answer")
    return name


def _header_lines(headers: dict[str, str]) -> dict[str, str]:
    headers = {name: value.strip() for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
            raise ValueError(f"the header `{name}` holds a character that HTTP does not allow")
    return headers


def _through_shell(command: object) -> object:
    return ["/bin/sh", "-c", command] if isinstance(command, str) and command.strip() else command


Command = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(_through_shell, json_schema_input_type=str | list[str]),
]
"""A line for the shell, or a program and its arguments."""
FunctionName = Annotated[str, AfterValidator(_function_name)]


@spec
class Live:
    timeout: Annotated[Positive, doc("Seconds that one call may take.")] = 60
    env: Annotated[dict[str, Text], doc("More environment variables for the agent's process.")] = (
        dataclasses.field(default_factory=dict)
    )


_Paths = Annotated[tuple[FieldPath, ...], BeforeValidator(as_list, json_schema_input_type=list[str] | str)]


@spec
class ReplyPaths:
    """Where a reply holds each part. Of several paths, the first that finds something counts."""

    output: _Paths = ()
    tool_calls: _Paths = ()
    input_tokens: _Paths = ()
    output_tokens: _Paths = ()
    cost_usd: _Paths = ()


def _known_placeholders(body: Json) -> Json:
    for name in BODY_PLACEHOLDER.findall(canonical.to_json(body)):
        if name.partition(".")[0] != "input" and name not in ("history", "messages", "conversation_id"):
            raise ValueError(f"unknown placeholder `{name}`; use input, history, messages or conversation_id")
    return body


@spec
class HttpAgent(Live):
    type: Literal["http"]
    url: Annotated[str, AfterValidator(web_address), doc("Where each case is posted.")]
    headers: Annotated[dict[str, Text], AfterValidator(_header_lines)] = dataclasses.field(
        default_factory=dict
    )
    api: Annotated[Literal["agentgate", "openai"], doc("openai: a chat completions endpoint.")] = "agentgate"
    model: Annotated[Name | None, doc("The `model` of a chat completions request.")] = None
    body: Annotated[
        JsonValue,
        AfterValidator(_known_placeholders),
        doc("The JSON to post, with {{input}}, {{history}}, {{messages}} or {{conversation_id}} in it."),
    ] = None
    reply: ReplyPaths | None = None
    start: Annotated[Command | None, doc("Starts the server, which is waited for and later stopped.")] = None
    start_timeout: Annotated[Positive, doc("Seconds that the server may take to listen.")] = 60

    def __post_init__(self) -> None:
        if self.api == "openai":
            if not isinstance(self.body, dict | None):
                raise ValueError("with `api: openai`, `body` holds more keys for the request")
        elif self.model:
            raise ValueError("`model` goes with `api: openai`")
        elif self.body is not None and not re.search(
            r"\{\{\s*(?:input|messages)", canonical.to_json(self.body)
        ):
            raise ValueError(
                "`body` has neither {{input}} nor {{messages}}, so no case would reach the agent"
            )


@spec
class CommandAgent(Live):
    type: Literal["command"]
    command: Annotated[Command, doc("Run once a turn, with the input on stdin and the answer on stdout.")]
    history_env: Annotated[Name, doc("The variable that holds a conversation so far, as JSON.")] = (
        "AGENTGATE_HISTORY"
    )
    reply: ReplyPaths | None = None


@spec
class PythonAgent(Live):
    type: Literal["python"]
    function: Annotated[FunctionName, doc("module:function or file.py:function, sync or async.")]
    python: Annotated[Name, doc("The interpreter that has the agent's packages.")] = "python3"
    start_timeout: Annotated[Positive, doc("Seconds that importing the agent may take.")] = 60


@spec
class NodeAgent(Live):
    type: Literal["node"]
    module: Annotated[Name, doc("file.js or file.js:export; else its export default, agent or run.")]
    node: Annotated[Name, doc("The program that runs it.")] = "node"
    start_timeout: Annotated[Positive, doc("Seconds that importing the agent may take.")] = 60


def _any_spelling(tool: Json) -> Json:
    """OpenAI's and Anthropic's own spellings of a definition, so that a team's file needs no rewriting."""
    if not isinstance(tool, dict):
        return tool
    inner = tool["function"] if isinstance(tool.get("function"), dict) else tool
    renamed = {"parameters" if key == "input_schema" else key: value for key, value in inner.items()}
    return {key: value for key, value in renamed.items() if key not in ("type", "strict")}


@spec
class ToolDefinition:
    name: Name
    description: Text = ""
    parameters: Annotated[JsonValue, doc("A JSON Schema for the arguments.")] = None


ToolDefinitions = tuple[Annotated[ToolDefinition, BeforeValidator(_any_spelling)], ...]


@spec
class Asking:
    prompt: Annotated[Name | None, doc("A file with the system prompt.")] = None
    system_messages: Annotated[Literal["add", "replace"], doc("What a case's own do to the prompt.")] = "add"
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    timeout: Positive = 60


@spec
class PromptAgent(Asking):
    type: Literal["prompt"]
    model: ModelName
    tools: Annotated[ToolDefinitions, doc("Tools that the model may ask for. None of them is run.")] = ()
    tools_file: Annotated[Name | None, doc("A JSON or YAML file with more of them.")] = None
    output_schema: Annotated[JsonValue, doc("A JSON Schema for the provider's structured output.")] = None


@spec
class ConsensusAgent(Asking):
    type: Literal["consensus"]
    models: Annotated[ModelNames, Field(min_length=2), doc("Each is asked, and their replies are compared.")]
    threshold: Annotated[Proportion, doc("The agreement that a case needs.")] = 0.8

    def __post_init__(self) -> None:
        if len(set(self.models)) < len(self.models):
            raise ValueError("a model is named twice, and would agree with itself")


def agreement_check(threshold: float) -> Json:
    """What every case of a consensus agent is held to."""
    return {"field": "output.agreement", "number": {"min": threshold}, "tolerance": 1e-9}


@spec
class RecordedAgent:
    type: Literal["recorded"]
    file: Annotated[Name, doc("JSONL rows of id, output and tool_calls, produced elsewhere.")]


@spec
class MockAgent:
    """Canned answers that came with the cases. They test the cases and say nothing about an agent."""

    type: Literal["mock"]
    rows: Annotated[tuple[JsonValue, ...], doc("Rows like those of a `recorded` agent's file.")]


AGENTS: dict[str, type] = {
    "http": HttpAgent,
    "command": CommandAgent,
    "python": PythonAgent,
    "node": NodeAgent,
    "prompt": PromptAgent,
    "consensus": ConsensusAgent,
    "recorded": RecordedAgent,
    "mock": MockAgent,
}

if TYPE_CHECKING:
    AgentSettings = (
        HttpAgent
        | CommandAgent
        | PythonAgent
        | NodeAgent
        | PromptAgent
        | ConsensusAgent
        | RecordedAgent
        | MockAgent
    )
else:
    AgentSettings = tagged_union(AGENTS, lambda keys: keys.get("type"), "agent type")

Kind = Literal["live", "recorded", "mock", "replayed", "replayed-tools"]


def is_exact(kind: Kind) -> bool:
    """Whether no live model takes part, so that replies cannot vary."""
    return kind not in ("live", "replayed-tools")


def kind_of(agent: AgentSettings) -> Kind:
    return agent.type if isinstance(agent, RecordedAgent | MockAgent) else "live"
