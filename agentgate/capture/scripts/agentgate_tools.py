"""Lets agentgate see, record and replay an agent's tools. Copy this file into your project.

It needs only the standard library, and outside agentgate it does nothing.
"""

from __future__ import annotations

import contextlib
import contextvars
import copyreg
import functools
import inspect
import json
import os
import re
import socket
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import urlsplit

TRIAL_HEADER = "x-agentgate-trial"

_PROXY = os.environ.get("AGENTGATE_PROXY", "")
# agentgate stops reading a message past its limit and later hangs up, so that connection is not used again.
_MAX_BYTES_TO_REUSE_CONNECTION = 16 << 20
_MAX_DEPTH = 40
_PRIVATE_OR_SECRET = re.compile(r"(?i)^_|key$|token$|secret|passw|credential|auth(?!or)|authoriz|cookie|dsn")

# agentgate loads a listener into the process, which follows a trial and a tool into threads and HTTP calls.
# It finds `_trial` by its name. Without a listener, these two variables are all that is known.
_listener: Any = sys.modules.get("agentgate_listener.context")
_trial: contextvars.ContextVar[str | None] = contextvars.ContextVar("agentgate_trial", default=None)
_enclosing_tool: contextvars.ContextVar[int] = contextvars.ContextVar("agentgate_enclosing_tool", default=0)
# Open connections to agentgate, each with the id of the process that made it.
_idle_connections: list[tuple[int, Any]] = []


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
        reply = tool.report_call(args, kwargs)
        if "recorded" in reply:
            return tool.replay(reply["recorded"])
        with _running_tool(reply):
            result = function(*args, **kwargs)
        tool.report_result(reply["id"], result)
        return result

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        reply = tool.report_call(args, kwargs)
        if "recorded" in reply:
            return tool.replay(reply["recorded"])
        with _running_tool(reply):
            result = await function(*args, **kwargs)
        tool.report_result(reply["id"], result)
        return result

    return call_async if inspect.iscoroutinefunction(function) else call


def wrap_mcp(name: str, server: Any) -> Any:
    """Change an MCP server's URL, or its command as a list, so that its calls go through agentgate."""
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
    """Attribute the calls in this block to a trial. `label` is the incoming request's `TRIAL_HEADER`.

    ASGI, WSGI, aiohttp and `http.server` servers do not need it. A worker that serves many requests does.
    """
    token = _trial.set(label)
    try:
        with _listener.RequestScope(label) if _listener and label else contextlib.nullcontext():
            yield
    finally:
        _trial.reset(token)


def trial_headers() -> dict[str, str]:
    """Return the headers that attribute a model call to the current trial."""
    label = _current_trial()
    return {TRIAL_HEADER: label} if _PROXY and label else {}


def _current_trial() -> str:
    return (_listener.current_trial() if _listener else _trial.get()) or ""


def _current_tool() -> int:
    """Return the number of the wrapped tool that this code runs in while recording, and otherwise 0."""
    return (_listener.current_tool() or 0) if _listener else _enclosing_tool.get()


class _Tool:
    """A wrapped function, whose calls and results are reported to agentgate."""

    def __init__(self, name: str, function: Callable[..., Any], ignored: set[str], decode: Any) -> None:
        self.name, self.function, self.ignored, self.decode = name, function, ignored, decode
        self.signature: inspect.Signature | None = None
        with contextlib.suppress(ValueError, TypeError):
            self.signature = inspect.signature(function)
        _ask({"op": "declare", "name": name})

    def report_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return agentgate's reply, which holds the `recorded` outcome or else an `id` for this run."""
        arguments, unrecordable = {}, ""
        for key, value in self._name_arguments(args, kwargs).items():
            if key in self.ignored:
                continue
            unknown_types: list[str] = []
            arguments[key] = _to_json(value, unknown_types=unknown_types)
            if unknown_types:
                unrecordable = (
                    f"its argument `{key}` holds a {unknown_types[0]}, which cannot be compared;"
                    f' pass plain data, or give `wrap_tool` `ignore=["{key}"]`'
                )
        reply = _ask({"op": "begin", "name": self.name, "args": arguments, "unfit": unrecordable})
        if "refused" in reply:
            raise NotRecorded(f"{self.name}: {reply['refused']}")
        return reply

    def report_result(self, call_id: int, result: Any) -> None:
        unrecordable = ""
        try:
            json.dumps(result, allow_nan=False)
        except (TypeError, ValueError):
            if not self._find_decoder():
                kind = type(result).__name__
                unrecordable = f"its result, a {kind}, is not plain JSON; give `wrap_tool` a `decode`"
        _report_end(call_id, result=result, unfit=unrecordable)

    def replay(self, recorded: dict[str, Any]) -> Any:
        """Return the recorded result, or raise the recorded error."""
        if "error" in recorded:
            raise _rebuild_error(recorded["error"])
        result, decode = recorded.get("result"), self._find_decoder()
        return decode(result) if decode else result

    def _name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if self.signature is None:
            return {"args": args, **kwargs} if args else kwargs
        named: dict[str, Any] = {}
        for key, value in self.signature.bind(*args, **kwargs).arguments.items():
            is_kwargs = self.signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD
            named.update(value if is_kwargs else {key: value})
        return named

    def _find_decoder(self) -> Any:
        if not self.decode and "return" in getattr(self.function, "__annotations__", ()):
            with contextlib.suppress(Exception):
                self.decode = typing.get_type_hints(self.function)["return"].model_validate
        return self.decode


@contextlib.contextmanager
def _running_tool(reply: dict[str, Any]) -> Iterator[None]:
    """Mark the calls in this block as the tool's own, and report the error that the tool raises."""
    number = reply["id"] if reply.get("recording") else 0
    token = _enclosing_tool.set(number)
    try:
        with _listener.tool_scope(number) if _listener else contextlib.nullcontext():
            yield
    except Exception as error:
        kind = f"{type(error).__module__}:{type(error).__qualname__}"
        _report_end(reply["id"], error={"type": kind, "message": str(error), "args": error.args})
        raise
    finally:
        _enclosing_tool.reset(token)


def _rebuild_error(error: dict[str, Any]) -> Exception:
    """Return an error of the recorded class if it is loaded, so the agent's own `except` catches it."""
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
    subclass: Any = type(kind.__name__, (kind,), {"__init__": lambda _: None, "__str__": lambda _: message})
    return typing.cast(Exception, subclass())


def _to_json(value: Any, depth: int = 0, unknown_types: list[str] | None = None) -> Any:
    """Return JSON for any value. An object's address differs from run to run, so only its type is given.

    With `unknown_types`, an object of plain data is given whole, and the types of the others are added to it.
    """
    if value is None or isinstance(value, (str, int, float)):
        return value
    name = type(value).__name__
    if depth < _MAX_DEPTH:
        if isinstance(value, dict):
            return {str(key): _to_json(item, depth + 1, unknown_types) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [_to_json(item, depth + 1, unknown_types) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted((_to_json(item, depth + 1, unknown_types) for item in value), key=repr)
        with contextlib.suppress(Exception):
            return _to_json(_unwrap(value), depth + 8, unknown_types)
        # One unknown part settles it, which also keeps the walk out of a large graph of objects.
        if unknown_types == [] and (attributes := _read_attributes(value)):
            whole = _to_json({"__class__": name, **attributes}, depth + 4, unknown_types)
            if not unknown_types:
                return whole
    if unknown_types is not None:
        unknown_types.append(name)
    return f"<{name}>"


def _read_attributes(value: Any) -> dict[str, Any]:
    """Return all of an object's state, or nothing if some of it is hidden, private or named like a secret."""
    with contextlib.suppress(Exception):
        if getattr(type(value), "__getstate__", None) is not getattr(object, "__getstate__", None):
            return {}
        make, given, state, *items = value.__reduce_ex__(2)
        if make in (vars(copyreg)["__newobj__"], types.SimpleNamespace) and len(given) < 2 and not any(items):
            found = {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state)
            return {} if any(map(_PRIVATE_OR_SECRET.search, found)) else found
    return {}


def _unwrap(value: Any) -> Any:
    """Return the data in a Pydantic model, a dataclass, a date, an enum or the like. Raises for others."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if type(value).__name__ in ("Decimal", "UUID", "PosixPath", "bytes"):
        return str(value)
    return value._value_


def _report_end(call_id: int, **outcome: Any) -> None:
    # The tool has run. If agentgate refuses the report, it fails the trial itself; the agent need not know.
    with contextlib.suppress(NotRecorded):
        _ask({"op": "end", "id": call_id, **outcome})


def _ask(message: dict[str, Any]) -> dict[str, Any]:
    """Send agentgate a message, and return its reply.

    It blocks, even in async code, for a fraction of a millisecond, which keeps calls in their order.
    It is HTTP on a bare socket that stays open, which is several times quicker than `http.client` and
    out of reach of whatever mocks or traces the agent's own requests.
    """
    address, body = urlsplit(_PROXY), json.dumps(_to_json(message)).encode()
    label = f"{''.join(_current_trial().split())}/{_current_tool() or ''}"
    head = f"POST {address.path}/tools HTTP/1.1\r\nhost: {address.netloc}\r\n{TRIAL_HEADER}: {label}\r\n"
    stream = _take_connection(address.hostname, address.port)
    stream.write(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
    stream.flush()
    status, size = stream.readline(), 0
    while line := stream.readline().strip().lower():
        size = int(line[15:]) if line.startswith(b"content-length:") else size
    if not size:
        raise ConnectionError("agentgate did not answer")
    reply: dict[str, Any] = json.loads(stream.read(size))
    if len(body) < _MAX_BYTES_TO_REUSE_CONNECTION:
        _idle_connections.append((os.getpid(), stream))
    if status.split()[1] != b"200":
        raise NotRecorded(reply["error"]["message"])
    return reply


def _take_connection(host: Any, port: Any) -> Any:
    """Return a connection that no other thread has, and that was not inherited through a fork."""
    with contextlib.suppress(IndexError):
        while True:
            process, stream = _idle_connections.pop()
            if process == os.getpid():
                return stream
    with socket.create_connection((host, port), timeout=None) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection.makefile("rwb")
