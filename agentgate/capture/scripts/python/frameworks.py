"""Reports a tool's exception where its framework may send the model a text that reads like any result."""

from __future__ import annotations

from . import context, hooks, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The LangChain calls that failed. Middleware may run one again, and then only its last attempt counts.
_failed_calls: set[tuple[Any, ...]] = set()


def hook_openai_agents(module: Any) -> None:
    """Hooks the function through which the OpenAI Agents SDK passes every exception of a tool."""
    name = "maybe_invoke_function_tool_failure_error_function"
    # Many projects have an `agents/tool.py` of their own.
    if not hasattr(module, name):
        return
    original = getattr(module, name)

    @hooks.replace(module, name)
    async def format_failure(*args: Any, **kwargs: Any) -> Any:
        with hooks.Guard("report a tool's error"):
            call_id = getattr(kwargs["context"], "tool_call_id", "")
            _report_error(kwargs["function_tool"].name, call_id, _describe(kwargs["error"]))
        return await original(*args, **kwargs)


def hook_langchain(module: Any) -> None:
    original_run, original_arun = module.BaseTool.run, module.BaseTool.arun

    @hooks.replace(module.BaseTool, "run")
    def run(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _LangChainAttempt(self.name, kwargs.get("tool_call_id"), tool_input) as attempt:
            attempt.output = original_run(self, tool_input, *args, **kwargs)
        return attempt.output

    @hooks.replace(module.BaseTool, "arun")
    async def arun(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _LangChainAttempt(self.name, kwargs.get("tool_call_id"), tool_input) as attempt:
            attempt.output = await original_arun(self, tool_input, *args, **kwargs)
        return attempt.output


def hook_pydantic_ai(module: Any) -> None:
    """A tool's exception ends the run there, and an agent that catches it tells the model nothing."""
    original = module.FunctionToolset.call_tool

    @hooks.replace(module.FunctionToolset, "call_tool")
    async def call_tool(self: Any, name: str, tool_args: Any, ctx: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await original(self, name, tool_args, ctx, *args, **kwargs)
        except Exception as error:
            with hooks.Guard("report a tool's error"):
                # These defer the call or wait for a person, and the tool has not failed.
                is_pause = any(
                    it.__name__ in ("ApprovalRequired", "CallDeferred") for it in type(error).__mro__
                )
                if ctx.tool_call_id and not is_pause:
                    _report_error(name, ctx.tool_call_id, _describe(error))
            raise


class _LangChainAttempt:
    """A `with` block around one run of a tool. A run that no model asked for has no id, and is left out."""

    def __init__(self, name: str, call_id: str | None, tool_input: Any) -> None:
        self._name, self._call_id = name, call_id
        # Some servers give every call the same id, so the arguments help to tell a retry from another call.
        args = tool_input.items() if isinstance(tool_input, dict) else ()
        self._key = (name, call_id, *(it for it in args if type(it[1]) in (str, int, float, bool)))
        self.output: Any = None

    def __enter__(self) -> _LangChainAttempt:
        if self._key in _failed_calls:
            _failed_calls.discard(self._key)
            with hooks.Guard("report a tool's retry"):
                _report("tool_retry", self._name, self._call_id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with hooks.Guard("report a tool's error"):
            if self._call_id and (message := self._find_error(error)):
                _failed_calls.add(self._key)
                _report_error(self._name, self._call_id, message)

    def _find_error(self, error: BaseException | None) -> str:
        if getattr(self.output, "status", None) == "error":
            return str(self.output.content) or "error"
        # LangGraph raises these to pause for a person or to hand over to another agent.
        is_control_flow = any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)
        return _describe(error) if isinstance(error, Exception) and not is_control_flow else ""


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _report_error(name: str, call_id: str, message: str) -> None:
    _report("tool_error", name, call_id, message=message)


def _report(op: str, name: str, call_id: str | None, **fields: str) -> None:
    link.tell({"op": op, "name": name, "call_id": call_id, "trial": context.current_trial(), **fields})
