"""The child process that holds a provider's streams, and passes their messages over its pipes.

A tool can keep every thread of its interpreter from running, as one long call into C does. The
gateway would then hear no Pong, and drop the provider. This file runs by its path, and so imports
nothing of the package.
"""

import json
import os
import queue
import signal
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, TypedDict

HEADER = struct.Struct("<IBId")
"""A frame's stream, its kind, the length of what follows, and when the relay got it."""

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    # Behind a load balancer, a new connection may reach another node.
    ("grpc.use_local_subchannel_pool", 1),
    # DNS could otherwise name a policy that repeats calls.
    ("grpc.service_config_disable_resolution", 1),
]

_PING, _PONG = b"\x2a\x00", b"\x32\x00"
_WELCOME_TIMEOUT = 6.0
_TICK = 0.1
_MAX_WAITING_MESSAGES = 1024
_MAX_WAITING_BYTES = 4 << 20
"""A report is dropped once both are reached."""
_MESSAGE_OVERHEAD = 256
_MAX_PASSING = 64
"""How many small messages may pass one piece, so that large results are not starved."""
_MAX_UNREAD_BYTES = 256 << 20
"""A provider that leaves more unread is stuck, and loses its stream."""


class Endpoint(TypedDict):
    target: str
    pem: list[str | None] | None
    """For TLS: the authorities, the key and the certificate."""


class Kind(IntEnum):
    OPEN = 0
    MESSAGE = 1
    REPORT = 2
    """A message that is dropped if too many wait."""
    LARGE = 3
    """A large result or a piece of one, which lets other messages pass. An empty one follows each
    result, and the relay sends it back once that result has left."""
    SILENCE_LIMIT = 4
    FINISH = 5
    """Closes our side."""
    END = 6
    """To the relay: end the stream now. From it: the stream has ended, and why."""


def open_channel(api: Any, endpoint: Endpoint, options: list[tuple[str, int]]) -> Any:
    """`api` is `grpc` or `grpc.aio`."""
    import grpc

    if endpoint["pem"] is None:
        return api.insecure_channel(endpoint["target"], options)
    pem = [it.encode() if it else None for it in endpoint["pem"]]
    return api.secure_channel(endpoint["target"], grpc.ssl_channel_credentials(*pem), options)


_to_parent: queue.SimpleQueue[bytes] = queue.SimpleQueue()
_queued_bytes = _written_bytes = 0
_counting = threading.Lock()
_streams: dict[int, "_Stream"] = {}


def _is_stopped(process: int) -> bool:
    """A provider that is suspended serves nothing, and its tools are to go."""
    try:
        with open(f"/proc/{process}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].startswith(b" T")
    except OSError:
        return False


class Outbox:
    """A stream's unsent messages. Small ones pass large ones, and nothing passes a small one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._small: deque[bytes] = deque()
        self._large: deque[tuple[int, bytes]] = deque()
        """Each with how many small ones came before it."""
        self._taken = self._passed = self._small_bytes = 0
        self._is_closed = False

    def put(self, kind: int, message: bytes) -> None:
        with self._changed:
            if kind == Kind.LARGE:
                self._large.append((self._taken + len(self._small), message))
            elif (
                kind != Kind.REPORT
                or len(self._small) < _MAX_WAITING_MESSAGES
                or self._small_bytes < _MAX_WAITING_BYTES
            ):
                self._small.append(message)
                self._small_bytes += len(message) + _MESSAGE_OVERHEAD
            self._changed.notify()

    def is_empty(self) -> bool:
        return not (self._small or self._large)

    def close(self, *, discard: bool) -> None:
        with self._changed:
            if discard:
                self._small.clear()
                self._large.clear()
            self._is_closed = True
            self._changed.notify()

    def take(self) -> bytes | None:
        """Waits for the next one. None: it is closed and empty."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or not self.is_empty())
            is_due = self._large and self._passed >= _MAX_PASSING
            if self._small and not (is_due and self._large[0][0] <= self._taken):
                self._taken += 1
                self._passed += bool(self._large)
                self._small_bytes -= len(self._small[0]) + _MESSAGE_OVERHEAD
                return self._small.popleft()
            self._passed = 0
            return self._large.popleft()[1] if self._large else None


class _Stream:
    def __init__(self, number: int, settings: dict[str, Any]) -> None:
        import grpc

        self.number = number
        self.silence_limit = _WELCOME_TIMEOUT
        self.last_heard = self.last_pong = time.monotonic()
        self.is_welcome = False
        self.failure = ""
        self.unsent = Outbox()
        self.channel = open_channel(grpc, settings["endpoint"], CHANNEL_OPTIONS)
        attach = self.channel.stream_stream("/toolgate.v1.ProviderService/Attach")
        metadata = [tuple(it) for it in settings["metadata"]]
        self.call = attach(self._requests(), metadata=metadata)

    def _requests(self) -> Iterator[bytes]:
        for message in iter(self.unsent.take, None):
            if message:
                yield message
            else:
                self._tell(Kind.LARGE, b"")

    def read(self) -> None:
        import grpc

        try:
            for message in self.call:
                self.last_heard, self.is_welcome = time.monotonic(), True
                if message == _PING:
                    self._pong()
                elif message:
                    self._tell(Kind.MESSAGE, message)
            why = "it closed the stream"
        except grpc.RpcError:
            why = self.failure or self.call.details() or self.call.code().name
        del _streams[self.number]
        self.unsent.close(discard=True)
        self.channel.close()
        self._tell(Kind.END, why.encode(errors="replace"))

    def _tell(self, kind: Kind, payload: bytes) -> None:
        global _queued_bytes
        frame = HEADER.pack(self.number, kind, len(payload), time.monotonic()) + payload
        with _counting:
            _queued_bytes += len(frame)
        _to_parent.put(frame)

    def _pong(self) -> None:
        self.last_pong = time.monotonic()
        if self.unsent.is_empty() and not _is_stopped(os.getppid()):
            self.unsent.put(Kind.MESSAGE, _PONG)

    def check(self) -> None:
        now = time.monotonic()
        if now - self.last_heard > self.silence_limit:
            self.failure = f"silent for {self.silence_limit:g} s"
            self.call.cancel()
        elif _queued_bytes - _written_bytes > _MAX_UNREAD_BYTES:
            self.failure = "a tool has blocked the event loop for too many calls"
            self.call.cancel()
        # A Ping can be stuck behind a large Invoke.
        elif self.is_welcome and now - self.last_pong > self.silence_limit / 2:
            self._pong()


def _take(number: int, kind: int, payload: bytes) -> None:
    if kind == Kind.OPEN:
        _streams[number] = _Stream(number, json.loads(payload))
        threading.Thread(target=_streams[number].read, daemon=True).start()
    elif (stream := _streams.get(number)) is None:
        pass
    elif kind == Kind.SILENCE_LIMIT:
        stream.silence_limit = float(payload)
    elif kind == Kind.FINISH:
        stream.unsent.close(discard=False)
    elif kind == Kind.END:
        stream.call.cancel()
    else:
        stream.unsent.put(kind, payload)


def _write() -> None:
    global _written_bytes
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:
        try:
            while True:
                _written_bytes += output.write(_to_parent.get())
                if _to_parent.empty():
                    output.flush()
        except OSError:
            os._exit(0)


def _watch(parent: int) -> None:
    # A process that a tool has forked can keep our input open after the provider's death.
    while os.getppid() == parent:
        for stream in list(_streams.values()):
            stream.check()
        time.sleep(_TICK)
    os._exit(0)


def _main() -> None:
    # These often go to a whole group, and the provider needs its streams to drain.
    for it in (signal.SIGINT, signal.SIGTERM):
        signal.signal(it, signal.SIG_IGN)
    threading.Thread(target=_write, daemon=True).start()
    threading.Thread(target=_watch, args=[os.getppid()], daemon=True).start()
    while len(header := sys.stdin.buffer.read(HEADER.size)) == HEADER.size:
        number, kind, length, _ = HEADER.unpack(header)
        if len(payload := sys.stdin.buffer.read(length)) == length:
            _take(number, kind, payload)
    os._exit(0)


if __name__ == "__main__":
    _main()
