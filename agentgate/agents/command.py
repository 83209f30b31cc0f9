"""The `command` agent type: a program that is run once a turn, reads stdin and answers on stdout."""

import asyncio
import re
import tempfile
import time
from typing import Annotated, Literal

from agentgate import canonical
from agentgate.agents import outages
from agentgate.agents.base import Agent, AgentError, AgentRequest, AgentResponse, AgentTimeout, Crash, Outage
from agentgate.agents.envelope import (
    OversizedReply,
    decode_reply,
    is_envelope,
    parse_partial_response,
    parse_response,
)
from agentgate.agents.process import UNSET, ChildProcess, ProcessContext
from agentgate.agents.reply_paths import ReplyPaths, extract_envelope
from agentgate.agents.settings import AgentContext, ProcessSettings
from agentgate.net.errors import ErrorKind
from agentgate.records.environment import TRIAL_VARIABLE, WORKSPACE_VARIABLE
from agentgate.records.spec import Command, Name, doc, spec

# A shell exits with one of these when it cannot find or run the program.
_NOT_STARTED_EXIT_CODES = (126, 127)
# Linux allows an environment variable 128 KiB, including its name.
_MAX_VARIABLE_BYTES = 127 * 1024
_ENVELOPE_START = re.compile(r'\s*\{\s*"(?:output|tool_calls)"\s*:')
_ENVELOPE_AFTER_LOG = re.compile(r'\n\{\s*"(?:output|tool_calls)"\s*:(?!.*```)', re.DOTALL)


@spec
class CommandSettings(ProcessSettings):
    """A program that is run once for each turn."""

    type: Literal["command"]
    command: Annotated[Command, doc("Run once a turn, with the input on stdin and the answer on stdout.")]
    history_env: Annotated[Name, doc("The variable that holds a conversation so far, as JSON.")] = (
        "AGENTGATE_HISTORY"
    )
    reply: ReplyPaths | None = None

    @property
    def gets_conversation_id(self) -> bool:
        return True

    def build(self, context: AgentContext) -> Agent:
        return CommandAgent(self, context.processes)


class CommandAgent(Agent):
    """Starts a new process for each call, and ends it before the call returns."""

    def __init__(self, settings: CommandSettings, processes: ProcessContext) -> None:
        self._settings = settings
        self._processes = processes

    async def start(self) -> None:
        # Otherwise the watchdog would be started again for every call, and add to its latency.
        self._processes.watchdog.keep_running_for(self)

    async def close(self) -> None:
        self._processes.watchdog.release(self)

    async def call(self, request: AgentRequest) -> AgentResponse:
        if not request.in_conversation:
            return await self._run(request, {})
        name = self._settings.history_env
        history = canonical.to_json(request.history())
        variables = {name: history, "AGENTGATE_CONVERSATION": request.conversation_id}
        if len(history.encode()) <= _MAX_VARIABLE_BYTES:
            return await self._run(request, variables)

        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="agentgate-history-") as file:
            file.write(history)
            file.flush()
            # Not empty or unset, which a program would take for a conversation that has no history.
            variables |= {name: f"see ${name}_FILE", f"{name}_FILE": file.name}
            try:
                return await self._run(request, variables)
            except Crash as crash:
                crash.args = (
                    f"{crash}. The history was too long for `{name}`, so it was in the file `${name}_FILE`",
                )
                raise

    async def _run(self, request: AgentRequest, history_variables: dict[str, str]) -> AgentResponse:
        settings = self._settings
        started = time.perf_counter()
        timeout = request.case.timeout or settings.timeout
        stdin = canonical.as_text(request.input).encode()
        trial = {TRIAL_VARIABLE: request.conversation_id, WORKSPACE_VARIABLE: str(request.workspace or UNSET)}
        files = canonical.to_json(request.describe_attachments("path")) if request.case.attachments else "[]"
        variables = settings.env | history_variables | trial | {"AGENTGATE_ATTACHMENTS": files}
        child = await ChildProcess.spawn(settings.command, self._processes, variables, stdin=stdin)
        timed_out = False
        try:
            async with asyncio.timeout(timeout):
                await child.exited.wait()
        except TimeoutError:
            timed_out = True
        finally:
            latency_ms = (time.perf_counter() - started) * 1000
            await child.terminate()

        stdout = bytes(child.stdout)
        try:
            if child.oversized:
                raise OversizedReply
            if timed_out:
                raise AgentTimeout(timeout)
            if child.exit_code:
                child.raise_if_out_of_memory("the agent's command")
                raise _classify_exit(child)
            return _parse_stdout(decode_reply(stdout).rstrip("\r\n"), settings.reply, latency_ms)
        except AgentError as error:
            error.stderr = child.log
            error.partial = parse_partial_response(stdout)
            raise


def _classify_exit(child: ChildProcess) -> AgentError:
    """Return the outage or the crash that a failed process stands for."""
    if child.exit_code == outages.EXIT_PROVIDER_DOWN:
        return outages.make_provider_down_outage("the command")
    message = f"the command {child.exit_description}"
    if child.exit_code in _NOT_STARTED_EXIT_CODES:
        hint = "Check `agent.command`."
        return Outage(ErrorKind.REFUSED, f"{message}: the shell could not run it", hint=hint)
    if failure := outages.find_provider_failure(outages.parse_sdk_exceptions(child.log)):
        kind, exception = failure
        return Outage(kind, f"the agent's provider failed with {exception.name}")
    return Crash(message)


def _parse_stdout(stdout: str, paths: ReplyPaths | None, latency_ms: float) -> AgentResponse:
    """Read stdout as an envelope if it is one, and otherwise as plain text."""
    try:
        value = canonical.parse(stdout) if paths or stdout.lstrip().startswith("{") else None
    except ValueError as error:
        # If half an envelope were taken for text, it would satisfy every `not_contains` check.
        if _ENVELOPE_START.match(stdout):
            raise Crash(f"the reply is not JSON: {error}") from None
        value = None
    if not isinstance(value, dict | list):
        if _ENVELOPE_AFTER_LOG.search(stdout) and '"tool_calls"' in stdout:
            raise Crash("stdout has other text before the envelope; print logs to stderr")
        return parse_response(stdout, latency_ms)
    if paths:
        value = extract_envelope(value, paths)
    if is_envelope(value):
        return parse_response(value, latency_ms)
    if paths and paths.output:
        raise Crash(
            f'the reply has no "{paths.output[0]}"; to grade it whole, add the path "$" to `reply.output`'
        )
    return parse_response(stdout, latency_ms)
