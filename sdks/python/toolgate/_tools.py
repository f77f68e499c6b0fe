"""A tool: its offer, and what becomes of its function's value."""

import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from ._context import Context
from ._functions import Function, describe
from ._proto import message
from ._results import Media, ToolError, ToolResult, dumps, misleads, result_to_wire
from ._schemas import schema_of
from ._threads import Threads

_HINTS = ("read_only", "idempotent", "destructive", "open_world")
_UNSTRUCTURED = (Any, object, str, bytes, type(None), Media, ToolResult)


class ToolOptions(TypedDict, total=False):
    """What `Provider.tool` takes."""

    name: str
    description: str
    title: str
    input_schema: Mapping[str, Any]
    """A JSON Schema, in place of the hints. The function gets the arguments by keyword."""
    read_only: bool
    """It changes nothing, so a call whose provider is lost may be sent to a replica."""
    idempotent: bool
    """Running it twice equals running it once, so a lost call may be sent to a replica."""
    destructive: bool
    open_world: bool
    timeout: float
    """In seconds, in place of the gateway's limit."""
    secrets: Sequence[str]
    """Each call comes with these secrets of its caller's."""
    bundle: str
    """A bundle's tools are accepted, listed and withdrawn together."""
    routing: Literal["by_chat", "single"]
    priority: int
    only_for: tuple[str, Sequence[str]]
    """An argument, and the suffixes of it that this provider serves."""
    instance_argument: str
    requires_model_input: Sequence[str]
    metadata: Mapping[str, Any]
    """MCP's `icons`, `_meta` and further `annotations`."""


def checked_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"{name!r} is not 1 to 64 letters, digits, _ and -; give a name=")
    return name


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _has_media(hint: Any) -> bool:
    return hint is Media or any(_has_media(it) for it in typing.get_args(hint))


def _has_schema(hint: Any) -> bool:
    if typing.get_origin(hint) is typing.Annotated:
        return _has_schema(typing.get_args(hint)[0])
    if typing.get_origin(hint) in (list, tuple) and _has_media(hint):
        return False
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    parts = typing.get_args(hint) if is_union else [hint]
    return not any(it in (Media, ToolResult) for it in parts) and any(
        it not in _UNSTRUCTURED for it in parts
    )


class Tool:
    def __init__(self, function: Callable[..., Any], options: ToolOptions) -> None:
        if unknown := options.keys() - ToolOptions.__annotations__.keys():
            raise TypeError(f"a tool has no option {min(unknown)!r}")
        self._function = it = Function(function, options.get("input_schema"))
        self.name = checked_name(options.get("name", it.name))
        self.bundle = options.get("bundle")
        try:
            self._output = TypeAdapter(it.returns) if _has_schema(it.returns) else None
            output_schema = self._output and dumps(schema_of(self._output, "serialization"))
        except PydanticUserError as error:
            raise TypeError(f"what {it.name} returns has no JSON Schema: {error}") from None
        definition = {
            "name": self.name,
            "title": options.get("title"),
            "description": options.get("description", it.description),
            "input_schema_json": dumps(it.schema),
            "output_schema_json": output_schema,
            "hints": {name: options.get(name) for name in _HINTS},
            "required_model_inputs": _listed(options.get("requires_model_input", [])),
            "metadata_json": dumps(dict(options["metadata"])) if "metadata" in options else None,
        }
        self.offer = message("Offer")(
            tool=definition,
            routing=f"ROUTING_{options.get('routing', 'unspecified').upper()}",
            priority=options.get("priority"),
            instance_argument=options.get("instance_argument"),
        )
        if "timeout" in options:
            self.offer.timeout.FromMilliseconds(round(options["timeout"] * 1000))
        if secrets := options.get("secrets"):
            self.offer.secrets.names.extend(_listed(secrets))
        if only_for := options.get("only_for"):
            self.offer.only_for.argument = only_for[0]
            self.offer.only_for.suffixes.extend(_listed(only_for[1]))

    async def run(self, arguments_json: str, context: Context, threads: Threads) -> Any:
        value = await self._function.call(arguments_json, context, threads)
        if isinstance(value, ToolError):
            raise value
        if isinstance(value, ToolResult) and misleads(value.error):
            value.raise_for_error()
        try:
            return self._to_wire(value)
        except (ValueError, TypeError) as error:
            why = describe(error) if isinstance(error, ValidationError) else str(error)[:500]
            problem = f"The call ran, but its result is not what the tool declares: {why}."
            raise ToolError("INVALID_RESULT", problem) from None

    def _to_wire(self, value: Any) -> Any:
        if isinstance(value, ToolResult):
            return result_to_wire(value)
        if self._output:
            text = self._output.dump_json(
                self._output.validate_python(value), by_alias=True
            ).decode()
        elif value is None:
            return message("ToolResult")()
        elif isinstance(value, bytes):
            return result_to_wire(ToolResult([Media(value, "application/octet-stream")]))
        elif isinstance(value, list | tuple) and any(isinstance(it, Media) for it in value):
            return result_to_wire(ToolResult(value))
        elif isinstance(value, str | Media):
            return result_to_wire(ToolResult([value]))
        else:
            text = dumps(value)
        result = result_to_wire(ToolResult([value if isinstance(value, str) else text]))
        result.structured_json = text
        return result
