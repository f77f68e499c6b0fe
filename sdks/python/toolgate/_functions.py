"""A function of the user's: its description, its arguments' schema, and how to call it."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import docstring_parser
from pydantic import (
    ConfigDict,
    Field,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    create_model,
)

from ._context import Context
from ._results import ToolError
from ._schemas import schema_of
from ._threads import Threads

_MAX_PROBLEMS = 5


class Function:
    def __init__(self, function: Callable[..., Any]) -> None:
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
        hints = typing.get_type_hints(body, include_extras=True)
        self.returns = hints.get("return", Any)
        self._parameters = list(inspect.signature(function).parameters.values())
        self._contexts = {name for name, it in hints.items() if it in (Context, Context | None)}
        try:
            self._adapter = self._arguments_of(hints)
            self.schema = schema_of(self._adapter, "validation")
        except PydanticUserError as error:
            raise TypeError(f"a parameter of {self.name} has no JSON Schema: {error}") from None

        docstring = docstring_parser.parse(inspect.getdoc(named) or "")
        self.description = (docstring.description or "").strip()
        for it in docstring.params:
            if it.description and it.arg_name in self.schema["properties"]:
                self.schema["properties"][it.arg_name].setdefault("description", it.description)

    def _arguments_of(self, hints: dict[str, Any]) -> TypeAdapter[Any]:
        fields: dict[str, Any] = {}
        for it in self._parameters:
            if it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD):
                raise TypeError(f"{self.name} takes {it}, and so has no schema")
            if it.name not in self._contexts:
                # Under an alias, since a model's own fields cannot be named `json` or `_id`.
                hint = Annotated[hints.get(it.name, Any), Field(alias=it.name)]  # type: ignore[valid-type]
                fields[f"argument_{it.name}"] = (
                    hint,
                    ... if it.default is it.empty else it.default,
                )
        return TypeAdapter(
            create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        )

    async def call(self, arguments_json: str, context: Context, threads: Threads) -> Any:
        try:
            arguments = self._adapter.validate_json(arguments_json or "{}")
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
        call = functools.partial(self._function, *positional, **named)
        result = call() if self._is_async else await threads.run(call)
        # A plain decorator around an async function gives its coroutine.
        return await result if inspect.isawaitable(result) else result


def describe(error: ValidationError) -> str:
    """Without the values, which may be long or secret."""
    problems = [(".".join(map(str, it["loc"])), it["msg"]) for it in error.errors()[:_MAX_PROBLEMS]]
    return "; ".join(f"{place}: {what}" if place else what for place, what in problems)[:500]
