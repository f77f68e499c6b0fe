"""Prints what the official Python client gets of server-everything: MODE PREFIX (URL | COMMAND ARGS)."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, MCPError, StdioServerParameters, types

STEPS = json.loads(Path(__file__).with_suffix(".json").read_text())
asked = []


async def elicit(_, params):
    asked.append(params.message)
    content = {"name": "Ada"} if params.mode == "form" else None
    return types.ElicitResult(action="accept", content=content)


async def sample(_, params):
    asked.append(plain(params.messages[0]))
    content = types.TextContent(type="text", text="Hi.")
    return types.CreateMessageResult(role="assistant", model="m", content=content)


async def roots(_):
    return types.ListRootsResult(roots=[types.Root(uri="file:///home")])


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode, prefix, target, *args):
    server = StdioServerParameters(command=target, args=list(args)) if args else target
    callbacks = {"sampling_callback": sample, "list_roots_callback": roots}
    async with Client(server, mode=mode, elicitation_callback=elicit, **callbacks) as client:
        seen = {"instructions": client.instructions, "asked": asked}
        seen["tools"] = plain(await client.list_tools())["tools"]
        seen["prompts"] = plain(await client.list_prompts())["prompts"]
        seen["resources"] = plain(await client.list_resources())["resources"]
        seen["templates"] = plain(await client.list_resource_templates())["resourceTemplates"]
        links = [it["uri"] for it in seen["resources"]]
        for name, arguments in STEPS["tools"].items():
            result = seen[name] = plain(await client.call_tool(prefix + name, arguments))
            links += [it["uri"] for it in result["content"] if it["type"] == "resource_link"]
        for name, arguments in STEPS["prompts"].items():
            seen[name] = plain(await client.get_prompt(prefix + name, arguments))
        seen["read"] = [plain(await client.read_resource(it)) for it in links]

        prompt = types.PromptReference(type="ref/prompt", name=prefix + "completable-prompt")
        typed = {"name": "name", "value": ""}
        seen["names"] = plain(await client.complete(prompt, typed, {"department": "Sales"}))
        uri = seen["templates"][0]["uriTemplate"]
        template = types.ResourceTemplateReference(type="ref/resource", uri=uri)
        seen["ids"] = plain(await client.complete(template, {"name": "resourceId", "value": "7"}))
        try:
            await client.get_prompt(prefix + "args-prompt")
        except MCPError as error:
            seen["refusal"] = error.code
        print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
