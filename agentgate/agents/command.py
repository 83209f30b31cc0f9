"""An agent that is a program: the input on stdin, the answer on stdout."""

import asyncio
import re
import time

from agentgate import canonical
from agentgate.agents import outages
from agentgate.agents.base import (
    AgentError,
    AgentRequest,
    AgentResponse,
    AgentTimeout,
    Crash,
    Outage,
    ProcessContext,
)
from agentgate.agents.envelope import OVERSIZED, is_envelope, parse_partial_response, parse_response, text_of
from agentgate.agents.process import ChildProcess
from agentgate.agents.reply_paths import extract_envelope
from agentgate.net.errors import ErrorKind
from agentgate.records.agents import CommandAgent, ReplyPaths

# What a shell exits with when it cannot find or run the program.
_NOT_STARTED = (126, 127)
# Linux allows 128 KiB, the name included.
_LONGEST_VARIABLE = 127 * 1024
_OPENS_AN_ENVELOPE = re.compile(r'\s*\{\s*"(?:output|tool_calls)"\s*:')


class Command:
    def __init__(self, settings: CommandAgent, where: ProcessContext) -> None:
        self._settings = settings
        self._where = where

    async def start(self) -> None:
        """Each call starts its own process."""

    async def close(self) -> None:
        """Each call ends its own process."""

    async def call(self, ask: AgentRequest) -> AgentResponse:
        settings, began = self._settings, time.perf_counter()
        stdin, timeout = canonical.as_text(ask.input).encode(), ask.case.timeout or settings.timeout
        environment = settings.env | _history(settings.history_env, ask)
        child = await ChildProcess.spawn(settings.command, self._where, environment, stdin=stdin)
        timed_out = False
        try:
            async with asyncio.timeout(timeout):
                await child.exited.wait()
        except TimeoutError:
            timed_out = True
        finally:
            latency_ms = (time.perf_counter() - began) * 1000
            await child.terminate()
        try:
            if child.oversized:
                raise Crash(OVERSIZED)
            if timed_out:
                raise AgentTimeout(timeout)
            if child.exit_code:
                raise _failure(child)
            return _answer(text_of(bytes(child.stdout)).rstrip("\r\n"), settings.reply, latency_ms)
        except AgentError as failure:
            failure.stderr, failure.partial = child.log, parse_partial_response(bytes(child.stdout))
            raise


def _history(variable: str, ask: AgentRequest) -> dict[str, str]:
    if not ask.in_conversation:
        return {}
    history = canonical.to_json(ask.history())
    if len(history.encode()) > _LONGEST_VARIABLE:
        hint = "Use an `http`, `python` or `node` agent for conversations this long."
        raise Outage(ErrorKind.REFUSED, "the history is too long for an environment variable", hint=hint)
    return {variable: history, "AGENTGATE_CONVERSATION": ask.conversation_id}


def _failure(child: ChildProcess) -> AgentError:
    message = f"the command {child.exit_description}"
    if child.exit_code == outages.EXIT_TRY_AGAIN:
        return Outage(ErrorKind.UNAVAILABLE, outages.TRY_AGAIN.format("the command"))
    if child.exit_code in _NOT_STARTED:
        return Outage(
            ErrorKind.REFUSED, f"{message}: the shell could not run it", hint="Check `agent.command`."
        )
    if found := outages.trouble_of_exceptions(outages.raised_in(child.log)):
        return Outage(found[0], f"the agent's provider failed with {found[1].name}")
    return Crash(message)


def _answer(stdout: str, paths: ReplyPaths | None, latency_ms: float) -> AgentResponse:
    if stdout.lstrip().startswith("{"):
        try:
            value = canonical.parse(stdout)
        except ValueError as error:
            # Taken for text, half an envelope would satisfy every `not_contains`.
            if _OPENS_AN_ENVELOPE.match(stdout):
                raise Crash(f"the reply is not JSON: {error}") from None
        else:
            if is_envelope(value := extract_envelope(value, paths) if paths else value):
                return parse_response(value, latency_ms)
    return parse_response(stdout, latency_ms)
