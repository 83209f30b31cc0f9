"""The `agent` section of the config."""

import dataclasses
import re
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate.model.spec import Name, Positive, Text, doc, one_of, spec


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


@spec
class HttpAgent(Live):
    type: Literal["http"]
    url: Annotated[str, AfterValidator(web_address), doc("Where each case is posted.")]
    headers: Annotated[dict[str, Text], AfterValidator(_header_lines)] = dataclasses.field(
        default_factory=dict
    )
    start: Annotated[Command | None, doc("Starts the server, which is waited for and later stopped.")] = None
    start_timeout: Annotated[Positive, doc("Seconds that the server may take to listen.")] = 60


@spec
class CommandAgent(Live):
    type: Literal["command"]
    command: Annotated[Command, doc("Run once a trial, with the input on stdin and the answer on stdout.")]


@spec
class PythonAgent(Live):
    type: Literal["python"]
    function: Annotated[FunctionName, doc("module:function or file.py:function, sync or async.")]
    python: Annotated[Name, doc("The interpreter that has the agent's packages.")] = "python3"
    start_timeout: Annotated[Positive, doc("Seconds that importing the agent may take.")] = 60


@spec
class RecordedAgent:
    type: Literal["recorded"]
    file: Annotated[Name, doc("JSONL rows of id, output and tool_calls, produced elsewhere.")]


AGENTS: dict[str, type] = {
    "http": HttpAgent,
    "command": CommandAgent,
    "python": PythonAgent,
    "recorded": RecordedAgent,
}

if TYPE_CHECKING:
    AgentSettings = HttpAgent | CommandAgent | PythonAgent | RecordedAgent
else:
    AgentSettings = one_of(AGENTS, lambda keys: keys.get("type"), "agent type")
