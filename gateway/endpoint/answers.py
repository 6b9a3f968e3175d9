"""What both eras answer alike."""

import logging
from collections.abc import Awaitable, Callable

from gateway import __version__, protocol
from gateway.audit.floods import FloodRecorder
from gateway.endpoint.envelope import Message
from gateway.endpoint.meters import Exchange
from gateway.errors import GatewayError, LimitExceeded
from gateway.gate.client import Client
from gateway.gate.methods import METHODS
from gateway.protocol import Json, RpcError
from gateway.sandboxes.sandbox import Sandbox
from gateway.tasks import log_crash
from gateway.telemetry import logs
from gateway.telemetry.metrics import OTHER
from gateway.telemetry.steps import Step, Telemetry

logger = logging.getLogger(__name__)

Work = Callable[[], Awaitable[Json]]

_VERSIONS = (*protocol.HANDSHAKE_VERSIONS, protocol.STATELESS_VERSION)
CAPABILITIES = {
    "logging": {},
    "completions": {},
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
}


def server_info(sandbox: Sandbox) -> Json:
    return {"name": f"mcp-gateway-{sandbox.name}", "version": __version__}


def greeting(instructions: str) -> Json:
    return {"capabilities": CAPABILITIES} | ({"instructions": instructions} if instructions else {})


class Answers:
    def __init__(self, floods: FloodRecorder, telemetry: Telemetry) -> None:
        self._floods = floods
        self._telemetry = telemetry

    async def outcome_of(
        self, work: Work, exchange: Exchange, client: Client, message: Message
    ) -> Json | RpcError:
        """The one place where a failure of any kind becomes a JSON-RPC error."""
        outcome: Json | RpcError
        method = message.method if message.method in METHODS else OTHER
        with self._telemetry.request(method, client.trace) as step:
            if span := step.span:
                span.describe(_attributes(method, exchange, message))
                client.span, client.trace = span, span.carrier
            if client.trace:  # Each request has a task, and so a context, of its own.
                logs.traceparent.set(client.trace["traceparent"])
            try:
                exchange.meter.require_reading()
                outcome = await work()
                exchange.meter.require_reading()
            except LimitExceeded as error:
                who = exchange.sandbox.who
                self._floods.note("request_refusal", "mcp", error.message, exchange.address, who)
                outcome = RpcError.of(error)
            except (RpcError, GatewayError) as error:
                outcome = RpcError.of(error)
            except Exception as error:
                log_crash("a request", error)
                outcome = RpcError(protocol.INTERNAL_ERROR, "the gateway failed; see its log")
            step.gave(outcome)
        if logger.isEnabledFor(logging.DEBUG):
            _log_request(method, exchange.sandbox.name, step)
        return outcome


def _attributes(method: str, exchange: Exchange, message: Message) -> dict[str, str | None]:
    version = exchange.headers.get("mcp-protocol-version")
    return {
        "mcp.method.name": method,
        "mcp.protocol.version": version if version in _VERSIONS else None,
        "jsonrpc.request.id": str(message.id) if isinstance(message.id, int) else None,
        "network.transport": "tcp",
        "client.address": exchange.address,
        "cedargate.sandbox": exchange.sandbox.name,
    }


def _log_request(method: str, sandbox: str, step: Step) -> None:
    status, milliseconds = step.error_type or "ok", round(step.seconds * 1000, 1)
    fields = {"method": method, "sandbox": sandbox, "status": status, "duration_ms": milliseconds}
    logger.debug("%s from %s: %s in %s ms", *fields.values(), extra={"fields": fields})


def status_of(outcome: Json | RpcError) -> int:
    is_limit = isinstance(outcome, RpcError) and outcome.code == LimitExceeded.status
    return LimitExceeded.status if is_limit else 200


def log_level_in(value: object) -> str:
    if not isinstance(value, str) or value not in protocol.LOG_LEVELS:
        problem = f"the log level must be one of {', '.join(protocol.LOG_LEVELS)}"
        raise RpcError(protocol.INVALID_PARAMS, problem)
    return value
