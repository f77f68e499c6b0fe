"""A caller's channel to a gateway, and what a failure on it means."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from ._options import Options
from ._relay import CHANNEL_OPTIONS, open_channel
from ._results import GatewayError

_CONNECT_TIMEOUT = 3.0
_READINESS_ATTEMPTS = 5
_SERVING = b"\x08\x01"
# A frozen gateway is given up after the time and the timeout together.
_KEEP_ALIVE = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_REFUSALS = frozenset(
    """INVALID_ARGUMENT OUT_OF_RANGE PERMISSION_DENIED UNAUTHENTICATED UNIMPLEMENTED NOT_FOUND
    ALREADY_EXISTS FAILED_PRECONDITION""".split()
)


_first_user: list[int] = []


def ensure_not_forked() -> None:
    """grpcio's threads do not outlive a fork, and a request would wait for them for ever."""
    if not _first_user:
        _first_user.append(os.getpid())
    if _first_user[0] != os.getpid():
        raise RuntimeError(
            "a client was used before this process was forked. Use none before the fork, or "
            'multiprocessing.set_start_method("spawn")'
        )


def was_never_sent(error: Any) -> bool:
    """grpcio says so only in words. If those change, the call counts as one that may have run."""
    starts = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")
    return bool(error.code().name == "UNAVAILABLE" and (error.details() or "").startswith(starts))


def is_refusal(error: Any) -> bool:
    """Only a refusal by the gateway proves that a call which was sent did not run."""
    is_limited = any(name == "retry-after" for name, _ in error.trailing_metadata() or ())
    status = error.code().name
    return status in _REFUSALS or status == "RESOURCE_EXHAUSTED" and is_limited


class Connection:
    """It opens when a request needs it, to the first URL that has a ready gateway."""

    def __init__(self, options: Options) -> None:
        options._check()
        self._options = options
        self._current: Any = None
        self._opening: asyncio.Task[Any] | None = None
        self._users: dict[Any, int] = {}

    @contextlib.asynccontextmanager
    async def channel(self) -> AsyncIterator[Any]:
        ensure_not_forked()
        if self._current is not None and self._current.get_state().name != "READY":
            await self._replace(None)
        while (channel := self._current) is None:
            # Requests share one attempt, and so do not wait out each other's in turn.
            if self._opening is None or self._opening.done():
                self._opening = asyncio.create_task(self._open())
            if why := await asyncio.shield(self._opening):
                raise GatewayError(why)
        self._users[channel] = self._users.get(channel, 0) + 1
        try:
            yield channel
        finally:
            self._users[channel] -= 1
            await self._close_if_unused(channel)

    async def _replace(self, channel: Any) -> None:
        earlier, self._current = self._current, channel
        await self._close_if_unused(earlier)

    async def _close_if_unused(self, channel: Any) -> None:
        """One that was asked to move still carries its running calls."""
        if channel is not None and channel is not self._current and not self._users.get(channel):
            self._users.pop(channel, None)
            await channel.close()

    async def _open(self) -> str:
        """Returns why it has failed."""
        # Otherwise grpcio goes on with our requests in a forked child, which can crash it.
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        import grpc

        failures = []
        for url in self._options._urls():
            # Behind a load balancer, the next connection may reach a node that is ready.
            for _ in range(_READINESS_ATTEMPTS):
                endpoint = self._options._endpoint(url)
                channel = open_channel(grpc.aio, endpoint, CHANNEL_OPTIONS + _KEEP_ALIVE)
                check = channel.unary_unary("/grpc.health.v1.Health/Check")
                try:
                    if await check(b"", timeout=_CONNECT_TIMEOUT) == _SERVING:
                        await self._replace(channel)
                        return ""
                    why = "it is stopping, or has not joined its cluster"
                except grpc.aio.AioRpcError as error:
                    why = error.details() or error.code().name
                    break
                finally:
                    await self._close_if_unused(channel)
            failures.append(f"no gateway answers at {url} ({why})")
        return "; ".join(failures)

    async def close(self) -> None:
        if self._opening:
            await asyncio.wait([self._opening])
        await self._replace(None)
