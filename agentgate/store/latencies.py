"""The cases' latencies in the last run, by which the next one starts its slow cases first.

They change no verdict, so a file that cannot be read or written is passed over.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from agentgate import canonical, limits
from agentgate.errors import AgentgateError
from agentgate.records.case import CaseKey
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder

_FILE_NAME = "latencies.json"
# The format's version, and then each case's suite, id and milliseconds.
_Stored = tuple[Literal[1], list[tuple[str, str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]]]


def read_latencies(state: StateFolder) -> dict[CaseKey, float]:
    with suppress(OSError, ValidationError), (state.folder / _FILE_NAME).open("rb") as file:
        _, rows = TypeAdapter(_Stored).validate_json(file.read(limits.MAX_FILE_BYTES))
        return {(suite, id): latency for suite, id, latency in rows}
    return {}


def write_latencies(state: StateFolder, latencies: Mapping[CaseKey, float]) -> None:
    """Replace the stored latencies. With none, the file is removed."""
    with suppress(OSError, AgentgateError):
        if not latencies:
            (state.folder / _FILE_NAME).unlink()
            return
        state.prepare()
        rows = [[*key, round(latency)] for key, latency in latencies.items()]
        write_file(state.folder / _FILE_NAME, canonical.to_json([1, rows]).encode())
