from crewai import Agent, Crew, Task
from crewai.tools import tool
from shop import FUNCTIONS

clerk = Agent(
    role="Clerk",
    goal="Settle refunds",
    backstory="You work in a shop.",
    llm="gpt-4o-mini",
    tools=[tool(it) for it in FUNCTIONS],
    max_retry_limit=0,
)
agent = Crew(agents=[clerk], tasks=[Task(description="{text}", expected_output="A short reply", agent=clerk)])
