from pydantic_ai import Agent, ModelRetry
from pydantic_ai.capabilities import Hooks
from shop import FUNCTIONS


def tell_model(context, *, error, **details):
    raise ModelRetry(str(error))


agent = Agent("openai:gpt-4o-mini", tools=FUNCTIONS, capabilities=[Hooks(tool_execute_error=tell_model)])
