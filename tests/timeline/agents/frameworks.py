"""One support agent on two frameworks. Its refund tool raises for the input that says so."""

import os

os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
state = {"raises": False}


def lookup_order(order: str) -> str:
    """Look an order up."""
    return "delivered"


def issue_refund(order: str) -> str:
    """Refund an order."""
    if state["raises"]:
        raise RuntimeError("card declined")
    return "refunded"


def delete_account(order: str) -> str:
    """Delete the customer's account."""
    return "deleted"


TOOLS = [lookup_order, issue_refund, delete_account]


def with_langchain(text):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="gpt-4o-mini"), TOOLS)
    return agent.invoke({"messages": [{"role": "user", "content": text}]})["messages"][-1]


async def with_agents_sdk(text):
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    state["raises"] = "raises" in text
    model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
    agent = Agent(name="Support", model=model, tools=[function_tool(tool) for tool in TOOLS])
    if "stops" in text:
        agent.tool_use_behavior = "stop_on_first_tool"
    return (await Runner.run(agent, text)).final_output
