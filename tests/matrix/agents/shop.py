"""The tools of every Python agent here. Each writes to ran.jsonl when it really runs."""

import json
from pathlib import Path

APOLOGY = "Sorry, please try again later."


def lookup_order(order: str) -> dict:
    """Look an order up."""
    _log("lookup_order", order=order)
    return {"status": "delivered", "total": 25}


def issue_refund(order: str, amount: int) -> dict:
    """Refund an order."""
    _log("issue_refund", order=order, amount=amount)
    if order.startswith("raises"):
        raise RuntimeError("card declined")
    return {"refunded": amount}


def delete_account(order: str) -> dict:
    """Delete the account that placed an order."""
    _log("delete_account", order=order)
    return {"deleted": True}


def _log(name, **args):
    with Path("ran.jsonl").open("a") as log:
        log.write(json.dumps([name, args]) + "\n")


def _describe(function):
    types = {str: "string", int: "integer"}
    fields = {name: {"type": types[it]} for name, it in function.__annotations__.items() if name != "return"}
    parameters = {"type": "object", "properties": fields, "required": list(fields)}
    return {"name": function.__name__, "description": function.__doc__, "parameters": parameters}


FUNCTIONS = [lookup_order, issue_refund, delete_account]
DECLARATIONS = [_describe(function) for function in FUNCTIONS]


def run_tool(name, args):
    """Return the tool's result or error as JSON text, and whether it is an error."""
    try:
        return json.dumps({it.__name__: it for it in FUNCTIONS}[name](**args)), False
    except RuntimeError as error:
        return json.dumps({"error": str(error)}), True
