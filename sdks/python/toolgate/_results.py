"""What a call gives."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from ._proto import encodable, message

_MAX_MESSAGE_CHARACTERS = 64 << 10
_DID_NOT_RUN = frozenset(
    """UNKNOWN_TOOL UNKNOWN_PROMPT INVALID_ARGS CHECK_FAILED TOOL_CHANGED WEB_UNAVAILABLE
    LSP_UNAVAILABLE PROVIDER_UNAVAILABLE MODEL_INPUT_UNSUPPORTED OVERLOADED RATE_LIMITED
    CLUSTER_UNAVAILABLE AUDIT_UNAVAILABLE POLICY_DENIED APPROVAL_DENIED APPROVAL_PENDING
    APPROVAL_UNAVAILABLE AUTH_REQUIRED AUTH_UNAVAILABLE GATEWAY_UNAVAILABLE""".split()
)


class ToolError(Exception):
    """A call's failure. A tool raises one with its own code, and a message for the model."""

    def __init__(
        self, code: str, message: str, retryable: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(code, message, retryable, retry_after)
        self.code = code
        self.message = message
        self.retryable = retryable
        """Whether making the same call again is safe, and may succeed."""
        self.retry_after = retry_after
        """With RATE_LIMITED: the seconds until a call would be let through."""
        self._mcp_error_json = ""
        self._is_of_other_call = False

    @property
    def may_have_run(self) -> bool:
        """False only for the codes that promise that the call did not run."""
        return self.code not in _DID_NOT_RUN

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Declined(ToolError):
    """Raised by a tool that has done nothing, so that the gateway can try a replica."""

    def __init__(self, message: str) -> None:
        super().__init__("PROVIDER_UNAVAILABLE", message, retryable=True)
        self.args = (message,)


class GatewayError(Exception):
    """A request got no answer, or was refused as a whole. If it was a call, it did not run."""

    def __init__(self, message: str, status: str = "UNAVAILABLE") -> None:
        super().__init__(message)
        self.status = status
        """The name of its gRPC status, such as UNAUTHENTICATED."""


@dataclass(frozen=True)
class Media:
    """An image, a sound or other binary data."""

    data: bytes
    mime_type: str


@dataclass(frozen=True)
class ToolResult:
    """The answer to one call, successful or not."""

    content: Sequence[str | Media | dict[str, Any]] = ()
    """A dict is a content block of MCP."""
    structured: Any = None
    error: ToolError | None = None
    meta: dict[str, Any] | None = None

    @property
    def text(self) -> str:
        """Its text blocks, a line apart."""
        return "\n".join(it for it in self.content if isinstance(it, str))

    def raise_for_error(self) -> "ToolResult":
        """Raises its error, or else returns itself."""
        if self.error:
            raise self.error
        return self


def dumps(value: object) -> str:
    return to_json(value, by_alias=True, inf_nan_mode="null").decode()


def error_to_wire(error: ToolError) -> dict[str, Any]:
    wait = error.retry_after
    return {
        "code": encodable(str(error.code)),
        "message": encodable(str(error.message)[:_MAX_MESSAGE_CHARACTERS]),
        "retryable": bool(error.retryable),
        "retry_after_ms": None if wait is None else max(0, round(wait * 1000)),
        "mcp_error_json": error._mcp_error_json,
    }


def error_from_wire(wire: Any) -> ToolError:
    wait = wire.retry_after_ms / 1000 if wire.HasField("retry_after_ms") else None
    error = ToolError(wire.code, wire.message, wire.retryable, wait)
    error._mcp_error_json = wire.mcp_error_json
    return error


def _block_to_wire(block: str | Media | dict[str, Any]) -> dict[str, Any]:
    if isinstance(block, str):
        return {"text": encodable(block)}
    if isinstance(block, Media):
        return {"media": {"mime_type": block.mime_type, "data": bytes(block.data)}}
    return {"mcp_json": dumps(block)}


def result_to_wire(result: ToolResult) -> Any:
    blocks = [result.content] if isinstance(result.content, str) else result.content
    return message("ToolResult")(
        content=[_block_to_wire(it) for it in blocks],
        structured_json="" if result.structured is None else dumps(result.structured),
        error=result.error and error_to_wire(result.error),
        meta_json=dumps(result.meta) if result.meta else "",
    )


def _block_from_wire(block: Any) -> str | Media | dict[str, Any]:
    match block.WhichOneof("kind"):
        case "media":
            return Media(block.media.data, block.media.mime_type)
        case "mcp_json":
            return dict(json.loads(block.mcp_json))
    return str(block.text)


def misleads(error: ToolError | None) -> bool:
    """Whether a tool got it from a call of its own, and its caller would take it for a promise."""
    return bool(error and error._is_of_other_call and (error.retryable or not error.may_have_run))


def result_from_wire(wire: Any) -> ToolResult:
    error = error_from_wire(wire.error) if wire.HasField("error") else None
    if error:
        error._is_of_other_call = True
    try:
        return ToolResult(
            content=[_block_from_wire(it) for it in wire.content],
            structured=json.loads(wire.structured_json or "null"),
            error=error,
            meta=json.loads(wire.meta_json or "null"),
        )
    except (ValueError, TypeError, RecursionError) as why:
        problem = f"The call ran, but its result holds JSON that cannot be read: {why}."
        return ToolResult(error=ToolError("INVALID_RESULT", problem))
