"""SIGTERM and SIGINT, for this process and not for those that a tool forks."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

_NUMBERS = (signal.SIGINT, signal.SIGTERM)
_earlier: dict[signal.Signals, Any] = {}
_forking = threading.local()


@contextlib.contextmanager
def handled_by(handler: Callable[[], object]) -> Iterator[None]:
    """Only the main thread can have handlers, so on another it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _earlier.update({it: signal.signal(it, lambda *_: handler()) for it in _NUMBERS})
    try:
        yield
    finally:
        restore()


def restore() -> None:
    while _earlier:
        signal.signal(*_earlier.popitem())


def _block() -> None:
    """Or a child that is terminated at once, as a pool's are, would still have our handler."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _NUMBERS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=restore)
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_unblock)
