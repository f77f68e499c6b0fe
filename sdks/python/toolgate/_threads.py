"""Runs plain functions on threads that, unlike those of an executor, do not hold up the exit."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable
from typing import Any

from ._results import ToolError

_MAX_THREADS = 1024


class Threads:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        # Only the event loop touches these.
        self._count = 0
        self._busy = 0

    async def run(self, function: Callable[[], Any]) -> Any:
        """A thread cannot be stopped, so after a first cancellation this still waits for it."""
        if self._busy == _MAX_THREADS:
            raise ToolError("OVERLOADED", "The provider is full. The call did not run.", True)
        if self._busy == self._count:
            threading.Thread(target=self._work, name="toolgate", daemon=True).start()
            self._count += 1
        self._busy += 1
        loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
        done: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def finish(value: Any, error: BaseException | None) -> None:
            self._busy -= 1
            if not done.cancelled():
                done.set_result((value, error))

        def job() -> None:
            value, error = None, None
            try:
                value = variables.run(function)
            except BaseException as raised:
                error = raised
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finish, value, error)

        self._jobs.put(job)
        try:
            value, error = await asyncio.shield(done)
        except asyncio.CancelledError:
            await done
            raise
        if error:
            raise error
        return value

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)
