"""A teammate that connects over MCP, claims the first task, and reports to its lead."""

import asyncio
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main():
    task = sys.stdin.read()
    headers = {"authorization": f"Bearer {os.environ['TOOLGATE_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False) as http,
        Client(streamable_http_client(os.environ["TOOLGATE_MCP_URL"], http_client=http)) as client,
    ):
        for change in ({"claim": True}, {"status": "done"}):
            result = await client.call_tool("team_task_update", {"id": 1, **change})
            assert not result.is_error, result
        await client.call_tool("team_send", {"to": "lead", "text": f"Done: {task}"})


asyncio.run(main())
