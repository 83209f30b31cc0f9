"""The official MCP client. The input is a transport and a generation of the protocol."""

import asyncio
import os
import sys

from agentgate_tools import wrap_mcp
from mcp import Client, StdioServerParameters


async def answer(text):
    transport, mode = text.split("-")
    if transport == "http":
        server = wrap_mcp("remote", os.environ["SHOP_URL"])
    else:
        program, *args = wrap_mcp("local", [sys.executable, "shop_server.py"])
        server = StdioServerParameters(command=program, args=args)
    async with Client(server, mode=mode) as client:
        await client.list_tools()
        sums = await asyncio.gather(*(client.call_tool("add", {"a": a, "b": 2}) for a in (1, 5)))
        failed = await client.call_tool("fail", {})
    return f"{[it.structured_content['result'] for it in sums]} {failed.is_error}"
