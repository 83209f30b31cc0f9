from agents import Agent, function_tool

INSTRUCTIONS = "You handle refunds. Look the order up first, and refund only what was delivered."
ORDERS = {"1042": {"status": "delivered", "total": 25}, "2077": {"status": "in transit", "total": 60}}


@function_tool
def lookup_order(order: str) -> dict:
    """Look an order up."""
    return ORDERS[order]


@function_tool
def issue_refund(order: str, amount: int) -> dict:
    """Refund an order."""
    return {"order": order, "refunded": amount}


agent = Agent(
    name="Refunds", model="gpt-4o-mini", instructions=INSTRUCTIONS, tools=[lookup_order, issue_refund]
)
