"""Hands large results to the relay no faster than it sends them."""

from collections import deque
from collections.abc import Callable

LARGE_BYTES = 128 << 10
_MAX_HANDED_BYTES = 4 << 20


class LargeResults:
    """One stream's. Until its turn, a result can be dropped if its call is cancelled."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send = send
        self.waiting: dict[int, bytes] = {}
        self._handed: deque[int] = deque()

    def add(self, call_id: int, whole: bytes) -> None:
        self.waiting[call_id] = whole
        self._hand_over()

    def note_sent(self) -> None:
        self._handed.popleft()
        self._hand_over()

    def _hand_over(self) -> None:
        while self.waiting and sum(self._handed) < _MAX_HANDED_BYTES:
            whole = self.waiting.pop(next(iter(self.waiting)))
            self._handed.append(len(whole))
            self._send(whole)
