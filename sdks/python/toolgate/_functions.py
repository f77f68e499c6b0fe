"""A function of the user's: its description, its arguments' schema, and how to call it."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from . import _docstrings
from ._context import Context
from ._results import ToolError
from ._schemas import schema_of
from ._threads import Threads

_MAX_PROBLEMS = 5


class Function:
    def __init__(self, function: Callable[..., Any], schema: Mapping[str, Any] | None = None):
        self._function = function
        named = function
        while isinstance(named, functools.partial):
            named = named.func
        self.name: str = getattr(named, "__name__", type(named).__name__)
        body = inspect.unwrap(named if inspect.isroutine(named) else type(named).__call__)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"{self.name} must return, not yield; context.progress reports")
        self._is_async = inspect.iscoroutinefunction(named) or (
            not inspect.isroutine(named) and inspect.iscoroutinefunction(body)
        )
        try:
            hints = typing.get_type_hints(body, include_extras=True)
        except NameError as error:
            problem = f"the hints of {self.name} must be known to its module when it runs: {error}"
            raise TypeError(problem) from None
        self.returns = hints.get("return", Any)
        self._parameters = list(inspect.signature(function).parameters.values())
        if self._parameters and self._parameters[0].name == "self" and "self" not in hints:
            raise TypeError(f"{self.name} is a method; offer it as provider.tool(it.{self.name})")
        self._contexts = {name for name, it in hints.items() if it in (Context, Context | None)}
        self._adapter: TypeAdapter[Any] | None
        docstring = inspect.getdoc(named) or ""
        if schema is not None:
            self._adapter, self.schema, self.description = None, dict(schema), docstring
            return
        self.description, described = _docstrings.split(docstring)
        try:
            self._adapter = self._arguments_of(hints, described)
            self.schema = schema_of(self._adapter, "validation")
        except PydanticUserError as error:
            raise TypeError(f"a parameter of {self.name} has no JSON Schema: {error}") from None

    def _arguments_of(self, hints: dict[str, Any], described: dict[str, str]) -> TypeAdapter[Any]:
        fields: dict[str, Any] = {}
        for it in self._parameters:
            if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
                raise TypeError(f"{self.name} takes {it}, and so has no schema")
            if it.name not in self._contexts:
                hint = _as_field(hints.get(it.name, Any), it.name, described.get(it.name))
                # Under an alias, since a model's own fields cannot be named `json` or `_id`.
                default = ... if it.default is it.empty else it.default
                fields[f"argument_{it.name}"] = hint, default
        return TypeAdapter(
            create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        )

    async def call(self, arguments_json: str, context: Context, threads: Threads) -> Any:
        positional, named = self._bind(arguments_json or "{}", context)
        call = functools.partial(self._function, *positional, **named)
        result = call() if self._is_async else await threads.run(call)
        # A plain decorator around an async function gives its coroutine.
        return await result if inspect.isawaitable(result) else result

    def _bind(self, arguments_json: str, context: Context) -> tuple[list[Any], dict[str, Any]]:
        if not self._adapter:
            contexts = [it.name for it in self._parameters if it.name in self._contexts]
            return [], json.loads(arguments_json) | dict.fromkeys(contexts, context)
        try:
            arguments = self._adapter.validate_json(arguments_json)
        except ValidationError as error:
            problem = f"The arguments do not fit: {describe(error)}."
            raise ToolError("INVALID_ARGS", problem) from None
        positional, named = [], {}
        for it in self._parameters:
            is_context = it.name in self._contexts
            value = context if is_context else getattr(arguments, f"argument_{it.name}")
            if it.kind == it.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[it.name] = value
        return positional, named


def _as_field(hint: Any, name: str, description: str | None) -> Any:
    """Ours comes first, so that an alias or a description of the user's own takes its place."""
    kind, *marks = typing.get_args(hint) if typing.get_origin(hint) is Annotated else [hint]
    description = next((it for it in marks if isinstance(it, str)), description)
    parts = (kind, Field(alias=name, description=description), *marks)
    return Annotated[parts]


def describe(error: ValidationError) -> str:
    """Without the values, which may be long or secret."""
    problems = [(".".join(map(str, it["loc"])), it["msg"]) for it in error.errors()[:_MAX_PROBLEMS]]
    return "; ".join(f"{place}: {what}" if place else what for place, what in problems)[:500]
