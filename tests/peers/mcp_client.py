"""The official Python client against a gateway: mcp_client.py MODE URL, or MODE COMMAND ARGS."""

import asyncio
import sys

from mcp import Client, StdioServerParameters


async def list_and_call(client):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert {"grep", "lsp", "odd", "web_fetch", "web_search"} <= set(tools), tools
    assert tools["grep"].annotations.read_only_hint

    found = await client.call_tool("grep", {"pattern": "needle"})
    assert found.content[0].text == "notes.txt:2:a needle", found
    assert found.structured_content["matches"][0]["line"] == 2, found

    for tool, code in [("nothing", "UNKNOWN_TOOL"), ("grep", "INVALID_ARGS")]:
        refused = await client.call_tool(tool)
        assert refused.is_error and refused.content[0].text.startswith(f"{code}: ")
        assert refused.meta["toolgate/error"]["code"] == code, refused

    odd = await client.call_tool("odd", {"region": " süd "})
    assert (odd.content[0].mime_type, odd.content[0].data) == ("image/png", "cG5n"), odd
    assert odd.structured_content == [1] or odd.content[1].text == "[1]", odd


async def follow_progress(client):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, total, message))
        if len(reports) == 2:
            print("saw progress")

    result = await client.call_tool("work", progress_callback=note)
    assert result.content[0].text == "worked", result
    assert reports == [(1, 10, "one"), (2, 10, "two")], reports


async def cancel(client):
    started = asyncio.Event()

    async def note(*_):
        started.set()

    call = asyncio.create_task(client.call_tool("work", progress_callback=note))
    await started.wait()
    call.cancel()
    await asyncio.wait([call])


async def main(mode, target, *args):
    server = StdioServerParameters(command=target, args=list(args)) if args else target
    changed = asyncio.Event()

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            changed.set()

    async with Client(server, mode=mode, message_handler=on_message) as client:
        print("speaking", client.protocol_version)
        await list_and_call(client)
        await follow_progress(client)
        await cancel(client)
        if mode == "legacy":
            print("listening")
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                print("listening")
                await anext(aiter(changes))
        assert "newcomer" in [tool.name for tool in (await client.list_tools()).tools]


asyncio.run(main(*sys.argv[1:]))
