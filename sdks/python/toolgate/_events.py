"""What passes between a tool and its caller during a call."""

from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from pydantic import TypeAdapter

from ._schemas import schema_of

LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LOG_LEVELS: tuple[Any, ...] = (None, *get_args(LogLevel))
"""By their numbers in the protocol."""


@dataclass(frozen=True)
class Progress:
    """How far a call has come."""

    done: float
    total: float | None
    message: str


@dataclass(frozen=True)
class Log:
    """A log message about a call."""

    level: LogLevel
    logger: str
    data: Any


@dataclass(frozen=True)
class Capabilities:
    """The questions that a caller can answer, and whether it shows MCP Apps."""

    form: bool = False
    url: bool = False
    sampling: bool = False
    sampling_tools: bool = False
    sampling_context: bool = False
    roots: bool = False
    apps: bool = False


@dataclass(frozen=True)
class Question:
    """A request of MCP that a tool makes of its caller. Its answer is that method's result."""

    method: str
    params: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def form(message: str, fields: type) -> "Question":
        """A form for the user, with the flat fields of a pydantic model or a dataclass.

        The answer has an `action` (accept, decline or cancel), and with accept a `content`.
        """
        schema = schema_of(TypeAdapter(fields), "validation")
        named = schema.get("$defs", {})
        properties = {key: _form_field(it, named) for key, it in schema["properties"].items()}
        form = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        return Question("elicitation/create", {"message": message, "requestedSchema": form})

    @staticmethod
    def url(message: str, url: str) -> "Question":
        """A link for the user to open. The answer has an `action`."""
        return Question("elicitation/create", {"mode": "url", "message": message, "url": url})

    @staticmethod
    def sample(prompt: str, max_tokens: int) -> "Question":
        """A prompt for the caller's model. The answer has its reply in `content`."""
        messages = [{"role": "user", "content": {"type": "text", "text": prompt}}]
        return Question("sampling/createMessage", {"messages": messages, "maxTokens": max_tokens})

    @staticmethod
    def roots() -> "Question":
        """The folders that the caller works in. The answer has them in `roots`."""
        return Question("roots/list")


def _form_field(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """A form has neither null nor references."""
    own = {key: it for key, it in schema.items() if it is not None}
    if "$ref" in own:
        return {**_form_field(named[own.pop("$ref").rpartition("/")[2]], named), **own}
    if "anyOf" in own:
        first = next(it for it in own.pop("anyOf") if it.get("type") != "null")
        return {**_form_field(first, named), **own}
    if "items" in own:
        own["items"] = _form_field(own["items"], named)
    return own
