"""The client for programs that do not use asyncio."""

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from ._client import AsyncClient, Identity
from ._connection import ensure_not_forked

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")

_starting = threading.Lock()


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="toolgate-client", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T]) -> T:
    with _starting:
        loop = _start_loop()
    running = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return running.result()
    finally:
        # So that Ctrl-C cancels the call.
        running.cancel()


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def blocking(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        ensure_not_forked()
        for name in kwargs.keys() & {"on_progress", "on_log"}:
            # Every client shares the loop, which a slow callback would hold up.
            kwargs[name] = functools.partial(asyncio.to_thread, kwargs[name])  # type: ignore[arg-type]
        return _wait(method(client._client, *args, **kwargs))

    return blocking


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    @functools.wraps(method)
    def iterating(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        ensure_not_forked()
        items = method(client._client, *args, **kwargs)

        async def next_item() -> T:
            return await anext(items)

        while True:
            yield _wait(next_item())

    return iterating


class Client:
    """`AsyncClient`, with methods that block. Threads can share one."""

    def __init__(
        self, gateway: str | Sequence[str] | None = None, **identity: "Unpack[Identity]"
    ) -> None:
        self._client = AsyncClient(gateway, **identity)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    call = _blocking(AsyncClient.call)
    list_tools = _blocking(AsyncClient.list_tools)
    find_tools = _blocking(AsyncClient.find_tools)
    watch_tools = _iterating(AsyncClient.watch_tools)
    list_prompts = _blocking(AsyncClient.list_prompts)
    list_resources = _blocking(AsyncClient.list_resources)
    list_resource_templates = _blocking(AsyncClient.list_resource_templates)
    instructions = _blocking(AsyncClient.instructions)
    get_prompt = _blocking(AsyncClient.get_prompt)
    read_resource = _blocking(AsyncClient.read_resource)
    complete = _blocking(AsyncClient.complete)
    watch_context = _iterating(AsyncClient.watch_context)
