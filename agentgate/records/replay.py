"""The `observe` and `replay` sections of the config."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator

from agentgate.records.patterns import Pattern
from agentgate.records.spec import Name, as_list, doc, spec


def _inside(folder: str) -> str:
    path = PurePosixPath(folder)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("expected a folder below the config's own")
    return folder


@spec
class Observe:
    enabled: Annotated[bool, doc("Whether live runs read the agent's model calls.")] = True
    proxy: Annotated[bool, doc("Point the agent's base URLs at the proxy, for any language or client.")] = (
        False
    )
    spans: Annotated[bool, doc("Send the agent's OpenTelemetry spans to agentgate instead.")] = False


@spec
class Replay:
    folder: Annotated[Name, AfterValidator(_inside), doc("Where the recordings are.")] = "recordings"
    masks: Annotated[
        tuple[Pattern, ...],
        BeforeValidator(as_list, json_schema_input_type=list[str] | str),
        doc("Patterns for text that may differ from the recording, such as today's date."),
    ] = ()
    timing: Annotated[
        Literal["instant", "recorded"], doc("recorded: models answer at the pace at which they did.")
    ] = "instant"
    judge: Annotated[
        Literal["refuse", "live"], doc("live: checks that need a model may call it in a replayed run.")
    ] = "refuse"
