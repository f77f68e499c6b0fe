"""Offer tools to a Toolgate gateway, and call them."""

from ._blocking_client import Client
from ._client import AsyncClient, ContextChange, ToolDefinition
from ._context import Caller, Context
from ._events import Capabilities, Log, LogLevel, Progress, Question
from ._extras import Message
from ._options import Options
from ._provider import Provider
from ._results import Declined, GatewayError, Media, ToolError, ToolResult
from ._tools import ToolOptions

__all__ = [
    "AsyncClient",
    "Caller",
    "Capabilities",
    "Client",
    "Context",
    "ContextChange",
    "Declined",
    "GatewayError",
    "Log",
    "LogLevel",
    "Media",
    "Message",
    "Options",
    "Progress",
    "Provider",
    "Question",
    "ToolDefinition",
    "ToolError",
    "ToolOptions",
    "ToolResult",
]
