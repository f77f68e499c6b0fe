"""Hands large results to the relay no faster than it sends them."""

from collections import deque
from collections.abc import Callable

from ._proto import message

LARGE_BYTES = 128 << 10
_PIECE_BYTES = 64 << 10
_MAX_HANDED_BYTES = 4 << 20


class LargeResults:
    """One stream's. Until its turn, a result can be dropped if its call is cancelled."""

    def __init__(self, send: Callable[[bytes], None], takes_pieces: bool) -> None:
        self._send, self._takes_pieces = send, takes_pieces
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
            if self._takes_pieces:
                for at in range(0, len(whole), _PIECE_BYTES):
                    piece = {"message_bytes": len(whole), "data": whole[at : at + _PIECE_BYTES]}
                    self._send(message("AttachRequest")(piece=piece).SerializeToString())
            else:
                self._send(whole)
            self._send(b"")
