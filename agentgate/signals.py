"""Running async work in a process that agentgate owns: the command line or the action.

The Python API never uses this module, because a library must not install signal handlers.
"""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

from agentgate.api.event_loop import CancellableWork

_T = TypeVar("_T")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_interruptibly(coroutine: Coroutine[Any, Any, _T]) -> _T:
    """Run a coroutine to its end, and cancel it when the process is told to stop.

    Work that handles the cancellation returns as usual, with what it has done so far.
    Otherwise this raises `KeyboardInterrupt`.
    """
    work = CancellableWork(coroutine)
    previous_handlers = {
        number: signal.getsignal(number)
        for number in _STOP_SIGNALS
        if signal.getsignal(number) is not signal.SIG_IGN
    }

    async def main() -> _T:
        loop = asyncio.get_running_loop()
        for number in previous_handlers:
            loop.add_signal_handler(number, work.cancel)
        return await work.run()

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
