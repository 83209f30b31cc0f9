"""Finds the prompt file to optimise, reads it, and replaces it safely with a new text."""

import codecs
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import webencodings

from agentgate.agents.prompt import BareModelSettings
from agentgate.agents.settings import AgentSettings
from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import read_bytes, read_text
from agentgate.logs import get_logger
from agentgate.phrase import list_names
from agentgate.record import record

logger = get_logger(__name__)

MAX_PROMPT_CHARACTERS = 400_000
_PROGRAM_SUFFIX = re.compile(
    r"\.(?:py[wi]?|[cm]?[jt]sx?|(?:ba|z)?sh|rb|php|pl|lua|go|rs|java|kt|cs|r|ps1)", re.I
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@record
class PromptFile:
    """A text file as it was when read, with what is needed to rewrite it in the same encoding."""

    name: str
    """The path as it is shown to the user."""
    path: Path
    """The path with symbolic links resolved."""
    data: bytes
    text: str
    """The content. If every line in the file ends with CRLF, the lines here end with LF."""
    newline: str

    @classmethod
    def read(cls, path: Path) -> "PromptFile":
        """Read the file. Raises `UsageError` if it is unreadable, is not text or is too long."""
        name = os.path.normpath(path)
        data = read_bytes(path, name)
        text = read_text(path, name)
        if "\0" in text:
            raise UsageError("it holds a NUL character", place=Place(name), hint="Save it as UTF-8 text.")
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise UsageError(f"it is longer than {MAX_PROMPT_CHARACTERS:,} characters", place=Place(name))
        only_crlf = 0 < text.count("\n") == text.count("\r\n")
        newline = "\r\n" if only_crlf else "\n"
        return cls(name, path.resolve(), data, text.replace(newline, "\n"), newline)

    def encode(self, text: str) -> bytes:
        """Encode another text with this file's encoding, byte order mark and line endings."""
        byte_order_mark = next(filter(self.data.startswith, _BYTE_ORDER_MARKS), b"")
        _, encoding = webencodings.decode(byte_order_mark, "utf-8")
        return byte_order_mark + bytes(webencodings.encode(text.replace("\n", self.newline), encoding))

    def check_not_program(self) -> None:
        """Raise `UsageError` for source code, where a model's edits would run with the user's keys."""
        if _PROGRAM_SUFFIX.fullmatch(self.path.suffix) or self.text.startswith("#!"):
            hint = "Move the prompt to a text file that the program reads, and name that with `--prompt`."
            raise UsageError(
                "it is a program, and a model's edits are not run", place=Place(self.name), hint=hint
            )

    def check_writable(self) -> None:
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            hint = "Make it and its folder writable, or use `--no-write`."
            raise UsageError("it cannot be replaced", place=Place(self.name), hint=hint)

    def rewrite(self, text: str) -> None:
        """Replace the file with one rename, so that it is intact even if the process or machine stops.

        Raises `AgentgateError` if the file has changed since it was read, or cannot be written.
        """
        temporary = self.path.with_name(f".{self.path.name}.{os.getpid()}.tmp")
        try:
            with temporary.open("wb") as file:
                shutil.copymode(self.path, temporary)
                file.write(self.encode(text))
                file.flush()
                os.fsync(file.fileno())
            if self.path.read_bytes() != self.data:
                raise AgentgateError("it was changed meanwhile, so it is left alone", place=Place(self.name))
            temporary.replace(self.path)
        except OSError as error:
            raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(self.name)) from None
        finally:
            temporary.unlink(missing_ok=True)


def select_prompt(project: Project, path: Path | None) -> tuple[PromptFile, Project]:
    """Return the prompt to work on, and the project with only the cases that this prompt can affect.

    Without a `path`, the config must name exactly one prompt file. Raises `UsageError`.
    """
    config = project.config
    place = Place(str(project.file))
    if project.kind != "live":
        raise UsageError(f"a {project.kind} agent gives the same answers whatever the prompt", place=place)
    file = PromptFile.read(path or _find_only_prompt(project))
    agents = {suite.name: config.agent_for_suite(suite.name) for suite in config.suites}
    suites = {
        name
        for name, agent in agents.items()
        if uses_prompt_file(agent, file, project) or agent.starts_process
    }
    if not suites:
        if any(agent.is_server for agent in agents.values()):
            hint = "A server that is already running cannot be handed another prompt. Give it `agent.start`."
        else:
            hint = (
                "It must be the `prompt` of a `prompt` agent, or be read by an agent that agentgate starts."
            )
        raise UsageError(f"no agent can be run with another `{file.name}`", place=place, hint=hint)
    if path is None:
        suites = {name for name in suites if isinstance(agents[name], BareModelSettings)}
    logger.debug("Using the prompt %s for the suites %s", file.name, sorted(suites))
    return file, replace(project, cases=[case for case in project.cases if case.suite in suites])


def uses_prompt_file(agent: AgentSettings, file: PromptFile, project: Project) -> bool:
    """Return whether the agent's `prompt` setting names this file."""
    if agent.prompt_file is None:
        return False
    return (project.file.parent / agent.prompt_file).resolve() == file.path


def list_prompt_files(project: Project) -> list[Path]:
    """Return the prompt files that the config names, each once."""
    folder = Folder(project.file.parent)
    paths: dict[Path, Path] = {}
    for agent in project.config.agents:
        if agent.prompt_file:
            path = folder.require_file(agent.prompt_file, Place(str(project.file)))
            paths[path.resolve()] = path
    return list(paths.values())


def _find_only_prompt(project: Project) -> Path:
    files = list_prompt_files(project)
    place = Place(str(project.file))
    if len(files) > 1:
        message = f"there are several prompts: {list_names(map(str, files))}"
        raise UsageError(message, place=place, hint="Choose one with `--prompt FILE`.")
    if not files:
        hint = "Name the file that the agent reads its prompt from, with `--prompt FILE`."
        raise UsageError("it names no prompt file", place=place, hint=hint)
    return files[0]
