"""Lets agentgate see, record and replay an agent's tools. Copy this file into your project.

It needs only the standard library, and outside agentgate it does nothing.
"""

from __future__ import annotations

import contextlib
import contextvars
import copyreg
import functools
import importlib
import inspect
import json
import os
import re
import socket
import sys
import threading
import types
import typing
from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import urlsplit

TRIAL_HEADER = "x-agentgate-trial"

_PROXY = os.environ.get("AGENTGATE_PROXY", "")
_MAY_BE_CUT_OFF = 16 << 20  # Past its limit, agentgate stops reading and later hangs up.
_NOT_DATA = re.compile(r"(?i)^_|key$|token$|secret|passw|credential|auth(?!or)|authoriz|cookie|dsn")
_trial: contextvars.ContextVar[str | None] = contextvars.ContextVar("agentgate_trial", default=None)
_outer: contextvars.ContextVar[int | None] = contextvars.ContextVar("agentgate_outer", default=None)
_running: set[int] = set()
_idle: list[tuple[int, Any]] = []  # Connections to agentgate, each with the process that made it.


class NotRecorded(RuntimeError):
    """In replay, the recording has no answer for this call. The real tool did not run."""


def wrap_tool(
    name: Any = None,
    function: Callable[..., Any] | None = None,
    *,
    ignore: Collection[str] = (),
    decode: Callable[[Any], Any] | None = None,
) -> Any:
    """Use it as `@wrap_tool`, `@wrap_tool("name")` or `wrap_tool("name", function)`.

    `ignore` names parameters that are no arguments, such as a framework's context. `decode` rebuilds
    a result from its JSON; a function that is declared to return a Pydantic model needs none.
    """
    if callable(name):
        name, function = None, name
    if function is None:
        return lambda found: wrap_tool(name, found, ignore=ignore, decode=decode)
    if not _PROXY:
        return function
    tool = _Tool(name or function.__name__, function, {"self", "cls", *ignore}, decode)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        told = tool.begin(args, kwargs)
        if "recorded" in told:
            return tool.replay(told["recorded"])
        with tool.running(told):
            result = function(*args, **kwargs)
        return tool.end(told, result)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        told = tool.begin(args, kwargs)
        if "recorded" in told:
            return tool.replay(told["recorded"])
        with tool.running(told):
            result = await function(*args, **kwargs)
        return tool.end(told, result)

    return call_async if inspect.iscoroutinefunction(function) else call


def wrap_mcp(name: str, server: Any) -> Any:
    """An MCP server's URL, or its command as a list, changed so that its calls go through agentgate."""
    if not _PROXY:
        return server
    if isinstance(server, str):
        return _ask({"op": "server", "name": name, "url": server})["url"]
    return [*_ask({"op": "server", "name": name})["command"], *server]


def report_output(value: Any) -> None:
    """Make this the output that is checked, whatever the agent returns or prints."""
    if _PROXY:
        _ask({"op": "output", "value": value})


@contextlib.contextmanager
def use_trial(label: str | None) -> Iterator[None]:
    """In a server: serve one request inside this, with the value of its `TRIAL_HEADER`."""
    token = _trial.set(label)
    try:
        yield
    finally:
        _trial.reset(token)


def trial_headers() -> dict[str, str]:
    """In a server: the extra headers for a model call."""
    label = _trial.get()
    return {TRIAL_HEADER: label} if _PROXY and label else {}


class _Tool:
    def __init__(self, name: str, function: Callable[..., Any], ignored: set[str], decode: Any) -> None:
        self.name, self.function, self.ignored, self.decode = name, function, ignored, decode
        self.signature: inspect.Signature | None = None
        with contextlib.suppress(ValueError, TypeError):
            self.signature = inspect.signature(function)
        listening = any(hasattr(finder, "agentgate_listens") for finder in sys.meta_path)
        _ask({"op": "declare", "name": name, "listening": listening})

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named: dict[str, Any] = {"args": args, **kwargs} if args else kwargs
        if self.signature:
            named = {}
            for key, value in self.signature.bind(*args, **kwargs).arguments.items():
                spread = self.signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD
                named.update(value if spread else {key: value})
        kept = {key: value for key, value in named.items() if key not in self.ignored}
        unfit = ""
        for key, value in kept.items():
            unknown: list[str] = []
            kept[key] = _plain(value, unknown=unknown)
            if unknown:
                unfit = (
                    f"its argument `{key}` holds a {unknown[0]}, which cannot be compared;"
                    f' pass plain data, or give `wrap_tool` `ignore=["{key}"]`'
                )
        told = _ask({"op": "begin", "name": self.name, "args": kept, "unfit": unfit})
        if "refused" in told:
            raise NotRecorded(f"{self.name}: {told['refused']}")
        return told

    @contextlib.contextmanager
    def running(self, told: dict[str, Any]) -> Iterator[None]:
        if told.get("recording"):
            _mark_inner_calls()
            _follow_threads()
            _running.add(told["id"])
        token = _outer.set(told["id"] if told.get("recording") else 0)
        try:
            yield
        except Exception as error:
            kind = f"{type(error).__module__}:{type(error).__qualname__}"
            _tell(told, error={"type": kind, "message": str(error), "args": error.args})
            raise
        finally:
            _running.discard(told["id"])
            _outer.reset(token)

    def end(self, told: dict[str, Any], result: Any) -> Any:
        unfit = ""
        try:
            json.dumps(result, allow_nan=False)
        except (TypeError, ValueError):
            if not self.decoder():
                unfit = (
                    f"its result, a {type(result).__name__}, is not plain JSON; give `wrap_tool` a `decode`"
                )
        _tell(told, result=result, unfit=unfit)
        return result

    def decoder(self) -> Any:
        if not self.decode and "return" in getattr(self.function, "__annotations__", ()):
            with contextlib.suppress(Exception):
                self.decode = typing.get_type_hints(self.function)["return"].model_validate
        return self.decode

    def replay(self, recorded: dict[str, Any]) -> Any:
        if "error" in recorded:
            raise _rebuilt(recorded["error"])
        result, decode = recorded.get("result"), self.decoder()
        return decode(result) if decode else result


def _outer_tool() -> int:
    """While recording, the number of the wrapped tool on whose behalf this code runs; or 0."""
    number = _outer.get()
    if number is None:
        # A thread may outlive the tool that started it, and then works for others.
        number = getattr(threading.current_thread(), "_agentgate_outer", 0)
        return number if number in _running else 0
    return number


@functools.lru_cache(None)
def _follow_threads() -> None:
    """A thread works for the tool that started it, and a pool's thread for the tool that gave it the job."""
    from concurrent.futures import ThreadPoolExecutor

    plain_start, plain_submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start(self: Any) -> None:
        self._agentgate_outer = _outer_tool()
        plain_start(self)

    def on_behalf_of(number: int, job: Callable[[], Any]) -> Any:
        token = _outer.set(number)
        try:
            return job()
        finally:
            _outer.reset(token)

    def submit(self: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        return plain_submit(self, on_behalf_of, _outer_tool(), functools.partial(job, *args, **kwargs))

    threading.Thread.start = start  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign]


@functools.lru_cache(None)
def _mark_inner_calls() -> None:
    """Only while recording: a request to the proxy says which wrapped tool, if any, is making it."""
    import http.client

    address, put = urlsplit(_PROXY), http.client.HTTPConnection.putrequest

    def putrequest(self: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        put(self, method, url, *args, **kwargs)
        if (outer := _outer_tool()) and url.startswith(f"{address.path}/"):
            self.putheader(TRIAL_HEADER, f"{_trial.get() or ''}/{outer}")

    def marking(build: Any) -> Any:
        def build_request(*args: Any, **kwargs: Any) -> Any:
            request = build(*args, **kwargs)
            if (outer := _outer_tool()) and str(request.url).startswith(f"{_PROXY}/"):
                request.headers[TRIAL_HEADER] = f"{request.headers.get(TRIAL_HEADER, '')}/{outer}"
            return request

        return build_request

    http.client.HTTPConnection.putrequest = putrequest  # type: ignore[method-assign]
    for name in ("httpx", "httpx2"):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(name)
            for client in (module.Client, module.AsyncClient):
                client.build_request = marking(client.build_request)


def _rebuilt(error: dict[str, Any]) -> Exception:
    """The same class where it is loaded, so that the agent's own `except` catches it."""
    module, _, path = str(error.get("type")).partition(":")
    kind: Any = sys.modules.get(module)
    for name in path.split("."):
        kind = getattr(kind, name, None)
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        return RuntimeError(error.get("message"))
    with contextlib.suppress(Exception):
        if str(rebuilt := kind(*error["args"])) == error["message"]:
            return rebuilt
    message = str(error.get("message"))
    like: Any = type(kind.__name__, (kind,), {"__init__": lambda _: None, "__str__": lambda _: message})
    return typing.cast(Exception, like())


def _plain(value: Any, depth: int = 0, unknown: list[str] | None = None) -> Any:
    """JSON for any value. An object's address would differ from run to run, so only its type is given.

    With `unknown`, an object of plain data is given whole, and the types of the others are added to it.
    """
    if value is None or isinstance(value, (str, int, float)):
        return value
    name = type(value).__name__
    if depth < 40:
        if isinstance(value, dict):
            return {str(key): _plain(item, depth + 1, unknown) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [_plain(item, depth + 1, unknown) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted((_plain(item, depth + 1, unknown) for item in value), key=repr)
        with contextlib.suppress(Exception):
            return _plain(_contents(value), depth + 8, unknown)
        # One unknown part settles it, which also keeps the walk out of a large graph of objects.
        if unknown == [] and (attributes := _attributes(value)):
            whole = _plain({"__class__": name, **attributes}, depth + 4, unknown)
            if not unknown:
                return whole
    if unknown is not None:
        unknown.append(name)
    return f"<{name}>"


def _attributes(value: Any) -> dict[str, Any]:
    """All of an object's state, or nothing if some of it is hidden, private or named like a secret."""
    with contextlib.suppress(Exception):
        if getattr(type(value), "__getstate__", None) is not getattr(object, "__getstate__", None):
            return {}
        make, given, state, *items = value.__reduce_ex__(2)
        if make in (vars(copyreg)["__newobj__"], types.SimpleNamespace) and len(given) < 2 and not any(items):
            found = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state)
            return {} if any(map(_NOT_DATA.search, found)) else found
    return {}


def _contents(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if type(value).__name__ in ("Decimal", "UUID", "PosixPath", "bytes"):
        return str(value)
    return value._value_


def _tell(told: dict[str, Any], **outcome: Any) -> None:
    # The tool has run. Agentgate knows when it could not hear how, and the agent need not.
    with contextlib.suppress(NotRecorded):
        _ask({"op": "end", "id": told["id"], **outcome})


def _ask(message: dict[str, Any]) -> dict[str, Any]:
    """It blocks, even in async code, for a fraction of a millisecond. That keeps calls in their order.

    It is HTTP on a bare socket that stays open, which is several times quicker than `http.client` and
    out of reach of whatever mocks or traces the agent's own requests.
    """
    address, body = urlsplit(_PROXY), json.dumps(_plain(message)).encode()
    label = f"{''.join((_trial.get() or '').split())}/{_outer_tool() or ''}"
    head = f"POST {address.path}/tools HTTP/1.1\r\nhost: {address.netloc}\r\n{TRIAL_HEADER}: {label}\r\n"
    stream = _connection(address.hostname, address.port)
    stream.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
    stream.flush()
    status, size = stream.readline(), 0
    while line := stream.readline().strip().lower():
        size = int(line[15:]) if line.startswith(b"content-length:") else size
    if not size:
        raise ConnectionError("agentgate did not answer")
    told: dict[str, Any] = json.loads(stream.read(size))
    if len(body) < _MAY_BE_CUT_OFF:
        _idle.append((os.getpid(), stream))
    if status.split()[1] != b"200":
        raise NotRecorded(told["error"]["message"])
    return told


def _connection(host: Any, port: Any) -> Any:
    """One that no other thread has, and that was not inherited through a fork."""
    with contextlib.suppress(IndexError):
        while True:
            process, stream = _idle.pop()
            if process == os.getpid():
                return stream
    with socket.create_connection((host, port), timeout=None) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection.makefile("rwb")
