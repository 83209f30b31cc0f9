"""An agent that is a program: the input on stdin, the answer on stdout."""

import asyncio
import re
import time

from agentgate import canonical
from agentgate.agents import blame
from agentgate.agents.base import Answer, Ask, Crash, NoAnswer, Outage, TimedOut, Workplace
from agentgate.agents.envelope import OVERSIZED, is_envelope, read_answer, seen_in, text_of
from agentgate.agents.process import Child
from agentgate.agents.shapes import as_envelope
from agentgate.net.errors import ErrorKind
from agentgate.records.agents import CommandAgent, ReplyPaths

# What a shell exits with when it cannot find or run the program.
_NOT_STARTED = (126, 127)
# Linux allows 128 KiB, the name included.
_LONGEST_VARIABLE = 127 * 1024
_OPENS_AN_ENVELOPE = re.compile(r'\s*\{\s*"(?:output|tool_calls)"\s*:')


class Command:
    def __init__(self, settings: CommandAgent, where: Workplace) -> None:
        self._settings = settings
        self._where = where

    async def start(self) -> None:
        """Each call starts its own process."""

    async def close(self) -> None:
        """Each call ends its own process."""

    async def call(self, ask: Ask) -> Answer:
        settings, began = self._settings, time.perf_counter()
        stdin, timeout = canonical.as_text(ask.input).encode(), ask.case.timeout or settings.timeout
        environment = settings.env | _history(settings.history_env, ask)
        child = await Child.spawn(settings.command, self._where, environment, stdin=stdin)
        timed_out = False
        try:
            async with asyncio.timeout(timeout):
                await child.exited.wait()
        except TimeoutError:
            timed_out = True
        finally:
            latency_ms = (time.perf_counter() - began) * 1000
            await child.end()
        try:
            if child.oversized:
                raise Crash(OVERSIZED)
            if timed_out:
                raise TimedOut(timeout)
            if child.exit_code:
                raise _failure(child)
            return _answer(text_of(bytes(child.stdout)).rstrip("\r\n"), settings.reply, latency_ms)
        except NoAnswer as failure:
            failure.stderr, failure.seen = child.log, seen_in(bytes(child.stdout))
            raise


def _history(variable: str, ask: Ask) -> dict[str, str]:
    if not ask.in_conversation:
        return {}
    history = canonical.to_json(ask.history())
    if len(history.encode()) > _LONGEST_VARIABLE:
        hint = "Use an `http`, `python` or `node` agent for conversations this long."
        raise Outage(ErrorKind.REFUSED, "the history is too long for an environment variable", hint=hint)
    return {variable: history, "AGENTGATE_CONVERSATION": ask.conversation}


def _failure(child: Child) -> NoAnswer:
    message = f"the command {child.ending}"
    if child.exit_code == blame.EXIT_TRY_AGAIN:
        return Outage(ErrorKind.UNAVAILABLE, blame.TRY_AGAIN.format("the command"))
    if child.exit_code in _NOT_STARTED:
        return Outage(
            ErrorKind.REFUSED, f"{message}: the shell could not run it", hint="Check `agent.command`."
        )
    if found := blame.trouble_of_exceptions(blame.raised_in(child.log)):
        return Outage(found[0], f"the agent's provider failed with {found[1].name}")
    return Crash(message)


def _answer(stdout: str, paths: ReplyPaths | None, latency_ms: float) -> Answer:
    if stdout.lstrip().startswith("{"):
        try:
            value = canonical.parse(stdout)
        except ValueError as error:
            # Taken for text, half an envelope would satisfy every `not_contains`.
            if _OPENS_AN_ENVELOPE.match(stdout):
                raise Crash(f"the reply is not JSON: {error}") from None
        else:
            if is_envelope(value := as_envelope(value, paths) if paths else value):
                return read_answer(value, latency_ms)
    return read_answer(stdout, latency_ms)
