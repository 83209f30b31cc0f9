"""The user's prompt file: which one it is, and how it is replaced."""

import codecs
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import webencodings

from agentgate.config.project import Project
from agentgate.errors import AgentgateError, Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.text import read_bytes, read_text
from agentgate.phrase import list_names
from agentgate.record import record
from agentgate.records.agents import AgentSettings, Asking, HttpAgent, Live

MAX_PROMPT_CHARACTERS = 400_000
_PROGRAMS = re.compile(r"\.(?:py[wi]?|[cm]?[jt]sx?|(?:ba|z)?sh|rb|php|pl|lua|go|rs|java|kt|cs|r|ps1)", re.I)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@record
class PromptFile:
    name: str
    path: Path
    """With links followed."""
    data: bytes
    text: str
    """Its lines end in \\n, if they all end alike in the file."""
    newline: str

    @classmethod
    def read(cls, path: Path) -> "PromptFile":
        name = os.path.normpath(path)
        data, text = read_bytes(path, name), read_text(path, name)
        if "\0" in text:
            raise UsageError("it holds a NUL character", place=Place(name), hint="Save it as UTF-8 text.")
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise UsageError(f"it is longer than {MAX_PROMPT_CHARACTERS:,} characters", place=Place(name))
        newline = "\r\n" if 0 < text.count("\n") == text.count("\r\n") else "\n"
        return cls(name, path.resolve(), data, text.replace(newline, "\n"), newline)

    def encode(self, text: str) -> bytes:
        """Another text, saved the way that this file is."""
        mark = next(filter(self.data.startswith, _MARKS), b"")
        encoding = webencodings.decode(mark, "utf-8")[1]
        return mark + bytes(webencodings.encode(text.replace("\n", self.newline), encoding))

    def check_not_program(self) -> None:
        """What a model writes into a program would run here, with the user's keys."""
        if _PROGRAMS.fullmatch(self.path.suffix) or self.text.startswith("#!"):
            hint = "Move the prompt to a text file that the program reads, and name that with `--prompt`."
            raise UsageError(
                "it is a program, and a model's edits are not run", place=Place(self.name), hint=hint
            )

    def check_writable(self) -> None:
        if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            hint = "Make it and its folder writable, or use `--no-write`."
            raise UsageError("it cannot be replaced", place=Place(self.name), hint=hint)

    def rewrite(self, text: str) -> None:
        """One rename, so that the file is whole whenever the process or the machine stops."""
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}.tmp")
        try:
            with draft.open("wb") as file:
                shutil.copymode(self.path, draft)
                file.write(self.encode(text))
                file.flush()
                os.fsync(file.fileno())
            if self.path.read_bytes() != self.data:
                raise AgentgateError("it was changed meanwhile, so it is left alone", place=Place(self.name))
            draft.replace(self.path)
        except OSError as error:
            raise AgentgateError(f"cannot write it: {error.strerror}", place=Place(self.name)) from None
        finally:
            draft.unlink(missing_ok=True)


def select_prompt(project: Project, named: Path | None) -> tuple[PromptFile, Project]:
    """The prompt to work on, and the project with only the cases that it can affect."""
    config, place = project.config, Place(str(project.file))
    if project.kind != "live":
        raise UsageError(f"a {project.kind} agent gives the same answers whatever the prompt", place=place)
    file = PromptFile.read(named or _only_prompt(project))
    agents = {suite.name: config.agent_for_suite(suite.name) for suite in config.suites}
    suites = {
        name for name, agent in agents.items() if uses_prompt_file(agent, file, project) or _is_ours(agent)
    }
    if not suites:
        hint = "It must be the `prompt` of a `prompt` agent, or be read by an agent that agentgate starts."
        if any(isinstance(agent, HttpAgent) for agent in agents.values()):
            hint = "A server that is already running cannot be handed another prompt. Give it `agent.start`."
        raise UsageError(f"no agent can be run with another `{file.name}`", place=place, hint=hint)
    if named is None:
        suites = {name for name in suites if isinstance(agents[name], Asking)}
    return file, replace(project, cases=[case for case in project.cases if case.suite in suites])


def uses_prompt_file(agent: AgentSettings, file: PromptFile, project: Project) -> bool:
    named = agent.prompt if isinstance(agent, Asking) else None
    return named is not None and (project.file.parent / named).resolve() == file.path


def list_prompt_files(project: Project) -> list[Path]:
    """Those that the config names, each once."""
    folder, place = Folder(project.file.parent), Place(str(project.file))
    names = (agent.prompt for agent in project.config.agents if isinstance(agent, Asking) and agent.prompt)
    return list(
        {path.resolve(): path for path in (folder.require_file(name, place) for name in names)}.values()
    )


def _is_ours(agent: AgentSettings) -> bool:
    """Whether agentgate starts its process, and so can start it in another folder."""
    return isinstance(agent, Live) and not (isinstance(agent, HttpAgent) and agent.start is None)


def _only_prompt(project: Project) -> Path:
    files, place = list_prompt_files(project), Place(str(project.file))
    if len(files) > 1:
        message = f"there are several prompts: {list_names(map(str, files))}"
        raise UsageError(message, place=place, hint="Choose one with `--prompt FILE`.")
    if not files:
        hint = "Name the file that the agent reads its prompt from, with `--prompt FILE`."
        raise UsageError("it names no prompt file", place=place, hint=hint)
    return files[0]
