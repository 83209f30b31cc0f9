"""A Pydantic AI agent behind that framework's own AG-UI and AI SDK endpoints."""

from pydantic_ai import Agent
from pydantic_ai.ui.ag_ui import AGUIAdapter
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from shop import serve
from starlette.routing import Route

agent = Agent("openai-chat:gpt-4o-mini")


@agent.tool_plain
def lookup(order: int) -> dict:
    return {"total": 25}


async def chat(request):
    adapter = {"ag-ui": AGUIAdapter, "ai-sdk": VercelAIAdapter}[request.path_params["api"]]
    return await adapter.dispatch_request(request, agent=agent)


serve([Route("/{api}", chat, methods=["POST"])])
