import openai
from agents import Agent, Runner, function_tool, set_default_openai_client, set_tracing_disabled
from shop import APOLOGY, FUNCTIONS

set_tracing_disabled(True)
set_default_openai_client(openai.AsyncOpenAI(max_retries=0), use_for_tracing=False)
agent = Agent(name="Refunds", model="gpt-4o-mini", tools=[function_tool(it) for it in FUNCTIONS])


async def answer(request):
    try:
        if not request["stream"]:
            return (await Runner.run(agent, request["text"])).final_output
        result = Runner.run_streamed(agent, request["text"])
        async for _ in result.stream_events():
            pass
        return result.final_output
    except openai.APIError:
        return APOLOGY
