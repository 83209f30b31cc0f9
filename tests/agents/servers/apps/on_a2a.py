"""An A2A server on a2a-sdk, which marks tool calls as ADK does. At /old it knows only version 0.3."""

from collections import defaultdict

from a2a import helpers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TaskState
from shop import act, serve
from starlette.routing import Route

CONTEXTS = defaultdict(str)


class Shop(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "direct":
            await event_queue.enqueue_event(helpers.new_text_message("Hello", context_id=context.context_id))
            return
        task = context.current_task or helpers.new_task_from_user_message(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        if text == "book":
            await updater.add_artifact([Part(text="A draft")])
            await updater.requires_input(updater.new_agent_message([Part(text="Which day?")]))
        elif context.current_task:
            await updater.complete(updater.new_agent_message([Part(text=f"Booked for {text}")]))
        else:
            await self.work(text, updater)

    async def work(self, text, updater):
        has_artifact = False
        await updater.start_work()
        for kind, *step in act(text, CONTEXTS[updater.context_id]):
            CONTEXTS[updater.context_id] += f"{text} {step}"
            if kind == "text" and step[0] != "Let me look.":
                await updater.add_artifact([Part(text=step[0])], artifact_id="answer", append=has_artifact)
                has_artifact = True
            else:
                message = updater.new_agent_message([build_part(kind, step)])
                await updater.update_status(TaskState.TASK_STATE_WORKING, message)
        if text != "cut":
            usage = {"usage": {"input_tokens": 30, "output_tokens": 4}}
            await updater.complete(updater.new_agent_message([Part(text="Done.")], metadata=usage))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


def build_part(kind, step):
    if kind == "text":
        return Part(text=step[0])
    if kind == "call":
        part = helpers.new_data_part({"id": step[0], "name": step[1], "args": step[2]})
        part.metadata["adk_type"] = "function_call"
    else:
        part = helpers.new_data_part({"id": step[0], "name": "tool", "response": step[1]})
        part.metadata["adk_type"] = "function_response"
    return part


card = AgentCard(name="shop", capabilities=AgentCapabilities(streaming=True))
handler = DefaultRequestHandler(Shop(), InMemoryTaskStore(), card)
old = JsonRpcDispatcher(handler, enable_v0_3_compat=True)
old.METHOD_TO_MODEL = {}
serve([*create_jsonrpc_routes(handler, "/"), Route("/old", old.handle_requests, methods=["POST"])])
