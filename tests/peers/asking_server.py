"""A 2026 stdio server on the Python SDK, whose tool asks before it acts."""

from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("asking")
dropped = []


class Signature(BaseModel):
    name: str


def sign(table: str) -> Elicit[Signature]:
    return Elicit(f"Drop {table}?", Signature)


@server.tool()
def drop(table: str, signature: Annotated[Signature, Resolve(sign)]) -> str:
    dropped.append(table)
    return f"{signature.name} dropped {table}, number {len(dropped)}"


@server.tool()
async def greet(ctx: Context) -> str:
    """Asks in the way that only the versions before 2026 have."""
    return f"Hello, {(await ctx.elicit('Who is it?', Signature)).data.name}"


server.run()
