"""The adapter for LangGraph's graphs, which LangChain's agents are too, and for other LangChain runnables."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages
from langchain_core.tools import BaseTool

from .adapter import (
    WRITE_A_FUNCTION,
    Adapter,
    AgentPaused,
    CaseNotTaken,
    Turn,
    TurnReport,
    find_instances,
    replace_attribute,
    set_result,
)

_ANSWER_KEYS = ("structured_response", "final_answer", "final_output", "answer", "output", "response")


def adapt(agent: Any) -> Adapter:
    if hasattr(agent, "get_subgraphs") and hasattr(agent, "channels"):
        return GraphAdapter(agent)
    if getattr(agent, "memory", None) is not None:
        raise TypeError(f"all trials would share the chain's `memory`. {WRITE_A_FUNCTION}")
    return ChainAdapter(agent)


class RunListener(BaseCallbackHandler):  # type: ignore[misc]
    """Hears of every model call and tool call in a run, those of sub-agents included."""

    run_inline = True

    def __init__(self) -> None:
        self.report = TurnReport()
        self.saw_model = False
        self.running: dict[Any, dict[str, Any]] = {}
        self._asked: dict[str, Any] = {}

    def on_llm_end(self, response: Any, **_: Any) -> None:
        self.saw_model = True
        message = getattr(response.generations[0][0], "message", None)
        usage = getattr(message, "usage_metadata", None) or {}
        self.report.add_tokens(usage.get("input_tokens"), usage.get("output_tokens"))
        self._asked |= {call["id"]: call for call in getattr(message, "tool_calls", ())}

    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: Any, **details: Any) -> None:
        call_id = details.get("tool_call_id")
        call = self.report.find_call(call_id) if call_id and call_id not in self._asked else {}
        self._asked.pop(call_id or "", None)
        # A retry of a call takes the place of the attempt that failed.
        call.pop("error", None)
        args = details.get("inputs")
        self.running[run_id] = call or self.report.add_call(
            call_id, serialized["name"], input_str if args is None else args
        )

    def on_tool_end(self, output: Any, *, run_id: Any, **_: Any) -> None:
        if isinstance(output, ToolMessage):
            set_result(self.running[run_id], output.content, failed=output.status == "error")
        else:
            # A handoff returns a command, which holds the graph's whole state.
            set_result(self.running[run_id], "" if hasattr(output, "goto") else output)

    def on_tool_error(self, error: BaseException, *, run_id: Any, **_: Any) -> None:
        # LangGraph raises to hand over to a parent graph and to pause, and neither is a failure.
        if not any(base.__name__ == "GraphBubbleUp" for base in type(error).__mro__):
            set_result(self.running[run_id], error, failed=True)

    def build_envelope(self, output: Any, messages: Iterable[Any] = ()) -> dict[str, Any]:
        """Add the calls that a node answered with its own code, of which only the messages tell."""
        for message in messages:
            if isinstance(message, ToolMessage) and (asked := self._asked.pop(message.tool_call_id, None)):
                call = self.report.add_call(asked["id"], asked["name"], asked["args"])
                set_result(call, message.content, failed=message.status == "error")
        return self.report.build_envelope(output, knows_all_calls=self.saw_model or bool(self.running))


class ChainAdapter(Adapter):
    """Runs a chain or a chat model. Neither has a session."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self.tools = find_instances(BaseTool)

    def run(self, turn: Turn) -> Any:
        if isinstance(self.agent, BaseChatModel):
            return self._invoke(_list_messages(turn))
        if turn.in_conversation or turn.earlier or turn.attachments:
            raise CaseNotTaken("a chain that is not a graph takes no conversation and no attachments")
        return self._invoke(turn.input)

    async def _invoke(self, value: Any) -> dict[str, Any]:
        listener = RunListener()
        output = await self.agent.ainvoke(value, {"callbacks": [listener]})
        if isinstance(output, AIMessage):
            for call in output.tool_calls:
                listener.report.add_call(call["id"], call["name"], call["args"])
            output = _read_text(output)
        elif isinstance(output, dict):
            output = _read_fields(output, value)
        return listener.build_envelope(output)

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        return [(tool.name, tool) for tool in self.tools]

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        names = list(tool.args)

        def run(*values: Any, **keywords: Any) -> Any:
            given = dict(zip(names, values, strict=False)) | keywords
            result = answer({name: given[name] for name in names if name in given})
            return (result, None) if tool.response_format == "content_and_artifact" else result

        async def run_async(*values: Any, **keywords: Any) -> Any:
            return run(*values, **keywords)

        replace_attribute(tool, "_run", run, undo)
        replace_attribute(tool, "_arun", run_async, undo)


class GraphAdapter(ChainAdapter):
    """Runs a graph. Each trial has a thread in a checkpointer of its own."""

    def __init__(self, agent: Any) -> None:
        super().__init__(agent)
        self._is_async = _has_async_only_step(agent, self.tools)

    def run(self, turn: Turn) -> Any:
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.types import Command

        if turn.session:
            graph, before = turn.session
            thread = before.config["configurable"]
            earlier = before.values.get("messages", [])
            value = Command(resume=turn.input) if before.interrupts else self._build_input(turn, earlier)
        else:
            graph, earlier, thread = self.agent, [], {"thread_id": str(uuid.uuid4())}
            if turn.in_conversation or graph.checkpointer:
                graph = graph.copy({"checkpointer": InMemorySaver()})
            value = self._build_input(turn, [])
        listener = RunListener()
        config = {"configurable": thread, "callbacks": [listener]}

        def finish(state: Any) -> dict[str, Any]:
            if turn.in_conversation:
                latest = {"configurable": {"thread_id": thread["thread_id"]}}
                turn.next_session = (graph, graph.get_state(latest))
            if not isinstance(state, dict):
                return listener.build_envelope(state)
            return listener.build_envelope(_read_state(state, value, earlier), state.get("messages") or ())

        async def run_async() -> dict[str, Any]:
            return finish(await graph.ainvoke(value, config))

        if self._is_async:
            return run_async()
        try:
            return finish(graph.invoke(value, config))
        except NotImplementedError:
            # Only this error shows that a middleware has no synchronous form.
            if listener.running:
                raise
            self._is_async = True
            return self.run(turn)

    def _build_input(self, turn: Turn, kept_messages: list[Any]) -> Any:
        """An object is the graph's state as it is. Anything else is a message, or fills its one field."""
        channel = self.agent.channels.get("messages")
        is_state = isinstance(turn.input, dict) and (channel is None or "messages" in turn.input)
        if channel is not None and not is_state:
            # A field without a reducer is overwritten, so it needs the earlier messages again.
            resent = kept_messages if type(channel).__name__ == "LastValue" else []
            return {"messages": [*resent, *_list_messages(turn)]}
        if turn.earlier or turn.attachments:
            raise CaseNotTaken("`history` and `attachments` need text for a graph that has `messages`")
        if is_state or not hasattr(self.agent, "builder"):
            return turn.input
        fields = list(self.agent.get_input_jsonschema().get("properties", ()))
        if len(fields) != 1:
            raise CaseNotTaken(f"the graph has no `messages`, so `input` must be an object of {fields}")
        return {fields[0]: turn.input}


def _has_async_only_step(graph: Any, tools: list[Any]) -> bool:
    """A graph is run synchronously unless it cannot be, since middleware is often written only for that."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    steps = [node.bound for each in graphs for node in getattr(each, "nodes", {}).values()]
    for each in graphs:
        branches = getattr(getattr(each, "builder", None), "branches", {})
        steps += [branch.path for named in branches.values() for branch in named.values()]
    return any(
        getattr(step, "func", None) is None
        and (getattr(step, "afunc", None) or getattr(step, "coroutine", None))
        for step in (*steps, *tools)
    )


def _list_messages(turn: Turn) -> list[Any]:
    content: Any = turn.text
    if turn.attachments:
        content = [{"type": "text", "text": turn.text}, *map(_build_file_block, turn.attachments)]
    return [*convert_to_messages(turn.earlier), HumanMessage(content)]


def _build_file_block(file: Any) -> dict[str, Any]:
    block = {"base64": file.data, "mime_type": file.media_type}
    if file.media_type.startswith("image/"):
        return block | {"type": "image"}
    return block | {"type": "file", "filename": file.name}


def _read_state(state: dict[str, Any], given: Any, earlier: list[Any]) -> Any:
    """Return the answer in a graph's last state. A message from before this turn is never the answer."""
    if interrupts := state.get("__interrupt__"):
        if len(interrupts) == 1 and isinstance(interrupts[0].value, str):
            return interrupts[0].value
        raise AgentPaused
    fields = {key: value for key, value in state.items() if key != "messages"}
    messages = state.get("messages")
    if not messages or any(fields.get(key) for key in _ANSWER_KEYS):
        return _read_fields(fields, given)
    [last] = convert_to_messages(messages[-1:])
    if isinstance(last, (AIMessage, ToolMessage)) and messages[-1:] != earlier[-1:]:
        return _read_text(last)
    return _read_fields(fields, given)


def _read_fields(fields: dict[str, Any], given: Any) -> Any:
    """Return the field that is named as the answer, or else all that do not just repeat the input."""
    inputs = given if isinstance(given, dict) else {}
    written = {key: value for key, value in fields.items() if key not in inputs or inputs[key] != value}
    answer = next((written[key] for key in _ANSWER_KEYS if written.get(key) is not None), written or None)
    return _read_text(answer) if isinstance(answer, BaseMessage) else answer


def _read_text(message: Any) -> str:
    return str(message.text) or str(message.additional_kwargs.get("refusal") or "")
