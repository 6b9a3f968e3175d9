"""Records how a forwarded call ended."""

import asyncio
import time
from types import TracebackType

from msgspec import Raw

from gateway import protocol
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import GatewayError
from gateway.protocol import Json, RpcError, asks_for_input
from gateway.upstream.failures import ServerFailure

_INHERITED = ("sandbox_id", "sandbox", "profile", "username", "agent", "resource_id", "trace_id")


class OutcomeRecorder:
    """Records how an allowed call ended. As a context manager, it does so on every way out."""

    def __init__(self, log: AuditLog, decision: Record) -> None:
        self._log = log
        self._decision = decision
        self._details: Json = {"status": "ok", "size_bytes": 0}
        self._started = time.perf_counter()

    def __enter__(self) -> "OutcomeRecorder":
        return self

    def __exit__(
        self, _kind: object, error: BaseException | None, _traceback: TracebackType | None
    ) -> None:
        self.record(error)

    def returned(self, result: Json) -> None:
        for value in result.values():
            raw = value if isinstance(value, Raw) else protocol.encode(value)
            self._details["size_bytes"] += len(raw)
        if protocol.field(result, "isError") is True:
            self._details["status"] = "tool_error"
        if asks_for_input(result):
            self._details["input_required"] = True
        self.ended(None)

    def ended(self, error: BaseException | None) -> None:
        """The server's part is over. What comes later, such as withholding, is no outcome."""
        if "duration_ms" not in self._details:
            self._details |= _status_of(error) if error else {}
            self._details["duration_ms"] = round((time.perf_counter() - self._started) * 1000, 3)

    def record(self, error: BaseException | None) -> None:
        self.ended(error)
        decision, details = self._decision, self._details
        decided = decision[decision["action_type"]]
        details |= {key: decided[key] for key in ("server", "tool") if key in decided}
        fields = {key: decision[key] for key in _INHERITED if key in decision}
        fields["parent_event_id"] = decision["audit_event_id"]
        action_type = "tool_execution" if "tool" in decided else "request_execution"
        self._log.append_nowait(records.record("EXECUTION", action_type, details, fields))


def _status_of(error: BaseException) -> Json:
    # Never the text of the error: a server's may quote the arguments.
    if isinstance(error, asyncio.CancelledError):
        return {"status": "cancelled"}
    if isinstance(error, RpcError):
        return {"status": "protocol_error", "error_code": error.code}
    if isinstance(error, ServerFailure):
        return {"status": error.outcome}
    return {"status": "unavailable" if isinstance(error, GatewayError) else "protocol_error"}
