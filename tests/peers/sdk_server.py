"""A server on the Python SDK. With an argument HOST:PORT it speaks HTTP, and else stdio."""

import asyncio
import os
import sys
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("on-the-sdk")
cancelled = asyncio.Event()


@server.tool()
def add(a: int, b: Annotated[int, Field(json_schema_extra={"x-mcp-header": "B"})]) -> int:
    """Adds."""
    return a + b


@server.tool()
def whoami(ctx: Context) -> str:
    meta = ctx.request_context.meta or {}
    return f"{os.getpid()} {(ctx.headers or {}).get('x-key')} {meta.get('traceparent')}"


@server.tool()
async def wait(ctx: Context) -> str:
    await ctx.report_progress(1, 2, "waiting")
    try:
        return await asyncio.Future()
    finally:
        cancelled.set()


@server.tool()
async def until_cancelled() -> str:
    await cancelled.wait()
    return "it was"


@server.tool()
async def grow(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    return "grew"


if len(sys.argv) > 1:
    host, port = sys.argv[1].split(":")
    server.run("streamable-http", host=host, port=int(port))
else:
    server.run()
