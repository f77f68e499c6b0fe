"""The child process that holds a provider's streams, and passes their messages over its pipes.

A tool can keep every thread of its interpreter from running, as one long call into C does. The
gateway would then hear no Pong, and drop the provider. This file runs by its path, and so imports
nothing of the package.
"""

import itertools
import json
import os
import queue
import signal
import struct
import sys
import threading
import time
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
_MAX_WAITING_REPORTS = 1024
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
    """A large result or a piece of one, which lets other messages pass."""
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


class _Stream:
    def __init__(self, number: int, settings: dict[str, Any]) -> None:
        import grpc

        self.number = number
        self.silence_limit = _WELCOME_TIMEOUT
        self.last_heard = self.last_pong = time.monotonic()
        self.is_welcome = False
        self.failure = ""
        self.order = itertools.count()
        self.unsent: queue.PriorityQueue[tuple[int, int, bytes | None]] = queue.PriorityQueue()
        self.channel = open_channel(grpc, settings["endpoint"], CHANNEL_OPTIONS)
        attach = self.channel.stream_stream("/toolgate.v1.ProviderService/Attach")
        self.call = attach(self._requests(), metadata=[tuple(it) for it in settings["metadata"]])

    def put(self, message: bytes | None, rank: int = 0) -> None:
        self.unsent.put((rank, next(self.order), message))

    def _requests(self) -> Iterator[bytes]:
        while (message := self.unsent.get()[2]) is not None:
            yield message

    def read(self) -> None:
        import grpc

        try:
            for message in self.call:
                self.last_heard, self.is_welcome = time.monotonic(), True
                if message == _PING:
                    self._pong()
                else:
                    self._tell(Kind.MESSAGE, message)
            why = "it closed the stream"
        except grpc.RpcError:
            why = self.failure or self.call.details() or self.call.code().name
        del _streams[self.number]
        self.put(None, -1)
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
        if self.unsent.empty() and not _is_stopped(os.getppid()):
            self.put(_PONG)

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
        stream.put(None, 2)
    elif kind == Kind.END:
        stream.call.cancel()
    elif kind != Kind.REPORT or stream.unsent.qsize() < _MAX_WAITING_REPORTS:
        stream.put(payload, kind == Kind.LARGE)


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
