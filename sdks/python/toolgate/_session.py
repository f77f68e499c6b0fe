"""One Attach stream, from Hello to its end."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._context import Context, cancelled
from ._extras import Method
from ._large_results import LARGE_BYTES, LargeResults
from ._options import Options
from ._proto import message
from ._registration import Bundle, Registration, log
from ._relay import Kind
from ._results import Declined, ToolError, error_to_wire, misleads
from ._streams import Stream, Streams
from ._threads import Threads

_REOFFER_INTERVAL = 30.0
_CLOSE_TIMEOUT = 10.0
"""The least time that the gateway gets to read our last results after a drain."""
_MAX_CAUSE_CHARACTERS = 500
_PIECE_BYTES = 64 << 10


@dataclass
class Shared:
    """What all sessions of a provider have in common."""

    options: Options
    hello: dict[str, Any]
    bundles: Callable[[], dict[str, Bundle]]
    problem: Callable[[], str]
    streams: Streams
    threads: Threads
    drain_limit: float
    last_errors: dict[str, str]
    """Why each address last failed, so that a long outage is one line of log."""


class Session:
    def __init__(self, shared: Shared, url: str) -> None:
        self._shared, self._url = shared, url
        self._stream: Stream | None = None
        self._welcome: Any = None
        self._registrations: dict[str, Registration] = {}
        self._calls: dict[int, tuple[Context, asyncio.Task[None]]] = {}
        self._large = LargeResults(self._send_large)
        self._problem = ""
        self._is_drained = False
        self._closing: asyncio.TimerHandle | None = None
        self.is_retiring = False
        self.has_registered = False
        self.settled = asyncio.Event()
        """Every bundle has a status, or the stream has ended."""
        self.must_move = asyncio.Event()
        """The gateway is stopping, or the stream has ended."""
        self.task = asyncio.create_task(self._run())

    @property
    def active_bundles(self) -> int:
        return sum(it.is_active for it in self._registrations.values())

    async def _run(self) -> None:
        try:
            why = await self._serve()
        except (OSError, ValueError) as error:
            why = str(error)
        finally:
            self.settled.set()
            self.must_move.set()
        if self.is_retiring:
            log.info("left the gateway at %s", self._url)
        elif self._shared.last_errors.get(self._url) != why:
            self._shared.last_errors[self._url] = why
            what = "lost" if self._welcome else "cannot attach to"
            log.warning("%s the gateway at %s (%s); will keep trying", what, self._url, why)

    async def _serve(self) -> str:
        options = self._shared.options
        endpoint, metadata = options._endpoint(self._url), options._authorization()
        stream = self._stream = await self._shared.streams.open(endpoint, metadata, self._receive)
        try:
            self.send(hello=self._shared.hello)
            self.offer_changes()
            while not (await asyncio.wait([stream.ended], timeout=_REOFFER_INTERVAL))[0]:
                self._reoffer()
            return stream.ended.result()
        finally:
            stream.send(Kind.END)
            self._stream = None
            self._large.waiting.clear()
            if self._closing:
                self._closing.cancel()
            for call_id in self._calls:
                self._cancel(call_id)

    def send(self, **kind: Any) -> None:
        self._send(Kind.MESSAGE, message("AttachRequest")(**kind))

    def _send(self, kind: Kind, request: Any) -> None:
        if self._stream:
            self._stream.send(kind, request.SerializeToString())

    def _send_large(self, whole: bytes) -> None:
        if not self._stream:
            return
        if self._welcome.takes_pieces:
            for at in range(0, len(whole), _PIECE_BYTES):
                piece = {"message_bytes": len(whole), "data": whole[at : at + _PIECE_BYTES]}
                self._send(Kind.LARGE, message("AttachRequest")(piece=piece))
        else:
            self._stream.send(Kind.LARGE, whole)
        self._stream.send(Kind.LARGE, b"")

    def _send_result(self, finished: dict[str, Any]) -> None:
        if not self._stream:
            return
        whole = message("AttachRequest")(finished=finished).SerializeToString()
        if len(whole) > LARGE_BYTES:
            self._large.add(finished["call_id"], whole)
        else:
            self._stream.send(Kind.MESSAGE, whole)

    def offer_changes(self) -> None:
        if self.is_retiring or not self._stream:
            return
        wanted = {name: Bundle() for name in self._registrations} | self._shared.bundles()
        for name, bundle in wanted.items():
            registration = self._registrations.setdefault(name, Registration(name, self._url))
            if registration.wanted != bundle:
                self.send(register=registration.offer(bundle))
        if self._problem != (problem := self._shared.problem()):
            self._problem = problem
            self.send(problem={"text": problem})

    def _reoffer(self) -> None:
        for it in self._registrations.values():
            if it.is_incomplete and it.wanted and not self.is_retiring:
                self.send(register=it.offer(it.wanted))

    def retire(self) -> None:
        """Withdraws its tools, and ends once its calls have."""
        if not self.is_retiring:
            self.is_retiring = True
            if self._welcome:
                self.send(drain={})
            else:
                self.task.cancel()

    def _receive(self, payload: bytes, arrival: float) -> None:
        if not self._stream:
            return
        if not payload:
            self._large.note_sent()
            return self._close_if_done()
        response = message("AttachResponse").FromString(payload)
        match response.WhichOneof("message"):
            case "invoke":
                self._start(response.invoke, arrival)
            case "cancel":
                self._cancel(response.cancel.call_id)
            case "answer" if call := self._calls.get(response.answer.call_id):
                call[0]._take_answer(response.answer.ask_id, response.answer)
            case "welcome":
                self._welcome = response.welcome
                seconds = response.welcome.silence_limit.ToMilliseconds() / 1000
                self._stream.send(Kind.SILENCE_LIMIT, str(seconds).encode())
                self._note_registered()
            case "bundle_status" if it := self._registrations.get(response.bundle_status.bundle):
                if (smaller := it.take_status(response.bundle_status)) and not self.is_retiring:
                    self.send(register=smaller)
                self._note_registered()
            case "go_away":
                self.must_move.set()
            case "reoffer":
                self._reoffer()
            case "drained":
                self._is_drained = True
                self._close_if_done()

    def _note_registered(self) -> None:
        if not any(it.unanswered for it in self._registrations.values()):
            self._shared.last_errors.clear()
            self.has_registered = True
            self.settled.set()

    def _close_if_done(self) -> None:
        is_done = self._is_drained and not self._calls and not self._large.waiting
        if is_done and self._stream and not self._closing:
            # The gateway ends its side once it has read all of ours.
            self._stream.send(Kind.FINISH)
            limit = max(_CLOSE_TIMEOUT, self._shared.drain_limit)
            self._closing = asyncio.get_running_loop().call_later(limit, self.task.cancel)

    def _start(self, invoke: Any, arrival: float) -> None:
        context = Context(invoke, arrival, self._shared.hello["instance_id"], self._send)
        # Now, since a later status may replace it.
        bundle = next((it for it in self._accepted() if _serves(it, invoke)), None)
        task = asyncio.create_task(self._answer(invoke, bundle, context))
        self._calls[invoke.call_id] = context, task

    def _accepted(self) -> list[Bundle]:
        return [it.accepted for it in self._registrations.values()]

    def _cancel(self, call_id: int) -> None:
        if self._large.waiting.pop(call_id, None):
            self.send(
                finished={"call_id": call_id, "result": {"error": error_to_wire(cancelled())}}
            )
            self._close_if_done()
        elif (call := self._calls.get(call_id)) and not call[0].is_cancelled:
            call[0]._end()
            # After its first step, or a task that has not begun would never answer.
            asyncio.get_running_loop().call_soon(call[1].cancel)

    async def _answer(self, invoke: Any, bundle: Bundle | None, context: Context) -> None:
        finished: dict[str, Any] = {"call_id": invoke.call_id}
        try:
            finished["result"] = await self._result_of(invoke, bundle, context)
        except BaseException as error:
            finished["not_started"] = isinstance(error, Declined)
            finished["result"] = _result_for(error, invoke, context)
        context._flush()
        context._end()
        self._send_result(finished)
        del self._calls[invoke.call_id]
        self._close_if_done()

    async def _result_of(self, invoke: Any, bundle: Bundle | None, context: Context) -> Any:
        # It may have waited behind a function that blocked the loop.
        if context.is_cancelled or not context.time_left:
            raise cancelled()
        if bundle is None:
            raise Declined("The provider has no such tool. The call did not run.")
        if invoke.method:
            result = await bundle.extras.serve(invoke, context, self._shared.threads)
        else:
            tool = bundle.tools[invoke.tool]
            result = await tool.run(invoke.arguments_json, context, self._shared.threads)
        if (size := result.ByteSize()) > (limit := self._welcome.max_result_bytes):
            raise ToolError(
                "RESULT_TOO_LARGE",
                f"The call ran, but its result of {size} bytes is over the limit of {limit}. "
                "Ask for less at a time.",
            )
        if context.is_cancelled and size > LARGE_BYTES:
            raise cancelled()
        return result


def _serves(bundle: Bundle, invoke: Any) -> bool:
    if invoke.method:
        return bool(bundle.extras) and invoke.method in list(Method)
    return invoke.tool in bundle.tools


def _result_for(error: BaseException, invoke: Any, context: Context) -> Any:
    try:
        return message("ToolResult")(error=error_to_wire(_for_caller(error, invoke, context)))
    except Exception as failure:  # The exception itself is broken.
        return _result_for(
            TypeError(f"it raised a broken {type(error).__name__} ({type(failure).__name__})"),
            invoke,
            context,
        )


def _for_caller(error: BaseException, invoke: Any, context: Context) -> ToolError:
    if isinstance(error, ToolError) and not misleads(error):
        return error
    if isinstance(error, asyncio.CancelledError) and context.is_cancelled:
        return cancelled()
    log.error("%r has failed", invoke.tool, exc_info=error)
    # Later lines can hold a stack.
    cause = f"{type(error).__name__}: {error}".splitlines()[0][:_MAX_CAUSE_CHARACTERS]
    return ToolError(
        "PROVIDER_PANIC", f"The tool failed, and may have done part of its work: {cause}"
    )
