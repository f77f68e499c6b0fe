"""A provider: what it offers, and the loop that keeps it attached."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import random
import threading
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _signals
from ._extras import Completer, Extras, Prompt, Resource
from ._functions import Function
from ._options import Options
from ._proto import encodable
from ._registration import Bundle, log
from ._session import Session, Shared
from ._streams import Streams
from ._threads import Threads
from ._tools import Tool, ToolOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 1.0
_MOVE_RETRY = 0.2
_MAX_UNSENT_UPDATES = 100_000


class Provider:
    """A set of tools, offered for as long as it runs. They can change meanwhile, from any thread.

    Args:
        name: Its replicas share it.
        version: What `toolgate providers` shows.
        instructions: Tells the model how to use its tools.
        drain_limit: The seconds that running calls get to finish when it stops.
    """

    def __init__(
        self, name: str, *, version: str = "", instructions: str = "", drain_limit: float = 30
    ) -> None:
        self.name = name
        self._version, self._drain_limit = version, drain_limit
        self._lock = threading.Lock()
        self._tools: dict[str, Tool] = {}
        self._extras = Extras(instructions)
        self._problem = ""
        self._updates: set[tuple[str, str]] = set()
        self._has_changed = False
        self._wake: Callable[[], object] | None = None

    @overload
    def tool(self, function: F, /, **options: "Unpack[ToolOptions]") -> F: ...
    @overload
    def tool(self, /, **options: "Unpack[ToolOptions]") -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: "Unpack[ToolOptions]") -> Any:
        """Offers a plain or async function. Its schemas come from its hints and its docstring."""
        if function is None:
            return lambda it: self.tool(it, **options)
        tool = Tool(_checked(function), options)
        with self._lock:
            _ensure_new(tool.name, self._tools)
            self._tools[tool.name] = tool
            self._note_change()
        return function

    def remove_tool(self, name: str) -> None:
        """Withdraws a tool. Its running calls finish."""
        with self._lock:
            del self._tools[name]
            self._note_change()

    @overload
    def prompt(self, function: F, /, *, complete: Completer | None = None, **fields: Any) -> F: ...
    @overload
    def prompt(
        self, /, *, complete: Completer | None = None, **fields: Any
    ) -> Callable[[F], F]: ...
    def prompt(
        self, function: Any = None, /, *, complete: Completer | None = None, **fields: Any
    ) -> Any:
        """Offers a function that returns a text or messages. `fields` are MCP's, such as `name`."""
        if function is None:
            return lambda it: self.prompt(it, complete=complete, **fields)
        prompt = Prompt(Function(_checked(function)), fields, complete)
        with self._lock:
            _ensure_new(prompt.name, self._extras.prompts)
            prompts = self._extras.prompts | {prompt.name: prompt}
            self._extras = dataclasses.replace(self._extras, prompts=prompts)
            self._note_change()
        return function

    def resource(
        self, uri: str, /, *, mime_type: str = "", complete: Completer | None = None, **fields: Any
    ) -> Callable[[F], F]:
        """Offers a function that returns text, bytes or JSON. It gets the `{variables}` of `uri`."""
        if not isinstance(uri, str):
            raise TypeError('a resource needs its URI, as in @provider.resource("notes://{id}")')
        fields |= {"mimeType": mime_type} if mime_type else {}

        def add(function: F) -> F:
            resource = Resource(uri, Function(function), fields, complete)
            with self._lock:
                _ensure_new(uri, self._extras.resources)
                resources = self._extras.resources | {uri: resource}
                self._extras = dataclasses.replace(self._extras, resources=resources)
                self._note_change()
            return function

        return add

    def remove_prompt(self, name: str) -> None:
        with self._lock:
            del (prompts := dict(self._extras.prompts))[name]
            self._extras = dataclasses.replace(self._extras, prompts=prompts)
            self._note_change()

    def remove_resource(self, uri: str) -> None:
        with self._lock:
            del (resources := dict(self._extras.resources))[uri]
            self._extras = dataclasses.replace(self._extras, resources=resources)
            self._note_change()

    def resource_updated(self, uri: str, *, subject: str = "") -> None:
        """Tells those who have subscribed to it, or only this subject."""
        with self._lock:
            if self._wake and len(self._updates) < _MAX_UNSENT_UPDATES:
                if not self._updates:
                    self._wake()
                self._updates.add((uri, subject))

    def report_problem(self, text: str) -> None:
        """Tells operators why tools are missing, in place of the last report. Empty: none are."""
        with self._lock:
            self._problem = encodable(text[:4096])
            self._note_change()

    def _note_change(self) -> None:
        if self._wake and not self._has_changed:
            self._has_changed = True
            self._wake()

    def _bundles(self) -> dict[str, Bundle]:
        with self._lock:
            bundles = {self.name: Bundle({}, self._extras)} if self._extras else {}
            for tool in self._tools.values():
                bundles.setdefault(tool.bundle or self.name, Bundle()).tools[tool.name] = tool
        return bundles

    def run(self, options: Options | None = None) -> None:
        """Serves until SIGTERM or SIGINT, then drains. A second signal ends the drain.

        Without `options` it reads the command line. It sets up logging, unless the program has.
        """
        if asyncio._get_running_loop():
            raise RuntimeError("an event loop is running, so write: await provider.serve()")
        chosen = options or Options.from_command_line()
        if not log.hasHandlers():
            logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
            log.setLevel(logging.INFO)

        async def until_signal() -> None:
            loop, stop = asyncio.get_running_loop(), asyncio.Event()
            serving = asyncio.create_task(self.serve(chosen, stop))

            actions: list[Callable[[], object]] = [serving.cancel, stop.set]

            def on_signal() -> None:
                loop.call_soon_threadsafe(actions.pop())
                # A third needs no event loop, which a tool may be blocking.
                if not actions:
                    _signals.restore()

            with _signals.handled_by(on_signal), contextlib.suppress(asyncio.CancelledError):
                await serving

        asyncio.run(until_signal())

    async def serve(
        self, options: Options | None = None, stop: asyncio.Event | None = None
    ) -> None:
        """Serves in a larger program until `stop`, then drains. Cancelling it cuts calls off."""
        options = options or Options()
        options._check()
        hello = {
            "provider": self.name,
            "instance_id": uuid.uuid4().hex,
            "workspace": options.workspace,
            "max_concurrent_calls": options.max_concurrent_calls,
            "version": self._version,
        }
        shared = Shared(
            options,
            hello,
            self._bundles,
            lambda: self._problem,
            Streams(),
            Threads(),
            self._drain_limit,
            {},
        )
        loop, sessions = asyncio.get_running_loop(), list[Session]()
        with self._lock:
            if self._wake:
                raise RuntimeError("the provider is running already")
            self._wake = lambda: loop.call_soon_threadsafe(self._send_changes, sessions)
        attaching = asyncio.create_task(_stay_attached(shared, sessions))
        try:
            await (stop or asyncio.Event()).wait()
            attaching.cancel()
            for it in sessions:
                it.retire()
            running = [attaching, *(it.task for it in sessions)]
            if (await asyncio.wait(running, timeout=self._drain_limit))[1]:
                log.warning("some calls have outlasted the drain")
        finally:
            with self._lock:
                self._wake = None
            running = [attaching, *(it.task for it in sessions)]
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            await shared.streams.close()
            shared.threads.close()

    def _send_changes(self, sessions: list[Session]) -> None:
        with self._lock:
            has_changed, self._has_changed = self._has_changed, False
            updates, self._updates = self._updates, set()
        for session in sessions:
            if has_changed:
                session.offer_changes()
            for uri, subject in () if session.is_retiring else updates:
                session.send(resource_updated={"uri": encodable(uri), "subject": subject})


def _checked(function: Any) -> Any:
    if not callable(function):
        raise TypeError(f"{function!r} is no function; to give a name, write name={function!r}")
    return function


def _ensure_new(name: str, taken: Mapping[str, object]) -> None:
    if name in taken:
        raise ValueError(f"the provider has {name!r} already")


async def _stay_attached(shared: Shared, sessions: list[Session]) -> None:
    """Opens a session whenever there is none, or the gateway asks us to move."""
    wait = _FIRST_WAIT
    for url in itertools.cycle(shared.options._urls()):
        old = [it for it in sessions if not it.task.done()]
        new = Session(shared, url)
        sessions[:] = [*old, new]
        await new.settled.wait()
        serving = [it for it in old if not it.task.done() and not it.is_retiring]
        if new.has_registered:
            # Only now, and only to a node that takes as much, so that a move leaves no gap.
            if any(it.active_bundles > new.active_bundles for it in serving):
                new.retire()
            else:
                for it in serving:
                    it.retire()
                serving, wait = [], _FIRST_WAIT
        await new.must_move.wait()
        # A node that is stopping waits only so long for us to move.
        pause = wait * random.uniform(1, 2)
        await asyncio.sleep(min(pause, _MOVE_RETRY) if serving else pause)
        wait = min(wait * 2, _LONGEST_WAIT)
