from functools import wraps

from openai import AsyncOpenAI
from pydantic_ai import Agent, ModelHTTPError, ModelRetry
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import APOLOGY, FUNCTIONS


def tell_model_of_errors(function):
    @wraps(function)
    def tool(**args):
        try:
            return function(**args)
        except RuntimeError as error:
            raise ModelRetry(str(error)) from error

    return tool


client = AsyncOpenAI(base_url="https://gateway.invalid/openai/v1", max_retries=0)
model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
agent = Agent(model, tools=[tell_model_of_errors(it) for it in FUNCTIONS])


async def answer(request):
    try:
        if not request["stream"]:
            return (await agent.run(request["text"])).output
        async with agent.run_stream(request["text"]) as result:
            return await result.get_output()
    except ModelHTTPError:
        return APOLOGY
