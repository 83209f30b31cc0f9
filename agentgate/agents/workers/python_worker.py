"""The worker process of a Python agent or checker. It calls the user's function once for each request.

It runs in the user's interpreter, needs nothing installed and imports nothing from agentgate. Requests and
answers are JSON lines on a socket, so nothing that the function prints can be mistaken for an answer.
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

_MAX_CAUSES = 10
# The import path without this script's folder or the user's, where a file may shadow a standard module.
_STANDARD_PATH = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]  # noqa: PTH120


def choose_import_name(module: str, folders: list[str]) -> str:
    """Return the name under which to import the user's module: an alias if a loaded module has its name."""
    package, dot, rest = module.partition(".")
    if package not in sys.modules:
        return module
    user_spec = PathFinder.find_spec(package, folders)
    if user_spec is None or not user_spec.origin:
        return module
    alias = f"{package}_"
    spec = importlib.util.spec_from_file_location(alias, user_spec.origin)
    if spec is None or spec.loader is None:
        return module
    sys.modules[alias] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[alias])
    return alias + dot + rest


def find_target(target: str) -> Any:
    """Import the object that `target` names as module:function or file.py:function."""
    module, _, attribute = target.rpartition(":")
    folders = [os.getcwd()]  # noqa: PTH109 - pathlib is slow to import
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module[:-3]))  # noqa: PTH100
        folders.insert(0, folder)
    sys.path[:] = folders + _STANDARD_PATH
    found: Any = importlib.import_module(choose_import_name(module, folders))
    for name in attribute.split("."):
        found = getattr(found, name)
    return found


def load_sibling(name: str, path: str) -> Any:
    """Import a file from this script's folder, which is not on the import path."""
    if name not in sys.modules:
        path = os.path.join(os.path.dirname(__file__), path)  # noqa: PTH118, PTH120
        spec: Any = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def load_frameworks() -> Any:
    return load_sibling("agentgate_frameworks", "frameworks/__init__.py")


def to_json_value(value: Any) -> Any:
    """Convert what `json` cannot write by itself: SDK models, dataclasses and a few scalar types."""
    # The results of the OpenAI Agents SDK and of Pydantic AI hold live objects beside their answer.
    if hasattr(value, "final_output") and hasattr(value, "new_items"):
        return value.final_output
    if hasattr(value, "output") and hasattr(value, "all_messages"):
        return value.output
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "_value_"):
        return value.value
    if type(value).__name__ in ("Decimal", "UUID", "PosixPath", "timedelta"):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"the agent returned a {type(value).__name__}, which is not text or JSON")


def find_status(error: BaseException) -> int | None:
    """Return the error's HTTP status, wherever the client library keeps it."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            status = getattr(holder, name, None)
            if isinstance(status, int) and not isinstance(error, SystemExit):
                return status
    return None


def find_retry_after(error: BaseException) -> str | None:
    """Return the wait that the error's response asks for, as a `Retry-After` header would give it."""
    headers: Any = getattr(getattr(error, "response", error), "headers", None)
    if not hasattr(headers, "get"):
        return None
    milliseconds = str(headers.get("retry-after-ms") or "")
    if milliseconds:
        return f"{milliseconds}e-3"
    return str(headers.get("retry-after") or "")


def find_cause(error: BaseException) -> BaseException | None:
    """Follow only `raise ... from`. A bug in the code that handles a rate limit is still the agent's bug."""
    grouped = getattr(error, "exceptions", None)
    if isinstance(grouped, tuple) and len({type(member) for member in grouped}) == 1:
        first: BaseException = grouped[0]
        return first
    return error.__cause__


def describe_message(error: BaseException) -> str:
    """Return the error's text with the provider's code, which tells a spent quota from a rate limit."""
    code = getattr(error, "code", None)
    return f"{error} ({code})" if isinstance(code, str) else str(error)


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the message that tells the pool about an exception and its causes."""
    chain: list[dict[str, Any]] = []
    cause: BaseException | None = error
    while cause is not None and len(chain) < _MAX_CAUSES:
        chain.append(
            {
                "name": f"{type(cause).__module__}.{type(cause).__name__}",
                "status": find_status(cause),
                "retry_after": find_retry_after(cause),
                "message": describe_message(cause),
            }
        )
        cause = find_cause(cause)
    # This script's own frames would only distract the user.
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return {
        "raised": f"{type(error).__name__}: {error}",
        "chain": chain,
        "exit_code": error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else None,
        "traceback": "".join(traceback.format_exception(type(error), error, frames)),
    }


def requires_history(function: Callable[..., Any]) -> bool:
    """Return whether the function has a `history` parameter with no default. `inspect` is slow to import."""
    plain: Any = function
    while hasattr(plain, "__wrapped__"):
        plain = plain.__wrapped__
    code = getattr(plain, "__code__", None)
    if code is None:
        return False
    required = code.co_varnames[: code.co_argcount - len(plain.__defaults__ or ())]
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    return "history" in required[1:] or (
        "history" in keywords and "history" not in (plain.__kwdefaults__ or ())
    )


def list_parameters(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of a function's parameters, without the one for `self`."""
    plain: Any = function
    while hasattr(plain, "__wrapped__"):
        plain = plain.__wrapped__
    if not hasattr(plain, "__code__"):
        # This is a `functools.partial`, or an object that can be called.
        plain = getattr(plain, "func", plain.__call__)
    code = getattr(plain, "__code__", None)
    if code is None:
        return ()
    is_method = hasattr(function, "__self__") or hasattr(plain, "__self__")
    names: tuple[str, ...] = code.co_varnames[is_method : code.co_argcount + code.co_kwonlyargcount]
    return names


class AttachmentsNotTaken(Exception):
    """The function would answer without the files that its case attaches."""


class AttributeDict(dict):  # type: ignore[type-arg]
    """A dictionary in which `trial.id` is the same as `trial["id"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no `{name}`, only {', '.join(self)}")
        return self[name]


class TrialInfo(AttributeDict):
    """The `trial` that a function is given."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        if fields["workspace"]:
            from pathlib import Path

            self["workspace"] = Path(fields["workspace"])
        if fields.get("attachments"):
            from pathlib import Path

            self["attachments"] = [AttributeDict(it, path=Path(it["path"])) for it in fields["attachments"]]


def export_trial(trial: dict[str, Any]) -> None:
    """Set the variables that a command gets, for the function's tools and child processes."""
    os.environ["AGENTGATE_TRIAL"] = trial["id"]
    if trial["workspace"]:
        os.environ["AGENTGATE_WORKSPACE"] = trial["workspace"]
    elif "AGENTGATE_WORKSPACE" in os.environ:
        del os.environ["AGENTGATE_WORKSPACE"]


def open_mocks(request: dict[str, Any]) -> Any:
    """Return the request's `python_mocks.ToolMocks`, or None if its case has no mocks."""
    if "mocks" not in request:
        return None
    return load_sibling("agentgate_mocks", "python_mocks.py").ToolMocks(request["mocks"])


class FunctionCaller:
    """Calls a function or a framework's agent, and runs its result to completion if that is awaitable."""

    def __init__(self, target: str) -> None:
        self.function = function = find_target(target)
        self.adapter = None if hasattr(function, "__code__") else load_frameworks().adapt_agent(function)
        if not self.adapter and not callable(function):
            raise TypeError(
                f"{target} is not a function, and its type, {type(function).__name__}, is not an agent of"
                " LangGraph, LangChain, the OpenAI Agents SDK, Pydantic AI, Google ADK, Strands or CrewAI."
                " Name a function that runs it."
            )
        self.requires_history = requires_history(function)
        self.parameters = () if self.adapter else list_parameters(function)
        self.loop: Any = None

    def __call__(self, request: dict[str, Any]) -> Any:
        if "trial" in request:
            export_trial(request["trial"])
        if "step" in request:
            return self._run_step(request["step"], TrialInfo(request["trial"]))
        if self.adapter:
            return self.adapter.answer(request, TrialInfo(request["trial"]), open_mocks(request), self._await)
        if mocks := open_mocks(request):
            mocks.confirm()
        keywords: dict[str, Any] = {}
        history = request.get("history")
        if "trial" in request and "trial" in self.parameters[1:]:
            keywords["trial"] = TrialInfo(request["trial"])
            # A function that takes the trial and no history keeps the conversation by the trial's id.
            history = history if "history" in self.parameters else None
        elif request.get("trial", {}).get("attachments"):
            raise AttachmentsNotTaken
        if history is not None or self.requires_history:
            keywords["history"] = history or []
        result = self._await(self.function(request["input"], **keywords))
        if "trial" not in request or type(result).__module__ == "builtins":
            return result
        return load_frameworks().read_result(result) or result

    def _run_step(self, step: str, trial: TrialInfo) -> Any:
        """Call an environment's function in the workspace. Only what `state` returns is of any use."""
        folder = os.getcwd()  # noqa: PTH109
        os.chdir(trial.workspace)
        try:
            value = self._await(self.function(trial) if self.parameters else self.function())
        finally:
            os.chdir(folder)
        return value if step == "state" else None

    def _await(self, value: Any) -> Any:
        if not hasattr(value, "__await__"):
            return value
        if self.loop is None:
            users_path = sys.path
            sys.path = _STANDARD_PATH
            import asyncio

            sys.path = users_path
            # The worker keeps one loop for its whole life, since SDK clients bind their connections to it.
            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)
        return self.loop.run_until_complete(value)


def flush_spans() -> None:
    """Send OpenTelemetry spans now. Those that arrived after the answer would belong to no trial."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace and os.environ.get("AGENTGATE_FLUSH_SPANS"):
        getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()


def main() -> None:
    channel = int(sys.argv[1])
    target = sys.argv[2]
    del sys.argv[1:]
    os.set_inheritable(channel, False)
    requests = os.fdopen(channel, "rb")
    replies = os.fdopen(os.dup(channel), "wb")

    def send(message: dict[str, Any]) -> None:
        flush_spans()
        replies.write(json.dumps(message, default=to_json_value).encode() + b"\n")
        replies.flush()

    # Importing makes little garbage, yet collecting would take a tenth of the time to import an SDK.
    default_threshold = gc.get_threshold()
    import_threshold = (100_000, 50, 100)
    gc.set_threshold(*import_threshold)
    try:
        call = FunctionCaller(target)
    except BaseException as error:
        send(describe_exception(error))
        return
    # What an SDK imports stays for good, and every full collection would walk it again.
    gc.freeze()
    if gc.get_threshold() == import_threshold:
        gc.set_threshold(*default_threshold)
    send({})
    for line in requests:
        try:
            send({"returned": call(json.loads(line))})
        except BaseException as error:
            send(describe_exception(error))


if __name__ == "__main__":
    main()
