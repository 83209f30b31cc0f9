"""The keys of `environment`, which may stand at the top of a config, on a suite and on a case."""

from typing import Annotated

from pydantic import Discriminator, Tag

from agentgate.canonical import Json
from agentgate.records.spec import Command, FunctionName, Name, Positive, doc, spec


@spec
class PythonStep:
    """A Python function that is called with the trial, in the agent's interpreter."""

    python: Annotated[FunctionName, doc("module:function or file.py:function.")]


def _select_step(step: Json) -> str:
    return "<PythonStep>" if isinstance(step, dict) else "<Command>"


WrittenStep = Annotated[
    Annotated[Command, Tag("<Command>")] | Annotated[PythonStep, Tag("<PythonStep>")],
    Discriminator(_select_step),
]


@spec
class EnvironmentSettings:
    """A fresh workspace for every trial. A suite's keys replace the config's, and a case's the suite's."""

    files: Annotated[Name | None, doc("A folder or a file that is copied to the workspace.")] = None
    setup: Annotated[WrittenStep | None, doc("Runs in the workspace before the agent.")] = None
    state: Annotated[WrittenStep | None, doc("Gives the end state as JSON, for checks with `state`.")] = None
    teardown: Annotated[WrittenStep | None, doc("Runs last, even after a failure or an interruption.")] = None
    timeout: Annotated[Positive, doc("Seconds that each of these three may take.")] = 120
