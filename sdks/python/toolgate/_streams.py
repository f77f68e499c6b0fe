"""The provider's side of the relay."""

import asyncio
import contextlib
import itertools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from . import _relay
from ._relay import HEADER, Endpoint, Kind

_MAX_UNWRITTEN_BYTES = 16 << 20


@dataclass
class Stream:
    """One Attach stream."""

    number: int
    pipe: asyncio.StreamWriter
    receive: Callable[[bytes, float], None]
    """It is given each message, and an empty one when a large result has left."""
    ended: asyncio.Future[str] = field(default_factory=asyncio.Future)
    waiting_report_bytes: int = 0
    """Since the pipe last had room. Large results alone can fill it."""

    def send(self, kind: Kind, payload: bytes = b"") -> None:
        if self.ended.done() or self.pipe.is_closing():
            return
        frame = HEADER.pack(self.number, kind, len(payload), 0) + payload
        if self.pipe.transport.get_write_buffer_size() < _MAX_UNWRITTEN_BYTES:
            self.waiting_report_bytes = 0
        elif kind == Kind.REPORT:
            self.waiting_report_bytes += len(frame)
            if self.waiting_report_bytes > _MAX_UNWRITTEN_BYTES:
                return
        self.pipe.write(frame)


class Streams:
    """Starts the relay when it is first needed, and again if it has died."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._open: dict[int, Stream] = {}
        self._running: tuple[asyncio.StreamWriter, asyncio.Task[None]] | None = None

    async def open(
        self,
        endpoint: Endpoint,
        metadata: list[tuple[str, str]],
        receive: Callable[[bytes, float], None],
    ) -> Stream:
        if self._running is None or self._running[1].done():
            # The program may have found grpc by a path of its own.
            variables = {"GRPC_VERBOSITY": "NONE", **os.environ}
            variables["PYTHONPATH"] = os.pathsep.join(it for it in sys.path[1:] if it)
            pipe = asyncio.subprocess.PIPE
            relay = await asyncio.create_subprocess_exec(
                sys.executable, _relay.__file__, stdin=pipe, stdout=pipe, env=variables
            )
            assert relay.stdin
            self._running = relay.stdin, asyncio.create_task(self._read(relay))
        stream = Stream(next(self._numbers) % 2**32, self._running[0], receive)
        self._open[stream.number] = stream
        stream.send(Kind.OPEN, json.dumps({"endpoint": endpoint, "metadata": metadata}).encode())
        return stream

    async def _read(self, relay: asyncio.subprocess.Process) -> None:
        assert relay.stdout
        try:
            with contextlib.suppress(asyncio.IncompleteReadError):
                while True:
                    number, kind, length, arrival = HEADER.unpack(
                        await relay.stdout.readexactly(HEADER.size)
                    )
                    payload = await relay.stdout.readexactly(length)
                    if kind == Kind.END:
                        self._open.pop(number).ended.set_result(payload.decode())
                    # Another of the relay's threads can say that a result has left after the end.
                    elif stream := self._open.get(number):
                        stream.receive(payload, arrival)
        finally:
            with contextlib.suppress(ProcessLookupError):
                relay.kill()
            # Its pipe must be read to the end, or the wait would not be over.
            await relay.communicate()
            while self._open:
                self._open.popitem()[1].ended.set_result("the process that held it has ended")

    async def close(self) -> None:
        if self._running:
            # A task that is cancelled before its first step would not end the relay.
            await asyncio.sleep(0)
            self._running[1].cancel()
            await asyncio.wait([self._running[1]])
