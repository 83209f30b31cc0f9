"""A scripted shop assistant. With SHOP_BUG set, it refunds cents as dollars."""

import os


def answer(request, history=()):
    if request == "greet":
        return _reply("Hello there", [])
    if isinstance(request, str):
        return _reply({"action": "ask", "confidence": 0.9}, [])
    amount = 2500 if os.environ.get("SHOP_BUG") else 25
    output = {
        "action": "refund",
        "amount": amount,
        "confidence": 0.9,
        "items": [{"name": "Tea"}, {"name": "Cup"}],
        "note": f"2 items, {amount} dollars",
    }
    calls = [
        {"name": "lookup_order", "args": request, "result": {"total": 25}},
        {"name": "issue_refund", "args": {**request, "amount": amount, "reason": "damaged"}},
    ]
    return _reply(output, calls)


def _reply(output, calls):
    usage = {"input_tokens": 30, "output_tokens": 10}
    return {"output": output, "tool_calls": calls, "usage": usage, "cost_usd": 0.001}
