"""What a run notes about its files and its machine, at the time that it runs."""

import hashlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

import webencodings

from agentgate.agents.consensus import ConsensusSettings
from agentgate.agents.prompt import BareModelSettings, PromptSettings
from agentgate.agents.recorded import RecordedSettings
from agentgate.canonical import sha256
from agentgate.config.project import Project
from agentgate.config.settings import Config
from agentgate.records.provenance import InputFile, RunEnvironment
from agentgate.redact import Redactor

ZIP = b"PK\x03\x04"
_OF_THE_JOB = (
    *(f"GITHUB_{name}" for name in ("SERVER_URL", "REPOSITORY", "WORKFLOW_REF", "EVENT_NAME", "REF", "SHA")),
    *("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_ACTOR", "RUNNER_ENVIRONMENT"),
)


def describe_input_files(project: Project, mask: Redactor) -> tuple[InputFile, ...]:
    loaded = (
        InputFile(file.path, file.role, sha256(file.data), tuple(mask.known_spans(text_in(file.data))))
        for file in project.files
    )
    return (*loaded, *_agents_files(project))


def text_in(data: bytes) -> str:
    """A file's text; for a workbook, that of all its parts."""
    if data.startswith(ZIP):
        import zipfile

        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as book:
            return "\n".join(book.read(part).decode(errors="replace") for part in book.infolist())
    text: str = webencodings.decode(data, "utf-8")[0]
    return text


def describe_environment(
    variables: Mapping[str, str], *, in_container: bool, uncommitted: bool = False
) -> RunEnvironment:
    host = os.uname()
    python = ".".join(map(str, sys.version_info[:3]))
    job = {name: variables[name] for name in _OF_THE_JOB if variables.get(name)}
    return RunEnvironment(
        python, f"{host.sysname} {host.release}", host.machine, in_container, job, uncommitted
    )


def list_configured_models(config: Config) -> tuple[str, ...]:
    names = [*config.judge.model, config.embeddings]
    for agent in config.agents:
        names += agent.models if isinstance(agent, ConsensusSettings) else [getattr(agent, "model", None)]
    return tuple(sorted(set(filter(None, names))))


def _agents_files(project: Project) -> Iterator[InputFile]:
    names: list[str | None] = []
    for agent in project.config.agents:
        names.append(agent.prompt if isinstance(agent, BareModelSettings) else None)
        names.append(agent.tools_file if isinstance(agent, PromptSettings) else None)
        names.append(agent.file if isinstance(agent, RecordedSettings) else None)
    for name in dict.fromkeys(filter(None, names)):
        with suppress(OSError), (project.file.parent / name).open("rb") as file:
            yield InputFile(os.path.normpath(name), "agent", hashlib.file_digest(file, "sha256").hexdigest())
