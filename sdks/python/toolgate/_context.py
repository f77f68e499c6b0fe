"""What a tool knows of its call, and can say about it."""

import asyncio
import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ._events import LOG_LEVELS, Capabilities, LogLevel, Question
from ._proto import encodable, message
from ._relay import Kind
from ._results import ToolError, dumps, error_from_wire

_MAX_PROGRESS_CHARACTERS = 1024
_MAX_LOG_CHARACTERS = 8 << 10
_MAX_ASK_BYTES = 8 << 20
_MAX_UNSENT_LOGS = 1024


@dataclass(frozen=True)
class Caller:
    """Who is calling, as the gateway established it."""

    subject: str
    workspace: str
    chat_id: str
    model: str


class Context:
    """The call that a function is serving. A parameter of this type gets it, on any thread."""

    def __init__(
        self, invoke: Any, arrival: float, instance_id: str, send: Callable[[Kind, Any], None]
    ) -> None:
        self.instance_id = instance_id
        """This process's id among its replicas."""
        self._invoke = invoke
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._over = threading.Event()
        self._deadline = arrival + invoke.timeout.ToNanoseconds() / 1e9
        self._asks: dict[int, asyncio.Future[Any]] = {}
        self._last_ask = 0
        self._waiting_since = 0.0
        self._lock = threading.Lock()
        self._progress: Any = None
        self._logs: list[Any] = []

    @property
    def caller(self) -> Caller:
        return Caller(*(getattr(self._invoke.caller, it.name) for it in fields(Caller)))

    @property
    def capabilities(self) -> Capabilities:
        """Which questions the caller can answer."""
        wire = self._invoke.capabilities
        return Capabilities(*(getattr(wire, it.name) for it in fields(Capabilities)))

    @property
    def traceparent(self) -> str:
        """The W3C `traceparent` to pass on, or nothing."""
        return str(self._invoke.traceparent)

    @property
    def tracestate(self) -> str:
        return str(self._invoke.tracestate)

    @property
    def meta(self) -> dict[str, Any]:
        """The `_meta` that the caller sent."""
        return dict(json.loads(self._invoke.meta_json or "{}"))

    @property
    def time_left(self) -> float:
        """The seconds until the gateway cancels the call. They stand still during a question."""
        return max(0.0, self._deadline - (self._waiting_since if self._asks else time.monotonic()))

    @property
    def is_cancelled(self) -> bool:
        """Whether nobody waits for the call any more. A long plain function should check it."""
        return self._over.is_set()

    def wait_cancelled(self, timeout: float | None = None) -> bool:
        """For a plain function: sleeps until `is_cancelled` or the timeout, and returns that."""
        return self._over.wait(timeout)

    def secret(self, name: str) -> str:
        """The caller's own secret, which must be among the tool's `secrets`."""
        if name not in self._invoke.secrets.values:
            raise LookupError(f"the tool was not sent the secret {name!r}; name it in its secrets")
        return str(self._invoke.secrets.values[name])

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tells the caller how far the call has come. Under load only the newest report arrives."""
        text = encodable(message[:_MAX_PROGRESS_CHARACTERS])
        report = self._request("progress", progress={"done": done, "total": total, "message": text})
        with self._lock:
            self._flush_soon()
            self._progress = report

    def log(self, level: LogLevel, data: object) -> None:
        """Sends the caller a log message, if it has asked for those of this level."""
        if level not in LOG_LEVELS:
            raise ValueError(f"{level!r} is no log level")
        if not 0 < self._invoke.log_level <= (number := LOG_LEVELS.index(level)):
            return
        if len(text := dumps(data)) > _MAX_LOG_CHARACTERS:
            text = dumps(text[: _MAX_LOG_CHARACTERS // 2] + "…")
        entry = self._request("log", log={"level": number, "data_json": text})
        with self._lock:
            self._flush_soon()
            if len(self._logs) < _MAX_UNSENT_LOGS:
                self._logs.append(entry)

    async def ask(self, question: Question) -> dict[str, Any]:
        """Asks the caller. One that cannot answer makes it raise MCP_INPUT_REQUIRED at once."""
        return (await self.ask_all({"answer": question}))["answer"]

    def ask_blocking(self, question: Question) -> dict[str, Any]:
        """`ask`, for a plain function."""
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                raise TypeError("an async function must await context.ask(…)")
        return asyncio.run_coroutine_threadsafe(self.ask(question), self._loop).result()

    async def ask_all(self, questions: Mapping[str, Question]) -> dict[str, dict[str, Any]]:
        """Asks up to 16 questions at once. Each answer is under its question's key."""
        requests = dumps(dict(questions))
        if len(requests.encode()) > _MAX_ASK_BYTES:
            raise ToolError("QUESTION_FAILED", f"A question may have {_MAX_ASK_BYTES} bytes.")
        if self.is_cancelled:
            raise cancelled()
        if not self._asks:
            self._waiting_since = time.monotonic()
        self._last_ask = ask_id = self._last_ask + 1
        answered = self._asks[ask_id] = self._loop.create_future()
        self._flush()
        self._send(Kind.MESSAGE, self._request("ask", ask_id=ask_id, requests_json=requests))
        try:
            answer = await answered
        except asyncio.CancelledError:
            self._send(Kind.MESSAGE, self._request("ask", ask_id=ask_id))
            raise
        finally:
            del self._asks[ask_id]
            if not self._asks:
                self._deadline += time.monotonic() - self._waiting_since
        if answer is None:
            raise cancelled()
        if answer.HasField("error"):
            raise error_from_wire(answer.error)
        return dict(json.loads(answer.responses_json))

    def _request(self, kind: str, **values: Any) -> Any:
        return message("AttachRequest")(**{kind: {"call_id": self._invoke.call_id, **values}})

    def _flush_soon(self) -> None:
        if self._progress is None and not self._logs and not self.is_cancelled:
            self._loop.call_soon_threadsafe(self._flush)

    def _flush(self) -> None:
        with self._lock:
            reports = self._logs + ([] if self._progress is None else [self._progress])
            self._progress, self._logs = None, []
        for report in reports:
            self._send(Kind.REPORT, report)

    def _take_answer(self, ask_id: int, answer: Any) -> None:
        if (waiter := self._asks.get(ask_id)) and not waiter.done():
            waiter.set_result(answer)

    def _end(self) -> None:
        self._over.set()
        for ask_id in self._asks:
            self._take_answer(ask_id, None)


def cancelled() -> ToolError:
    return ToolError("CANCELLED", "The call was cancelled.")
