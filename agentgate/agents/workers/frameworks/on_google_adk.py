"""The adapter for Google's Agent Development Kit."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.events import Event
from google.adk.memory import InMemoryMemoryService
from google.adk.plugins import BasePlugin
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool, FunctionTool
from google.genai import types

from .adapter import Adapter, AgentPaused, Turn, TurnReport, find_instances, replace_attribute, set_result

# Every trial has services of its own, so the names need not differ.
_SESSION = {"user_id": "user", "session_id": "session"}


def adapt(agent: Any) -> Adapter:
    return GoogleADKAdapter(agent if isinstance(agent, App) else App(name="agents", root_agent=agent))


def read_result(event: Any) -> dict[str, Any]:
    if not event.is_final_response():
        raise TypeError("the function returned an event that is not a final response")
    return {"output": _find_answer([event])}


class ReportPlugin(BasePlugin):  # type: ignore[misc]
    """Hears of every event in a run, those of agents that are used as tools included."""

    def __init__(self) -> None:
        super().__init__(name="agentgate")
        self.report = TurnReport()

    async def on_event_callback(self, *, event: Any, **_: Any) -> None:
        if event.partial:
            return
        if usage := event.usage_metadata:
            output_tokens = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            self.report.add_tokens(usage.prompt_token_count, output_tokens)
        for call in event.get_function_calls():
            self.report.add_call(call.id, call.name, call.args or {})
        for answer in event.get_function_responses():
            # This is how ADK itself answers a call that it could not make.
            failed = list(answer.response or ()) == ["error"] and bool(answer.response["error"])
            result = answer.response["error"] if failed else answer.response
            set_result(self.report.find_call(answer.id), result, failed=failed)

    async def on_tool_error_callback(self, *, tool_context: Any, error: Exception, **_: Any) -> None:
        set_result(self.report.find_call(tool_context.function_call_id), error, failed=True)


class GoogleADKAdapter(Adapter):
    """Each trial has a session, artifacts and a memory of its own."""

    def __init__(self, app: Any) -> None:
        super().__init__(app)
        self._agents = find_instances(LlmAgent)

    async def run(self, turn: Turn) -> dict[str, Any]:
        app = self.agent
        events, services = turn.session or (
            [],
            {"artifact_service": InMemoryArtifactService(), "memory_service": InMemoryMemoryService()},
        )
        sessions = InMemorySessionService()
        session = await sessions.create_session(app_name=app.name, **_SESSION)
        for event in (*events, *(self._build_event(*it) for it in turn.list_earlier("user", "assistant"))):
            await sessions.append_event(session, event.model_copy(deep=True))
        plugin = ReportPlugin()
        watched = app.model_copy(update={"plugins": [plugin, *app.plugins]})
        runner = Runner(app=watched, session_service=sessions, **services)
        files = [
            types.Part.from_bytes(data=it.path.read_bytes(), mime_type=it.media_type)
            for it in turn.attachments
        ]
        message = types.Content(role="user", parts=[types.Part(text=turn.text), *files])
        new_events = [event async for event in runner.run_async(new_message=message, **_SESSION)]
        session = await sessions.get_session(app_name=app.name, **_SESSION)
        turn.next_session = (session.events, services)
        return plugin.report.build_envelope(_find_answer(new_events))

    def list_tools(self) -> Iterable[tuple[str, Any]]:
        for agent in self._agents:
            for index, tool in enumerate(agent.tools):
                name = tool.name if isinstance(tool, BaseTool) else getattr(tool, "__name__", "")
                yield name, (agent.tools, index)

    def mock_tool(self, tool: Any, answer: Callable[[dict[str, Any]], Any], undo: ExitStack) -> None:
        async def run_async(*, args: dict[str, Any], **_: Any) -> Any:
            return answer(args)

        tools, index = tool
        if not isinstance(tools[index], BaseTool):
            undo.callback(tools.__setitem__, index, tools[index])
            tools[index] = FunctionTool(tools[index])
        replace_attribute(tools[index], "run_async", run_async, undo)

    def _build_event(self, role: str, text: str) -> Any:
        author, speaker = ("user", "user") if role == "user" else (self.agent.root_agent.name, "model")
        return Event(author=author, content=types.Content(role=speaker, parts=[types.Part(text=text)]))


def _find_answer(events: list[Any]) -> Any:
    """Return the last final response. An error that comes after it leaves the agent without an answer."""
    for event in reversed(events):
        parts = getattr(event.content, "parts", None) or ()
        text = "".join(part.text for part in parts if part.text and not part.thought)
        if event.long_running_tool_ids and not text:
            raise AgentPaused
        if event.is_final_response() and text:
            return text
        if event.error_code:
            raise RuntimeError(f"the model gave no answer: {event.error_code} {event.error_message or ''}")
        if getattr(event, "output", None) is not None:
            return event.output
        if event.actions.skip_summarization and not event.actions.escalate and event.get_function_responses():
            return event.get_function_responses()[-1].response
    return None
