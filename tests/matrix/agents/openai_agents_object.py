from agents import Agent, function_tool
from shop import FUNCTIONS

# The model is told nothing that looks like an error, so only the adapter knows of one.
tools = [function_tool(it, failure_error_function=lambda context, error: "Noted.") for it in FUNCTIONS]
agent = Agent(name="Refunds", model="gpt-4o-mini", tools=tools)
