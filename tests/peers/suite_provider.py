"""The Python SDK's provider for the suite in docs/sdk-suite.md."""

import asyncio
import ctypes
import time
from dataclasses import dataclass
from pathlib import Path

from toolgate import Context, Declined, Provider, Question, ToolError

provider = Provider("suite", instructions="For the suite.")


@dataclass
class Name:
    name: str


@provider.tool(read_only=True)
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@provider.tool
async def echo(text: str, wait_ms: int) -> str:
    await asyncio.sleep(wait_ms / 1000)
    return text


@provider.tool
def fail():
    raise ToolError("SUITE_FAILED", "It has failed.")


@provider.tool
def crash():
    raise RuntimeError("boom")


@provider.tool
def decline():
    raise Declined("Not here.")


@provider.tool
def large(bytes: int) -> str:
    return "x" * bytes


@provider.tool
def report(context: Context) -> str:
    context.log("debug", "quiet")
    context.log("warning", "loud")
    for done in range(1, 1001):
        context.progress(done, 1000)
    return "reported"


@provider.tool
def hold(path: str, context: Context) -> str:
    with open(path, "a", buffering=1) as notes:
        print("began", file=notes)
        while not Path(f"{path}.go").exists():
            if context.wait_cancelled(0.01):
                print("cancelled", file=notes)
                break
    return "released"


@provider.tool
async def block(seconds: int) -> str:
    """The worst case: it blocks the event loop, and keeps the interpreter's lock."""
    began = time.monotonic()
    ctypes.PyDLL(None).sleep(seconds)
    return "blocked" if time.monotonic() - began >= seconds else "woken"


@provider.tool
def ask(context: Context) -> str:
    return "Hello, " + context.ask_blocking(Question.form("Who?", Name))["content"]["name"]


@provider.tool
def facts(context: Context):
    caller, trace = context.caller, [context.traceparent, context.tracestate]
    return [caller.subject, caller.workspace, caller.chat_id, *trace, context.meta]


@provider.tool(secrets=["notes"])
def secret(context: Context) -> str:
    return context.secret("notes")[::-1]


@provider.tool
def touch() -> str:
    provider.resource_updated("suite://motto")
    return "touched"


@provider.prompt(complete=lambda _, typed: [it for it in ["ada", "bob"] if it.startswith(typed)])
def greet(name: str) -> str:
    return f"Greet {name}."


@provider.resource("suite://motto", mime_type="text/plain")
def motto() -> str:
    return "Be exact."


@provider.resource("suite://notes/{id}")
def note(id: str) -> bytes:
    return id.encode()


provider.run()
