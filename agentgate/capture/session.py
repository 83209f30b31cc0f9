"""Sets up capture for one version of a project: the proxy, the recordings, and the agents behind them."""

import asyncio
import secrets
import shlex
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from agentgate.agents.process import ProcessContext
from agentgate.agents.settings import AgentSettings, ProcessSettings
from agentgate.capture import routes
from agentgate.capture.address_overrides import dotenvs_near
from agentgate.capture.cassette import Cassette, RequestMatcher
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.recording import RecordedStep, RecordingStore
from agentgate.capture.turns import CaptureMode, ProcessChannel
from agentgate.config.project import Project
from agentgate.errors import Place, UsageError
from agentgate.llm import prices
from agentgate.net.fast_import import load_aiohttp
from agentgate.records.case import Case, CaseKey
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.capture.observations import ParsedCall
    from agentgate.capture.server import ProxyServer

# Enough for the agent's process to be spawned.
_HEAD_START_SECONDS = 0.005


@dataclass(slots=True)
class RecordingSink:
    """Asks for a recording, and receives it."""

    fresh: bool = False
    """Answer nothing from the earlier recordings."""
    cases: dict[CaseKey, list[RecordedStep]] = field(default_factory=dict)
    shared: dict[str, RecordedStep] = field(default_factory=dict)
    sent: set[str] = field(default_factory=set)
    """Every credential that the agent has sent, perhaps after a turn that already showed it."""


@dataclass(slots=True)
class TraceSink:
    """Asks for the calls of every turn, and receives them unmasked."""

    mask: Redactor
    """Replaced by the run's own, which learns each credential that the agent sends."""
    calls: "list[tuple[int, ParsedCall]]" = field(default_factory=list)
    """Each with the number of its turn."""


class CaptureSession:
    def __init__(
        self,
        project: Project,
        cases: Sequence[Case],
        where: ProcessContext,
        mask: Redactor,
        recorder: RecordingSink | None = None,
        listener: TraceSink | None = None,
        concurrency: int = 1,
    ) -> None:
        """Reads the recordings of these cases. Raises `UsageError`."""
        by_kind = {"replayed": CaptureMode.REPLAY, "replayed-tools": CaptureMode.REPLAY_TOOLS}
        self.mode = CaptureMode.RECORD if recorder else by_kind.get(project.kind, CaptureMode.OBSERVE)
        self.project, self.recorder, self.listener = project, recorder, listener
        self.paced = project.config.replay.timing == "recorded" and self.mode is CaptureMode.REPLAY
        self.at_once = min(concurrency, len(cases))
        self.shelf = RecordingStore(project)
        self.notes: list[str] = []
        self._where = where
        self._reads = self.mode is not CaptureMode.OBSERVE and not (recorder and recorder.fresh)
        self._recordings = {case.key: self.shelf.read(case.key) for case in cases} if self._reads else {}
        shared = (self._reads and self.shelf.read(None)) or ()
        matcher = RequestMatcher(project.config.replay.masks)
        self.dispatcher = Dispatcher(
            self.mode, matcher, mask.with_secrets([routes.DUMMY_KEY]), shared, stored=mask
        )
        if recorder:
            recorder.sent = self.dispatcher.sent
        if listener:
            listener.mask = mask
        self._lanes: dict[str, ProcessChannel] = {}
        self._socket: socket.socket | None = None
        self._opening: asyncio.Task[ProxyServer] | None = None

    def prepare_channels(
        self, settings: AgentSettings
    ) -> Callable[[], tuple[ProcessChannel, dict[str, str]]] | None:
        """Return what opens a channel for each process, or None if none is observed. Raises `UsageError`."""
        ours = settings.starts_process
        if self.mode is CaptureMode.OBSERVE and not (ours and self.project.config.observe.enabled):
            return None
        if not ours or not isinstance(settings, ProcessSettings):
            raise UsageError(
                f"agentgate does not start this `{settings.type}` agent, so cannot record or replay it",
                place=Place(str(self.project.file)),
                hint="That needs a `python`, `node` or `command` agent, or an `http` agent with `start`.",
            )
        environment = {**self._where.environment, **settings.env}
        listens = (
            self.mode in (CaptureMode.OBSERVE, CaptureMode.REPLAY_TOOLS)
            and not self.project.config.observe.proxy
        )
        dotenvs = {} if listens else dotenvs_near(self._where.folder, self.project.file.parent)
        keys = {}
        if self.mode is CaptureMode.REPLAY:
            found = routes.routes_for(environment, forwards=False)
            keys = routes.dummy_keys(settings, environment, dotenvs, self._recorded_providers())
        elif self.mode is CaptureMode.RECORD:
            found = routes.routes_to_record(environment, dotenvs, self._where.folder)
        else:
            found = routes.safe_routes(settings, environment, dotenvs)
        found = routes.local_routes(found) if listens else found
        listened = routes.known_addresses(environment) if listens else ()

        def new_lane() -> tuple[ProcessChannel, dict[str, str]]:
            """A lane, and the variables that lead to it. Its name keeps other local programs out."""
            name, spans = secrets.token_hex(8), self.project.config.observe.spans
            url = f"http://127.0.0.1:{self._port()}/{name}"
            lane = self._lanes[name] = ProcessChannel(url, found, environment, listened)
            scripts = routes.listening(settings, url, listened, environment) if listens else {}
            return lane, routes.pointed_at(url, found, environment, spans=spans) | scripts | keys

        return new_lane

    def deck(self, case: CaseKey) -> Cassette | None:
        if self._reads and case not in self._recordings:
            self._recordings[case] = self.shelf.read(case)
        steps = self._recordings.get(case)
        return None if steps is None else Cassette(steps, self.dispatcher.matcher)

    async def warm_up(self) -> None:
        """While the agent is starting: what its first calls would otherwise wait for."""
        if self.mode is CaptureMode.OBSERVE:
            return
        await asyncio.sleep(_HEAD_START_SECONDS)
        if self._socket and not self._opening:
            self._open()
        await asyncio.sleep(_HEAD_START_SECONDS)
        import_module("agentgate.capture.turn_result")
        prices.preload_prices()

    def digest(self, case: CaseKey) -> str:
        steps = self._recordings.get(case)
        return "" if steps is None else self.shelf.digest(steps)

    def shared_digests(self) -> tuple[str, ...]:
        return tuple(sorted(self.shelf.digest([step]) for step in self.dispatcher.shared.steps))

    def command_to_record(self, case: Case) -> str:
        named = str(self.project.loaded_from)
        config = [] if named == "agentgate.yaml" else [named]
        return shlex.join(["agentgate", "record", *config, "--case", case.id])

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    async def close(self) -> None:
        if self._opening:
            await (await self._opening).close()
        elif self._socket:
            asyncio.get_running_loop().remove_reader(self._socket)
        if self._socket:
            self._socket.close()

    def _recorded_providers(self) -> set[str]:
        """Of every case, so that the agent has the same keys whichever of them are run."""
        steps = list(self.dispatcher.shared.steps)
        for key in {*self._recordings, *(case.key for case in self.project.cases)}:
            # A broken recording is reported when its own case is run.
            with suppress(UsageError):
                steps += self._recordings.get(key) or self.shelf.read(key) or ()
        return {step.name for step in steps if step.kind == "model"}

    def _port(self) -> int:
        """The server is loaded only when something connects, so an agent that never does pays nothing."""
        if self._socket is None:
            self._socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
            asyncio.get_running_loop().add_reader(self._socket, self._open)
        return int(self._socket.getsockname()[1])

    def _open(self) -> None:
        assert self._socket is not None
        asyncio.get_running_loop().remove_reader(self._socket)
        load_aiohttp()
        from agentgate.capture.server import ProxyServer

        self._opening = asyncio.create_task(
            ProxyServer(self._lanes, self.dispatcher, paced=self.paced).open(self._socket)
        )
