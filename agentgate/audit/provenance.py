"""Describes where a run comes from: the digests of its input files, its machine, and its configured models.

These facts are stored in the run when it starts, and later go into the audit log and bundles.
"""

import hashlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress

import webencodings

from agentgate.canonical import sha256
from agentgate.config.project import Project
from agentgate.config.settings import Config
from agentgate.records.provenance import InputFile, RunEnvironment
from agentgate.redact import Redactor

ZIP_MAGIC = b"PK\x03\x04"
_CI_VARIABLES = (
    "GITHUB_SERVER_URL",
    "GITHUB_REPOSITORY",
    "GITHUB_WORKFLOW_REF",
    "GITHUB_EVENT_NAME",
    "GITHUB_REF",
    "GITHUB_SHA",
    "GITHUB_RUN_ID",
    "GITHUB_RUN_ATTEMPT",
    "GITHUB_ACTOR",
    "RUNNER_ENVIRONMENT",
)


def describe_input_files(project: Project, redactor: Redactor) -> tuple[InputFile, ...]:
    """Return the digest of each file of the project, and where its text holds a known secret."""
    files = []
    for file in project.files:
        secret_spans = tuple(redactor.known_spans(extract_text(file.data)))
        files.append(InputFile(file.path, file.role, sha256(file.data), secret_spans))
    attached = {it.file: it.sha256 for case in project.cases for it in case.attachments}
    files += (InputFile(os.path.normpath(name), "agent", digest) for name, digest in attached.items())
    return (*files, *_describe_agent_files(project))


def extract_text(data: bytes) -> str:
    """Return a file's text, to search it for secrets. For a workbook it is the text of all its parts."""
    if data.startswith(ZIP_MAGIC):
        import zipfile

        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as workbook:
            return "\n".join(workbook.read(part).decode(errors="replace") for part in workbook.infolist())
    text: str = webencodings.decode(data, "utf-8")[0]
    return text


def describe_environment(
    variables: Mapping[str, str], *, in_container: bool, uncommitted: bool = False
) -> RunEnvironment:
    """Describe this machine, and the CI job if the environment `variables` name one."""
    host = os.uname()
    return RunEnvironment(
        python=".".join(map(str, sys.version_info[:3])),
        system=f"{host.sysname} {host.release}",
        machine=host.machine,
        container=in_container,
        ci={name: variables[name] for name in _CI_VARIABLES if variables.get(name)},
        uncommitted=uncommitted,
    )


def list_configured_models(config: Config) -> tuple[str, ...]:
    """Return the models that the config names for its judge, embeddings, simulator and agents, sorted."""
    names = [*config.judge.model, config.embeddings, config.simulator.model]
    for agent in config.agents:
        names += agent.list_named_models()
    return tuple(sorted({name for name in names if name}))


def _describe_agent_files(project: Project) -> Iterator[InputFile]:
    """Yield the digest of each prompt, list of tools and file of recorded answers that can be read."""
    names = [name for agent in project.config.agents for name in agent.list_files()]
    for name in dict.fromkeys(names):
        with suppress(OSError), (project.file.parent / name).open("rb") as file:
            yield InputFile(os.path.normpath(name), "agent", hashlib.file_digest(file, "sha256").hexdigest())
