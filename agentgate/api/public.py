"""The blocking and async forms of the use cases that `agentgate` exports.

Each takes the arguments of its `prepare_*` function, and runs on an event loop of its own.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

from agentgate.api.event_loop import run_blocking, run_in_background
from agentgate.api.local_run import Prepared
from agentgate.api.merge import prepare_merge
from agentgate.api.result import RunResult
from agentgate.api.run import prepare_baseline, prepare_run

_P = ParamSpec("_P")


def _blocking(name: str, prepare: Callable[_P, Prepared]) -> Callable[_P, RunResult]:
    def function(*args: _P.args, **kwargs: _P.kwargs) -> RunResult:
        return run_blocking(prepare(*args, **kwargs).execute())

    _document(function, name, prepare)
    return function


def _awaitable(name: str, prepare: Callable[_P, Prepared]) -> Callable[_P, Coroutine[Any, Any, RunResult]]:
    async def function(*args: _P.args, **kwargs: _P.kwargs) -> RunResult:
        # Loading a large suite takes seconds, so that too happens off the caller's loop.
        return await run_in_background(_prepare_and_execute(functools.partial(prepare, *args, **kwargs)))

    _document(function, name, prepare)
    return function


async def _prepare_and_execute(prepare: Callable[[], Prepared]) -> RunResult:
    return await prepare().execute()


def _document(function: Any, name: str, prepare: Callable[..., Prepared]) -> None:
    """Make `help()` show the public name, with the parameters and the docstring of `prepare`."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = prepare.__doc__
    function.__signature__ = inspect.signature(prepare).replace(return_annotation=RunResult)


run = _blocking("run", prepare_run)
arun = _awaitable("arun", prepare_run)
baseline = _blocking("baseline", prepare_baseline)
abaseline = _awaitable("abaseline", prepare_baseline)
merge = _blocking("merge", prepare_merge)
amerge = _awaitable("amerge", prepare_merge)
