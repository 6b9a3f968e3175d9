"""Records refusals that a client can repeat at will, without letting it fill the disk."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.protocol import Json

_WINDOW_SECONDS = 2.0
_MAX_ADDRESSES = 20
_Kind = tuple[str, str, tuple[tuple[str, str], ...], str]  # Type, reason, details and caller.


@dataclass
class _Window:
    timer: asyncio.TimerHandle
    fields: Json
    count: int = 0
    addresses: set[str] = field(default_factory=set)


class RefusalAggregator:
    """Records the first refusal of a kind at once, and its repeats as one count per window."""

    def __init__(self, log: AuditLog) -> None:
        self._log = log
        self._windows: dict[_Kind, _Window] = {}

    def note(
        self, action_type: str, surface: str, reason: str, address: str, who: Json | None = None
    ) -> None:
        """A client's request was refused."""
        self.count(action_type, reason, {"surface": surface}, who or {}, address)

    def count(
        self,
        action_type: str,
        reason: str,
        details: Mapping[str, str],
        fields: Json,
        address: str | None = None,
    ) -> None:
        caller: str = fields.get("sandbox_id") or fields.get("username") or ""
        kind = (action_type, reason, tuple(details.items()), caller)
        is_first = kind not in self._windows
        if is_first:
            self._windows[kind] = _Window(self._timer(kind), fields)
        window = self._windows[kind]
        window.count += 1
        if address is not None and len(window.addresses) < _MAX_ADDRESSES:
            window.addresses.add(address)
        if is_first:
            self._record(kind, window)

    def close(self) -> None:
        for kind, window in self._windows.items():
            window.timer.cancel()
            if window.count:
                self._record(kind, window)
        self._windows.clear()

    def _timer(self, kind: _Kind) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_WINDOW_SECONDS, self._end_window, kind)

    def _end_window(self, kind: _Kind) -> None:
        window = self._windows[kind]
        if not window.count:
            del self._windows[kind]
            return
        window.timer = self._timer(kind)
        if not self._log.failing:  # While the log is down, only count, so memory stays bounded.
            self._record(kind, window)

    def _record(self, kind: _Kind, window: _Window) -> None:
        action_type, reason, given, _ = kind
        details: Json = {**dict(given), "count": window.count}
        if window.addresses:
            details["addresses"] = sorted(window.addresses)
        self._log.append_nowait(records.refusal(action_type, reason, details, window.fields))
        window.count, window.addresses = 0, set()
