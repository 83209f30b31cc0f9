import openai
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from shop import APOLOGY, FUNCTIONS

# The middleware tells the model of a tool's exception, which would otherwise end the run.
agent = create_agent(
    ChatOpenAI(model="gpt-4o-mini", max_retries=0, stream_usage=True),
    FUNCTIONS,
    middleware=[ToolRetryMiddleware(max_retries=0)],
)


def answer(request):
    state = {"messages": [{"role": "user", "content": request["text"]}]}
    try:
        if not request["stream"]:
            return agent.invoke(state)["messages"][-1].text
        chunks = agent.stream(state, stream_mode="messages")
        return "".join(chunk.text for chunk, about in chunks if about["langgraph_node"] == "model")
    except openai.APIError:
        return APOLOGY
