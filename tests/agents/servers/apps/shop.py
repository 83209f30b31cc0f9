"""What every test server does, whichever protocol it speaks. The file `broken` damages its refunds."""

import os
from pathlib import Path

import uvicorn
from starlette.applications import Starlette


def act(text, earlier):
    """Yield ("text", piece), ("call", id, name, args) and ("result", id, value). It recalls `earlier`."""
    if text.startswith("refund"):
        yield "text", "Let me look."
        yield "call", "c1", "lookup", {"order": 7}
        yield "result", "c1", {"total": 25}
        yield "call", "c2", "notify", {"to": "Ann"}
        yield "result", "c2", {"error": "mail is down"}
        yield "text", "Refunded "
        yield "text", "$0" if Path("broken").exists() else "$25 ✓"
    elif text == "total?":
        yield "text", "25" if "25" in earlier and "refund" in earlier else "I do not know"
    elif text == "raise":
        yield "text", "Hello"
        raise RuntimeError("the index is gone")
    else:
        yield "text", "Hel"
        yield "text", "lo"


def serve(routes):
    uvicorn.run(
        Starlette(routes=routes), host="127.0.0.1", port=int(os.environ["PORT"]), log_level="critical"
    )
