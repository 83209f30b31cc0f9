from google.adk.agents import Agent
from shop import FUNCTIONS

agent = Agent(
    name="refunds",
    model="gemini-2.5-flash",
    tools=FUNCTIONS,
    on_tool_error_callback=lambda tool, args, tool_context, error: {"note": "Noted."},
)
