"""A fake Actions runner: the variables and files that it gives a step, and how it reads the output."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from tests.fakes.github.state import Run, State

_COMMANDS = """add-mask add-matcher add-path debug echo endgroup error group notice remove-matcher save-state
set-env set-output stop-commands warning"""
_ESCAPES = {"%0D": "\r", "%0A": "\n", "%3A": ":", "%2C": ",", "%25": "%"}


@dataclass(frozen=True)
class Command:
    name: str
    properties: dict[str, str]
    message: str


@dataclass(frozen=True)
class Job:
    """`env` holds the host's paths; the image harness translates them as the runner does."""

    run: Run
    env: dict[str, str]
    token: str

    @property
    def payload(self) -> dict:
        return json.loads(Path(self.env["GITHUB_EVENT_PATH"]).read_bytes())

    def outputs(self) -> dict[str, str]:
        return parse_outputs(Path(self.env["GITHUB_OUTPUT"]).read_bytes().decode())

    def summary(self) -> str:
        """What GitHub would show: nothing at all when the file is over the limit."""
        data = Path(self.env["GITHUB_STEP_SUMMARY"]).read_bytes()
        return data.decode() if len(data) <= 1024 * 1024 else ""


def create_step_files(temp: Path, payload: dict) -> dict[str, str]:
    files = {"GITHUB_EVENT_PATH": temp / "_github_workflow" / "event.json"}
    for name in ("OUTPUT", "ENV", "PATH", "STATE", "STEP_SUMMARY"):
        files[f"GITHUB_{name}"] = temp / "_runner_file_commands" / name.lower()
    for path in files.values():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    files["GITHUB_EVENT_PATH"].write_text(json.dumps(payload))
    (temp / "_github_home").mkdir()
    return {
        name: str(p) for name, p in (files | {"RUNNER_TEMP": temp, "HOME": temp / "_github_home"}).items()
    }


def build_job_environment(state: State, run: Run, ref: str, sha: str) -> dict[str, str]:
    actor = run.actor or ("outsider" if run.fork else "contributor")
    github = {
        "ACTION": "__agentgate",
        "ACTION_REF": "v1",
        "ACTION_REPOSITORY": "OWNER/agentgate",
        "ACTOR": actor,
        "TRIGGERING_ACTOR": actor,
        "ACTOR_ID": "1",
        "JOB": "agentgate",
        "API_URL": state.api_url,
        "GRAPHQL_URL": f"{state.api_url}/graphql",
        "SERVER_URL": state.server_url,
        "EVENT_NAME": run.event,
        "RETENTION_DAYS": "90",
        "SHA": sha,
        "REF": ref,
        "REF_NAME": ref.split("/", 2)[2],
        "BASE_REF": "",
        "HEAD_REF": "",
        "REF_PROTECTED": "false",
        "REF_TYPE": "tag" if ref.startswith("refs/tags/") else "branch",
        "REPOSITORY": state.repository,
        "REPOSITORY_ID": str(state.repository_id),
        "REPOSITORY_OWNER": state.repository.partition("/")[0],
        "REPOSITORY_OWNER_ID": "2",
        "RUN_ID": str(run.id),
        "RUN_NUMBER": "1",
        "ACTIONS": "true",
        "WORKFLOW": "agentgate",
        "WORKFLOW_REF": f"{state.repository}/{run.path}@{ref}",
        "WORKFLOW_SHA": sha,
    }
    return {f"GITHUB_{name}": value for name, value in github.items()} | {
        "CI": "true",
        "RUNNER_OS": "Linux",
        "RUNNER_ARCH": "X64",
        "RUNNER_NAME": "fake",
        "RUNNER_ENVIRONMENT": "github-hosted",
        "ACTIONS_RESULTS_URL": f"{state.results_url}/",
        "ACTIONS_RUNTIME_URL": f"{state.results_url}/runtime/",
    }


def parse_outputs(text: str) -> dict[str, str]:
    """Raises ValueError where the runner would fail the step."""
    outputs = {}
    lines = iter(text.split("\n"))
    for line in filter(None, lines):
        match = re.fullmatch("(.+?)(=|<<)(.*)", line)
        if not match or (match[2] == "<<" and not match[3]):
            raise ValueError(f"Invalid format {line!r}")
        name, form, value = match.groups()
        if form == "<<":
            block = []
            while (following := next(lines, None)) != value:
                if following is None:
                    raise ValueError(f"Matching delimiter not found {value!r}")
                block.append(following)
            value = "\n".join(block)
        outputs[name] = value
    return outputs


def parse_commands(log: str) -> list[Command]:
    """The commands that the runner would act on, leaving out the pair that stops and resumes them."""
    commands = []
    resume = None
    for line in re.split("\r\n|\r|\n", log):
        command = _command(line)
        if command is None:
            continue
        if resume:
            resume = None if command.name == resume else resume
        elif command.name == "stop-commands":
            resume = command.message
        elif command.name in _COMMANDS.split():
            commands.append(command)
    return commands


def _command(line: str) -> Command | None:
    separator = ","
    match = re.match(r"\s*::(\S+?)(?: (.*?))?::(.*)", line)
    if not match:
        separator = ";"
        match = re.search(r"##\[([^ \]]+)(?: (.*?))?\](.*)", line)
    if not match:
        return None
    pairs = [pair.split("=", 1) for pair in (match[2] or "").strip().split(separator) if "=" in pair]
    properties = {key: re.sub("|".join(_ESCAPES), lambda m: _ESCAPES[m[0]], value) for key, value in pairs}
    return Command(match[1].lower(), properties, re.sub("%0D|%0A|%25", lambda m: _ESCAPES[m[0]], match[3]))
