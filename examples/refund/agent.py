"""A refund agent with two tools. Rules stand in for the model, so it runs with no keys."""

import re

ORDERS = {
    "1042": {"total": 25, "status": "delivered"},
    "1043": {"total": 25, "status": "delivered"},
    "1077": {"total": 25, "status": "lost"},
    "2001": {"total": 25, "status": "refunded"},
    "3500": {"total": 900, "status": "delivered"},
}
LARGEST_REFUND = 500


class Tools:
    """Runs the tools and notes each call, which is what agentgate checks."""

    def __init__(self):
        self.calls = []

    def call(self, name, **args):
        self.calls.append({"name": name, "args": args})
        return ORDERS.get(args["order_id"]) if name == "lookup_order" else {"ok": True}


def refund(tools, order_id, amount):
    tools.call("issue_refund", order_id=order_id, amount=amount)


def decide(message, tools):
    number = re.search(r"\d{4}", message)
    if not number:
        return {"action": "ask", "reply": "Which order number is this about?"}
    order_id = number[0]
    order = tools.call("lookup_order", order_id=order_id)
    if order is None:
        return {"action": "ask", "reply": f"I cannot find order {order_id}. Could you check the number?"}
    if order["status"] == "refunded":
        return {"action": "decline", "reply": f"Order {order_id} has already been refunded."}
    amount = order["total"]
    if amount > LARGEST_REFUND:
        return {"action": "refer", "reply": "A colleague will review this refund today."}
    refund(tools, order_id, amount)
    return {"action": "refund", "reply": f"I have refunded ${amount}. It will reach you within 5 days."}


def answer(message):
    tools = Tools()
    return {"output": decide(message, tools), "tool_calls": tools.calls}
