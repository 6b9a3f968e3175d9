"""JSON-RPC with a client, as far as it is the same in every protocol version."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from gateway import __version__, protocol
from gateway.audit.refusals import RefusalAggregator
from gateway.endpoint.keep_alive import KeepAlive
from gateway.endpoint.limits import Exchange
from gateway.errors import GatewayError, LimitExceeded
from gateway.gate.context import RequestContext
from gateway.gate.methods import METHODS, is_authorized
from gateway.json_limits import check_json_limits
from gateway.protocol import INVALID_REQUEST, Json, RequestId, RpcError
from gateway.sandboxes.sandbox import Sandbox
from gateway.settings import Settings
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
MAX_BATCH = 100


class HttpError(RpcError):
    """A JSON-RPC error that is sent with an HTTP error status."""

    def __init__(
        self, status: int, message: str, code: int = INVALID_REQUEST, data: Any = None
    ) -> None:
        super().__init__(code, message, data)
        self.status = status


@dataclass(slots=True)
class ClientMessage:
    """A request, a notification (no id), or a response to a request of ours (no method)."""

    id: RequestId | None
    method: str
    params: Json
    answer: Json | RpcError | None = None

    @property
    def claims_stateless(self) -> bool:
        return protocol.META_VERSION in protocol.as_object(self.params.get("_meta"))


def parse_json(body: bytes, settings: Settings) -> Any:
    """The client's bytes go no further: a server gets only the parsed values."""
    try:
        check_json_limits(body, settings)
        return protocol.decode_within(body, settings.max_json_depth)
    except LimitExceeded as error:
        raise HttpError(413, error.message) from None
    except RecursionError:
        problem = settings.exceeded("max_json_depth", "the JSON nests too deeply")
        raise HttpError(400, problem.message) from None
    except protocol.MALFORMED as error:
        raise HttpError(400, f"Parse error: {error}"[:200], protocol.PARSE_ERROR) from None


def parse_message(value: Any) -> ClientMessage:
    if not isinstance(value, dict) or value.get("jsonrpc") != "2.0":
        raise _invalid('a message must be an object with "jsonrpc": "2.0"')
    request_id = id_of(value)
    if request_id is None and "id" in value and "error" not in value:
        raise _invalid('"id" must be a string or a whole number')
    if "method" not in value:
        if value.get("error") is not None:
            return ClientMessage(request_id, "", {}, RpcError.received(value["error"]))
        if isinstance(value.get("result"), dict):
            return ClientMessage(request_id, "", {}, value["result"])
    method, params = value.get("method"), value.get("params")
    if not isinstance(method, str) or not method:
        raise _invalid('"method" must be a string')
    if params is not None and not isinstance(params, dict):
        raise HttpError(400, '"params" must be an object', protocol.INVALID_PARAMS)
    if request_id is None and not method.startswith("notifications/"):
        raise _invalid('a request needs an "id"')
    return ClientMessage(request_id, method, params or {})


def id_of(value: Any) -> RequestId | None:
    request_id = protocol.as_object(value).get("id")
    return request_id if type(request_id) in (int, str) else None


def _invalid(problem: str) -> HttpError:
    return HttpError(400, f"Invalid request: {problem}")


def server_info(sandbox: Sandbox) -> Json:
    return {"name": f"mcp-gateway-{sandbox.name}", "version": __version__}


def server_details(instructions: str) -> Json:
    """What the results of `initialize` and `server/discover` have in common."""
    return {"capabilities": CAPABILITIES} | ({"instructions": instructions} if instructions else {})


class RequestRunner:
    """Runs a request's handler, with its span, metrics, keep-alives and limit on unread bytes."""

    def __init__(
        self, refusals: RefusalAggregator, telemetry: Telemetry, settings: Settings | None = None
    ) -> None:
        self._settings = settings or Settings()
        self._refusals = refusals
        self._telemetry = telemetry

    async def outcome_of(
        self, work: Work, exchange: Exchange, context: RequestContext, message: ClientMessage
    ) -> Json | RpcError:
        """The one place where a failure of any kind becomes a JSON-RPC error."""
        outcome: Json | RpcError
        method = message.method if message.method in METHODS else OTHER
        with self._telemetry.request(method, context.trace) as step:
            if span := step.span:
                span.set_attributes(_attributes(method, exchange, message))
                context.span, context.trace = span, span.carrier
            if context.trace:  # Each request has its own task, and so its own variable.
                logs.traceparent.set(context.trace["traceparent"])
            keep_alive = None
            if is_authorized(method):  # The others wait for no server.
                context.stream = keep_alive = KeepAlive(
                    context.stream, exchange.reply, context.progress_token, self._settings
                )
            try:
                await exchange.limiter.account.turn()  # Here it can already be cancelled.
                exchange.limiter.require_reading()
                outcome = await work()
                await exchange.limiter.account.turn()  # A large result is slow to encode.
                exchange.limiter.require_reading()
            except LimitExceeded as error:
                who = exchange.sandbox.who
                self._refusals.note("request_refusal", "mcp", error.message, exchange.address, who)
                outcome = RpcError.of(error)
            except (RpcError, GatewayError) as error:
                outcome = RpcError.of(error)
            except Exception as error:
                log_crash("a request", error)
                outcome = RpcError(protocol.INTERNAL_ERROR, "the gateway failed; see its log")
            finally:
                if keep_alive:
                    keep_alive.stop()
            step.set_outcome(outcome)
        if logger.isEnabledFor(logging.DEBUG):
            _log_request(method, exchange.sandbox.name, step)
        return outcome


def _attributes(method: str, exchange: Exchange, message: ClientMessage) -> dict[str, str | None]:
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
