"""One bundle's registration on one stream: what was offered, and what to send next. No I/O."""

import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ._extras import Extras
from ._tools import Tool

_ACTIVE, _STANDBY, _REJECTED = 1, 2, 3
log = logging.getLogger("toolgate")


@dataclass(frozen=True)
class Bundle:
    tools: dict[str, Tool] = field(default_factory=dict)
    extras: Extras = field(default_factory=Extras)


class Registration:
    def __init__(self, name: str, url: str) -> None:
        self._name, self._url = name, url
        self.wanted: Bundle | None = None
        self.accepted = Bundle()
        """The last one that was not rejected. Calls are for it."""
        self.unanswered: deque[Bundle] = deque()
        self.is_active = False
        self.is_incomplete = False
        """Another offer may get further."""

    def offer(self, bundle: Bundle) -> dict[str, Any]:
        self.wanted, self.is_incomplete = bundle, False
        return self._register(bundle)

    def _register(self, bundle: Bundle) -> dict[str, Any]:
        self.unanswered.append(bundle)
        extras = bundle.extras.to_wire(self._name) if bundle.extras else None
        offers = [it.offer for it in bundle.tools.values()]
        return {"bundle": self._name, "offers": offers, "extras": extras}

    def take_status(self, status: Any) -> dict[str, Any] | None:
        """May return a smaller registration to send."""
        # A status that answers no registration is about the accepted one.
        subject = self.unanswered.popleft() if self.unanswered else self.accepted
        about = self._name, self._url, status.reason.code, status.reason.message
        if status.state != _REJECTED:
            self.accepted = subject
            self.is_active = status.state == _ACTIVE and subject != Bundle()
            if self.is_active:
                log.info("bundle %s is active at %s", self._name, self._url)
            elif status.state == _STANDBY:
                log.warning("bundle %s is on standby at %s. %s: %s", *about)
            elif status.state != _ACTIVE:
                log.warning("bundle %s is undecided at %s. %s: %s", *about)
            return None
        if self.unanswered:
            return None
        self.is_incomplete = True
        rest = subject.extras.without(list(status.tools))
        if rest != subject.extras and not subject.tools.keys() & status.tools:
            log.warning("bundle %s lacks some prompts or resources at %s. %s: %s", *about)
            return self._register(Bundle(subject.tools, rest))
        log.error("bundle %s is REJECTED at %s, so its tools are absent. %s: %s", *about)
        # The gateway would keep the earlier version, which is no longer true.
        return self._register(Bundle()) if Bundle() not in (self.accepted, subject) else None
