"""Agents whose frameworks are told to put words of the team's own in the place of a tool's exception."""

import pydantic_ai
from agents import Agent, Runner, function_tool
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

EXCUSE = "Please try again later."
attempts = []


def issue_refund(order: str) -> str:
    """Refund an order."""
    attempts.append(order)
    if order == "raises" or (order == "raises-once" and len(attempts) == 1):
        raise ToolException("card declined")
    if order == "needs-approval":
        interrupt("Refund it?")
    return "refunded"


@wrap_tool_call
def make_excuse(request, handler):
    try:
        return handler(request)
    except ToolException:
        return ToolMessage(content=EXCUSE, tool_call_id=request.tool_call["id"])


async def answer(request):
    attempts.clear()
    handler, order = request["handler"], request["order"]
    if handler == "failure-function":
        tools = [function_tool(issue_refund, failure_error_function=lambda context, error: EXCUSE)]
        agent = Agent(name="Refunds", model="gpt-4o-mini", tools=tools)
        return (await Runner.run(agent, order)).final_output
    if handler == "caught":
        try:
            return (
                await pydantic_ai.Agent("openai-chat:gpt-4o-mini", tools=[issue_refund]).run(order)
            ).output
        except ToolException:
            return EXCUSE

    refund = tool(issue_refund)
    refund.handle_tool_error = handler.startswith("handle-tool-error")
    middleware = {
        "middleware": [make_excuse],
        "retry": [ToolRetryMiddleware(max_retries=1, initial_delay=0, on_failure=lambda error: EXCUSE)],
    }.get(handler, [])
    model = ChatOpenAI(model="gpt-4o-mini")
    agent = create_agent(model, [refund], middleware=middleware, checkpointer=InMemorySaver())
    state, config = {"messages": [{"role": "user", "content": order}]}, {"configurable": {"thread_id": "1"}}
    if handler.endswith("async"):
        result = await agent.ainvoke(state, config)
    else:
        result = agent.invoke(state, config)
    if "__interrupt__" in result:
        result = agent.invoke(Command(resume=True), config)
    return result["messages"][-1].text
