"""An MCP server on stdio, or with a port on HTTP."""

import sys

from mcp.server import MCPServer
from plain import ran

ran("started")
server = MCPServer("shop")


@server.tool()
def add(a: int, b: int) -> int:
    ran("add")
    return a + b


@server.tool()
def fail() -> int:
    raise ValueError("out of stock")


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
