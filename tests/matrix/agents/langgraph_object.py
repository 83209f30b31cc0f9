from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from shop import FUNCTIONS

model = ChatOpenAI(model="gpt-4o-mini", max_retries=0)
agent = create_agent(model, FUNCTIONS, middleware=[ToolRetryMiddleware(max_retries=0)])
