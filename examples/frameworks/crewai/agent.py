from crewai import Agent, Crew, Task
from crewai.tools import tool

INSTRUCTIONS = "You handle refunds. Look the order up first, and refund only what was delivered."
ORDERS = {"1042": {"status": "delivered", "total": 25}, "2077": {"status": "in transit", "total": 60}}


@tool
def lookup_order(order: str) -> dict:
    """Look an order up."""
    return ORDERS[order]


@tool
def issue_refund(order: str, amount: int) -> dict:
    """Refund an order."""
    return {"order": order, "refunded": amount}


clerk = Agent(
    role="Clerk",
    goal="Settle refunds",
    backstory=INSTRUCTIONS,
    llm="gpt-4o-mini",
    tools=[lookup_order, issue_refund],
)
task = Task(description="A customer writes: {message}", expected_output="A short reply", agent=clerk)
crew = Crew(agents=[clerk], tasks=[task])
