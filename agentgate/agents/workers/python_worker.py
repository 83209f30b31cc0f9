"""Calls the user's function, in the user's interpreter, for each JSON line on a socket.

It needs nothing installed and imports nothing from agentgate. The socket is the only channel for
answers, so nothing that the agent prints can become one.
"""

from __future__ import annotations

import importlib
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_CAUSES = 10


def find_function(target: str) -> Callable[..., Any]:
    module, _, attribute = target.rpartition(":")
    sys.path.insert(0, os.getcwd())  # noqa: PTH109 - pathlib is slow to import
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module[:-3]))  # noqa: PTH100
        sys.path.insert(0, folder)
    found: Any = importlib.import_module(module)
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


def describe(error: BaseException) -> dict[str, Any]:
    import traceback

    chain: list[dict[str, Any]] = []
    cause: BaseException | None = error
    while cause is not None and len(chain) < _MOST_CAUSES:
        response = getattr(cause, "response", None)
        status = getattr(cause, "status_code", None) or getattr(response, "status_code", None)
        headers = getattr(response, "headers", None)
        chain.append(
            {
                "name": f"{type(cause).__module__}.{type(cause).__name__}",
                "status": status if isinstance(status, int) else None,
                "retry_after": str(headers.get("retry-after") or "")
                if hasattr(headers, "get") and headers
                else None,
            }
        )
        # Only a stated cause: a bug in the code that handles a rate limit is still the agent's bug.
        cause = cause.__cause__
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return {
        "raised": f"{type(error).__name__}: {error}",
        "chain": chain,
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


class Caller:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.loop: Any = None

    def __call__(self, request: dict[str, Any]) -> Any:
        value = self.function(request["input"])
        if not hasattr(value, "__await__"):
            return value
        if self.loop is None:
            import asyncio

            # One loop for the worker's life, since SDK clients bind their connections to it.
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(value)


def main() -> None:
    channel, target = int(sys.argv[1]), sys.argv[2]
    del sys.argv[1:]
    os.set_inheritable(channel, False)
    requests, replies = os.fdopen(channel, "rb"), os.fdopen(os.dup(channel), "wb")

    def send(message: dict[str, Any]) -> None:
        replies.write(json.dumps(message, default=as_json).encode() + b"\n")
        replies.flush()

    try:
        call = Caller(find_function(target))
    except BaseException as error:
        send(describe(error))
        return
    send({})
    for line in requests:
        try:
            send({"returned": call(json.loads(line))})
        except BaseException as error:
            send(describe(error))


if __name__ == "__main__":
    main()
