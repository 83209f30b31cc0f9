"""The blocking and async forms of the use cases that `agentgate` exports.

Each takes the arguments of its `prepare_*` function, and runs on an event loop of its own.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec

from agentgate.api.arguments import RunArgument
from agentgate.api.event_loop import run_blocking, run_in_background
from agentgate.api.local_run import Prepared
from agentgate.api.merge import prepare_merge
from agentgate.api.result import RunResult
from agentgate.api.run import prepare_baseline, prepare_run
from agentgate.errors import UsageError
from agentgate.memory import report_lack_of_memory

_P = ParamSpec("_P")


def _blocking(name: str, prepare: Callable[_P, Prepared]) -> Callable[_P, RunResult]:
    def function(*args: _P.args, **kwargs: _P.kwargs) -> RunResult:
        with report_lack_of_memory():
            return run_blocking(_bind(prepare, args, kwargs)().execute())

    _document(function, name, prepare)
    return function


def _awaitable(name: str, prepare: Callable[_P, Prepared]) -> Callable[_P, Coroutine[Any, Any, RunResult]]:
    async def function(*args: _P.args, **kwargs: _P.kwargs) -> RunResult:
        # Loading a large suite takes seconds, so that too happens off the caller's loop.
        with report_lack_of_memory():
            return await run_in_background(_prepare_and_execute(_bind(prepare, args, kwargs)))

    _document(function, name, prepare)
    return function


def _bind(prepare: Callable[..., Prepared], args: Any, kwargs: Any) -> Callable[[], Prepared]:
    """Make every path absolute now, because the caller may change its working folder while we run."""
    bound = inspect.signature(prepare).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = bound.arguments
    for name in ("config", "out", "markdown", "junit"):
        if arguments[name] is not None:
            arguments[name] = Path(arguments[name]).absolute()
            if name != "config" and arguments[name].is_dir():
                raise UsageError(f"cannot write to `{arguments[name]}`", hint="Name a file, not a folder.")
    arguments["baseline"] = _absolute_if_file(arguments["baseline"])
    if "previous" in arguments:
        arguments["previous"] = _absolute_if_file(arguments["previous"])
    if "shards" in arguments:
        shards = arguments["shards"]
        shards = [shards] if isinstance(shards, str | PathLike | RunResult) else shards
        arguments["shards"] = [_absolute_if_file(shard) for shard in shards]
    return functools.partial(prepare, **arguments)


def _absolute_if_file(run: RunArgument | None) -> RunArgument | None:
    """Text that could also be a tag or an id is left alone, so that an ambiguous name is still refused."""
    if isinstance(run, PathLike) or (isinstance(run, str) and "/" in run):
        return Path(run).absolute()
    return run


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
