"""What a provider has beside its tools: prompts, resources and instructions."""

import base64
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

from ._context import Context
from ._functions import Function
from ._proto import message
from ._results import ToolError, dumps
from ._templates import Template
from ._threads import Threads
from ._tools import checked_name

Completer = Callable[[str, str], Iterable[str]]
"""Suggests values, given an argument's name and what has been typed of it."""

_MAX_COMPLETIONS = 100


class Method(IntEnum):
    GET_PROMPT = 1
    READ_RESOURCE = 2
    COMPLETE_PROMPT = 3
    COMPLETE_TEMPLATE = 4
    SUBSCRIBE = 5


@dataclass(frozen=True)
class Message:
    """One message of a prompt. A dict is a content block of MCP."""

    content: str | dict[str, Any]
    role: Literal["user", "assistant"] = "user"


class Prompt:
    def __init__(self, function: Function, fields: dict[str, Any], complete: Completer | None):
        self.function, self.complete = function, complete
        required = function.schema.get("required", [])
        arguments = [
            {"name": name, "description": it.get("description", ""), "required": name in required}
            for name, it in function.schema["properties"].items()
        ]
        own = {"name": function.name, "description": function.description, "arguments": arguments}
        self.definition = own | fields
        self.name = checked_name(str(self.definition["name"]))

    async def get(self, arguments_json: str, context: Context, threads: Threads) -> Any:
        value = await self.function.call(arguments_json, context, threads)
        parts = [value] if isinstance(value, str | Message) else value
        messages = [it if isinstance(it, Message) else Message(it) for it in parts]
        return {"messages": [{"role": it.role, "content": _block(it.content)} for it in messages]}


def _block(content: str | dict[str, Any]) -> dict[str, Any]:
    return {"type": "text", "text": content} if isinstance(content, str) else content


class Resource:
    def __init__(
        self, uri: str, function: Function, fields: dict[str, Any], complete: Completer | None
    ):
        self.function, self.complete = function, complete
        self.template = Template(uri) if "{" in uri else None
        variables = set(self.template.variables if self.template else [])
        schema = function.schema
        if not set(schema.get("required", [])) <= variables <= schema["properties"].keys():
            raise TypeError(f"the parameters of {function.name} are not the variables of {uri}")
        own = {"name": function.name, "description": function.description}
        self.definition = {"uriTemplate" if self.template else "uri": uri} | own | fields

    async def read(self, uri: str, context: Context, threads: Threads) -> Any:
        variables = self.template and self.template.match(uri) or {}
        value = await self.function.call(json.dumps(variables), context, threads)
        if isinstance(value, bytes):
            body = {"blob": base64.b64encode(value).decode()}
        elif isinstance(value, str):
            body = {"text": value}
        else:
            body = {"text": dumps(value), "mimeType": "application/json"}
        # A host of MCP Apps looks for a page's `_meta` here.
        shared = {key: it for key, it in self.definition.items() if key in ("mimeType", "_meta")}
        return {"contents": [{"uri": uri} | body | shared]}


@dataclass(frozen=True)
class Extras:
    instructions: str = ""
    prompts: dict[str, Prompt] = field(default_factory=dict)
    resources: dict[str, Resource] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.instructions or self.prompts or self.resources)

    def to_wire(self, provider: str) -> Any:
        resources = self.resources.values()
        return message("Extras")(
            server=re.sub(r"[^A-Za-z0-9-]", "_", provider)[:64],
            instructions=self.instructions,
            prompts_json=dumps([it.definition for it in self.prompts.values()]),
            resources_json=dumps([it.definition for it in resources if not it.template]),
            templates_json=dumps([it.definition for it in resources if it.template]),
        )

    def without(self, parts: list[str]) -> "Extras":
        """The parts are as a BundleStatus names them."""
        if "extras:all" in parts:
            return Extras()
        prompts = {name: it for name, it in self.prompts.items() if f"prompt:{name}" not in parts}
        resources = {} if "extras:resources" in parts else self.resources
        return Extras(self.instructions, prompts, resources)

    async def serve(self, invoke: Any, context: Context, threads: Threads) -> Any:
        key, arguments = invoke.tool, invoke.arguments_json
        match invoke.method:
            case Method.GET_PROMPT:
                value = await self._prompt(key).get(arguments, context, threads)
            case Method.READ_RESOURCE:
                value = await self._resource(key).read(key, context, threads)
            case Method.COMPLETE_PROMPT:
                value = await _complete(self._prompt(key).complete, arguments, threads)
            case Method.COMPLETE_TEMPLATE:
                value = await _complete(self._resource(key).complete, arguments, threads)
            case _:  # Every update is sent, whoever has subscribed.
                value = {}
        return message("ToolResult")(structured_json=dumps(value))

    def _prompt(self, name: str) -> Prompt:
        if name not in self.prompts:
            raise ToolError("UNKNOWN_PROMPT", f"There is no prompt {name!r}.")
        return self.prompts[name]

    def _resource(self, uri: str) -> Resource:
        if uri in self.resources:
            return self.resources[uri]
        for it in self.resources.values():
            if it.template and it.template.match(uri) is not None:
                return it
        raise ToolError("UNKNOWN_RESOURCE", f"There is no resource {uri[:200]!r}.")


async def _complete(complete: Completer | None, request_json: str, threads: Threads) -> Any:
    typed = json.loads(request_json)["argument"]
    values = await threads.run(
        lambda: list(complete(typed["name"], typed["value"]) if complete else [])
    )
    first, total = values[:_MAX_COMPLETIONS], len(values)
    return {"completion": {"values": first, "total": total, "hasMore": total > len(first)}}
