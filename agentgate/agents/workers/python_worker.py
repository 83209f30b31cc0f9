"""Calls the user's function, in the user's interpreter, for each JSON line on a socket.

It needs nothing installed and imports nothing from agentgate. The socket is the only channel for
answers, so nothing that the agent prints can become one.
"""

from __future__ import annotations

import gc
import importlib.util
import json
import os
import sys
import traceback
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_CAUSES = 10
# Without this script's folder, and before the user's, where any file may be named like a standard module.
_STANDARD_PATH = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]  # noqa: PTH120


def own_name(module: str, folders: list[str]) -> str:
    """The name under which to import the user's module: an alias, if a loaded module has taken its own."""
    package, dot, rest = module.partition(".")
    users = PathFinder.find_spec(package, folders) if package in sys.modules else None
    alias = f"{package}_"
    spec = importlib.util.spec_from_file_location(alias, users.origin) if users and users.origin else None
    if spec is None or spec.loader is None:
        return module
    sys.modules[alias] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[alias])
    return alias + dot + rest


def find_function(target: str) -> Callable[..., Any]:
    module, _, attribute = target.rpartition(":")
    folders = [os.getcwd()]  # noqa: PTH109 - pathlib is slow to import
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module[:-3]))  # noqa: PTH100
        folders.insert(0, folder)
    sys.path[:] = folders + _STANDARD_PATH
    found: Any = importlib.import_module(own_name(module, folders))
    for name in attribute.split("."):
        found = getattr(found, name)
    if not callable(found):
        raise TypeError(f"{target} is not a function")
    function: Callable[..., Any] = found
    return function


def as_json(value: Any) -> Any:
    """What `json` cannot write by itself: SDK models, dataclasses and a few scalar types."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "_value_"):
        return value.value
    if type(value).__name__ in ("Decimal", "UUID", "PosixPath"):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"the agent returned a {type(value).__name__}, which is not text or JSON")


def status_of(error: BaseException) -> int | None:
    """The HTTP status, wherever the client library keeps it."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and not isinstance(error, SystemExit):
                return status
    return None


def wait_of(error: BaseException) -> str | None:
    headers: Any = getattr(getattr(error, "response", error), "headers", None)
    if not hasattr(headers, "get"):
        return None
    milliseconds = str(headers.get("retry-after-ms") or "")
    return f"{milliseconds}e-3" if milliseconds else str(headers.get("retry-after") or "")


def cause_of(error: BaseException) -> BaseException | None:
    """Only a stated cause: a bug in the code that handles a rate limit is still the agent's bug."""
    grouped = getattr(error, "exceptions", None)
    if isinstance(grouped, tuple) and len({type(member) for member in grouped}) == 1:
        first: BaseException = grouped[0]
        return first
    return error.__cause__


def describe(error: BaseException) -> dict[str, Any]:
    chain: list[dict[str, Any]] = []
    cause: BaseException | None = error
    while cause is not None and len(chain) < _MOST_CAUSES:
        chain.append(
            {
                "name": f"{type(cause).__module__}.{type(cause).__name__}",
                "status": status_of(cause),
                "retry_after": wait_of(cause),
                "message": str(cause),
            }
        )
        cause = cause_of(cause)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return {
        "raised": f"{type(error).__name__}: {error}",
        "chain": chain,
        "exit_code": error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None,
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


class Caller:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.loop: Any = None

    def __call__(self, request: dict[str, Any]) -> Any:
        history = request.get("history")
        value = self.function(request["input"], **({} if history is None else {"history": history}))
        if not hasattr(value, "__await__"):
            return value
        if self.loop is None:
            users_path, sys.path = sys.path, _STANDARD_PATH
            import asyncio

            sys.path = users_path
            # One loop for the worker's life, since SDK clients bind their connections to it.
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(value)


def flush_spans() -> None:
    """Spans that arrive after the answer would belong to no trial."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace and os.environ.get("AGENTGATE_FLUSH_SPANS"):
        getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()


def main() -> None:
    channel, target = int(sys.argv[1]), sys.argv[2]
    del sys.argv[1:]
    os.set_inheritable(channel, False)
    requests, replies = os.fdopen(channel, "rb"), os.fdopen(os.dup(channel), "wb")

    def send(message: dict[str, Any]) -> None:
        flush_spans()
        replies.write(json.dumps(message, default=as_json).encode() + b"\n")
        replies.flush()

    # An import makes little garbage, and the collector's passes would be a tenth of an SDK's.
    usual, rare = gc.get_threshold(), (100_000, 50, 100)
    gc.set_threshold(*rare)
    try:
        call = Caller(find_function(target))
    except BaseException as error:
        send(describe(error))
        return
    # What an SDK imports stays for good, and every full collection would walk it again.
    gc.freeze()
    if gc.get_threshold() == rare:
        gc.set_threshold(*usual)
    send({})
    for line in requests:
        try:
            send({"returned": call(json.loads(line))})
        except BaseException as error:
            send(describe(error))


if __name__ == "__main__":
    main()
