from strands import Agent, tool
from strands.models.openai import OpenAIModel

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


agent = Agent(
    OpenAIModel(model_id="gpt-4o-mini"), system_prompt=INSTRUCTIONS, tools=[lookup_order, issue_refund]
)
