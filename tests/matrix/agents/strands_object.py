from shop import FUNCTIONS
from strands import Agent, tool
from strands.models.openai import OpenAIModel

model = OpenAIModel(model_id="gpt-4o-mini", client_args={"max_retries": 0})
agent = Agent(model, tools=[tool(it) for it in FUNCTIONS], retry_strategy=None)
