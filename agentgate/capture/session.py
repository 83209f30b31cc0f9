"""Sets up capture for one version of a project: its servers, its recordings and its channels."""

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
from agentgate.capture import environment
from agentgate.capture.addresses import AddressBook
from agentgate.capture.answers import LiveAnswers, RecordedAnswers
from agentgate.capture.cassette import Cassette, RequestMatcher
from agentgate.capture.dispatcher import Dispatcher
from agentgate.capture.ignore_list import IgnoreList
from agentgate.capture.listener_server import ListenerServer
from agentgate.capture.recording import RecordedStep, RecordingStore
from agentgate.capture.tape_keys import build_dummy_keys, select_dummy_keys
from agentgate.capture.turns import CaptureMode, ProcessChannel
from agentgate.config.project import Project
from agentgate.errors import Place, UsageError
from agentgate.llm import prices
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL
from agentgate.net.fast_import import load_aiohttp
from agentgate.records.case import Case, CaseKey
from agentgate.redact import Redactor

if TYPE_CHECKING:
    from agentgate.capture.parsed_calls import ParsedCall
    from agentgate.capture.server import ProxyServer

ChannelOpener = Callable[[], tuple[ProcessChannel, dict[str, str]]]
"""Returns a new channel, and the variables that connect a process to it."""

_MODES_BY_RUN_KIND = {"replayed": CaptureMode.REPLAY, "replayed-tools": CaptureMode.REPLAY_TOOLS}
# This is long enough for the agent's process to be spawned.
_HEAD_START_SECONDS = 0.005


@dataclass(slots=True)
class RecordingSink:
    """Asks for a recording, and receives it."""

    fresh: bool = False
    """Whether to answer nothing from the earlier recordings."""
    cases: dict[CaseKey, list[RecordedStep]] = field(default_factory=dict)
    shared: dict[str, RecordedStep] = field(default_factory=dict)
    credentials: set[str] = field(default_factory=set)
    """Every credential that the agent has sent, perhaps after a turn that already showed it."""


@dataclass(slots=True)
class TraceSink:
    """Asks for the calls of every turn, and receives them unmasked."""

    redactor: Redactor
    """It is replaced by the run's own, which learns each credential that the agent sends."""
    calls: "list[tuple[int, ParsedCall]]" = field(default_factory=list)
    """Each call, after the number of its turn."""


class CaptureSession:
    """Its servers start when the first channel is opened, and must be ended with `close`."""

    def __init__(
        self,
        project: Project,
        cases: Sequence[Case],
        processes: ProcessContext,
        redactor: Redactor,
        recording_sink: RecordingSink | None = None,
        trace_sink: TraceSink | None = None,
        concurrency: int = 1,
        taped_keys: frozenset[str] = frozenset(),
    ) -> None:
        """Read the recordings of these cases. Raises `UsageError`."""
        config = project.config
        self.project = project
        self.recording_sink = recording_sink
        self.trace_sink = trace_sink
        self.mode = _MODES_BY_RUN_KIND.get(project.kind, CaptureMode.OBSERVE)
        if recording_sink:
            self.mode = CaptureMode.RECORD
        self.paced = config.replay.timing == "recorded" and self.mode is CaptureMode.REPLAY
        self.max_parallel_trials = min(concurrency, len(cases))
        self.redactor = redactor.with_secrets([DUMMY_CREDENTIAL])
        """Masks requests and recordings, in which a dummy key must match a real one."""
        self.store = RecordingStore(project)

        is_fresh = recording_sink is not None and recording_sink.fresh
        self._uses_recordings = self.mode is not CaptureMode.OBSERVE and not is_fresh
        self._recordings = {case.key: self._read(case.key) for case in cases} if self._uses_recordings else {}
        matcher = RequestMatcher(config.replay.masks)
        shared_steps = self._read(None) or ()
        self.recorded_answers = RecordedAnswers(self.mode, matcher, shared_steps, self.redactor, redactor)
        self.dispatcher = Dispatcher(
            self.mode,
            self.recorded_answers if self._uses_recordings else LiveAnswers(),
            IgnoreList(config.observe.ignore),
            self.redactor,
            redactor,
            paced=self.paced,
        )
        if recording_sink:
            recording_sink.credentials = self.dispatcher.sent_credentials
        if trace_sink:
            trace_sink.redactor = redactor

        self._processes = processes
        self._taped_keys = taped_keys
        self._notes: dict[str, None] = {}
        self._channels: dict[str, ProcessChannel] = {}
        self._listener_server: ListenerServer | None = None
        self._proxy_socket: socket.socket | None = None
        self._proxy: asyncio.Task[ProxyServer] | None = None

    def prepare_channels(self, settings: AgentSettings) -> ChannelOpener | None:
        """Return what opens a channel for each process, or None if none is observed. Raises `UsageError`."""
        observe = self.project.config.observe
        if self.mode is CaptureMode.OBSERVE and not (settings.starts_process and observe.enabled):
            return None
        if not settings.starts_process or not isinstance(settings, ProcessSettings):
            raise UsageError(
                f"agentgate does not start this `{settings.type}` agent, so cannot record or replay it",
                place=Place(str(self.project.file)),
                hint="That needs a `python`, `node` or `command` agent, or an `http` agent with `start`.",
            )
        is_offline = self.mode is CaptureMode.REPLAY
        original = {**self._processes.inherited_variables, **settings.env}
        dummies = (
            environment.build_replay_variables(settings, original, self._read_all()) if is_offline else {}
        )
        dummy_keys = {}
        if self.mode is CaptureMode.OBSERVE:
            dummies = build_dummy_keys(self._taped_keys, original)
            dummy_keys = dummies | select_dummy_keys(original)
        own = environment.apply_variables(original, dummies)
        routes = environment.choose_routes(self.mode, own, proxy=observe.proxy)
        addresses = AddressBook(own)

        def open_channel() -> tuple[ProcessChannel, dict[str, str]]:
            # The random name keeps other local programs out.
            name = secrets.token_hex(8)
            proxy_url = f"http://127.0.0.1:{self._reserve_proxy_port()}/{name}"
            self._channels[name] = ProcessChannel(proxy_url, routes, addresses, own, dummy_keys)
            self._listener_server = self._listener_server or ListenerServer(self._channels, self.dispatcher)
            listener = f"{self._listener_server.port}/{name}"
            variables = dummies | environment.build_listener_variables(listener, own, offline=is_offline)
            variables |= environment.build_proxy_variables(proxy_url, routes, own)
            if observe.spans:
                variables |= environment.build_span_variables(proxy_url)
            return self._channels[name], variables

        return open_channel

    def drain(self, channel: ProcessChannel) -> None:
        """Handle everything that this channel's listeners have reported so far."""
        if self._listener_server:
            self._listener_server.drain(channel)

    def open_cassette(self, case: CaseKey) -> Cassette | None:
        """Return the case's recording, or None if it has none or none is used. Raises `UsageError`."""
        if self._uses_recordings and case not in self._recordings:
            self._recordings[case] = self._read(case)
        steps = self._recordings.get(case)
        return None if steps is None else Cassette(steps, self.recorded_answers.matcher)

    async def warm_up(self) -> None:
        """While the agent is starting, load what its first calls would otherwise wait for."""
        if self.mode is CaptureMode.OBSERVE:
            return
        await asyncio.sleep(_HEAD_START_SECONDS)
        if any(step.kind != "model" for steps in self._recordings.values() for step in steps or ()):
            self._start_proxy()
        await asyncio.sleep(_HEAD_START_SECONDS)
        import_module("agentgate.capture.turn_result")
        prices.preload_prices()

    def digest(self, case: CaseKey) -> str:
        steps = self._recordings.get(case)
        return "" if steps is None else self.store.digest(steps)

    def shared_digests(self) -> tuple[str, ...]:
        return tuple(sorted(self.store.digest([step]) for step in self.recorded_answers.shared.steps))

    def format_record_command(self, case: Case) -> str:
        config_file = str(self.project.loaded_from)
        config = [] if config_file == "agentgate.yaml" else [config_file]
        return shlex.join(["agentgate", "record", *config, "--case", case.id])

    def add_note(self, text: str) -> None:
        self._notes[text] = None

    @property
    def notes(self) -> list[str]:
        """What the report should say about how the agent was observed."""
        notes = list(self._notes)
        if count := self.dispatcher.late_calls:
            notes.append(
                f"The server made {count} of its calls after it had answered, so no trial counts them"
            )
        return notes

    async def close(self) -> None:
        if self._listener_server:
            self._listener_server.close()
        if self._proxy:
            await (await self._proxy).close()
        elif self._proxy_socket:
            asyncio.get_running_loop().remove_reader(self._proxy_socket)
        if self._proxy_socket:
            self._proxy_socket.close()

    def _read(self, case: CaseKey | None) -> tuple[RecordedStep, ...] | None:
        return self.store.read(case) if self._uses_recordings else None

    def _read_all(self) -> list[RecordedStep]:
        """Return the steps of every case, so that the agent has the same keys whichever of them are run."""
        steps = list(self.recorded_answers.shared.steps)
        for key in {*self._recordings, *(case.key for case in self.project.cases)}:
            # A broken recording is reported when its own case is run.
            with suppress(UsageError):
                steps += self._recordings.get(key) or self._read(key) or ()
        return [*steps, *(inner for step in steps for inner in step.inner)]

    def _reserve_proxy_port(self) -> int:
        """The proxy is loaded only when something connects, so an agent that never does pays nothing."""
        if self._proxy_socket is None:
            self._proxy_socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
            asyncio.get_running_loop().add_reader(self._proxy_socket, self._start_proxy)
        return int(self._proxy_socket.getsockname()[1])

    def _start_proxy(self) -> None:
        if self._proxy or self._proxy_socket is None:
            return
        asyncio.get_running_loop().remove_reader(self._proxy_socket)
        load_aiohttp()
        from agentgate.capture.server import ProxyServer

        server = ProxyServer(self._channels, self.dispatcher, self.redactor)
        self._proxy = asyncio.create_task(server.open(self._proxy_socket))
