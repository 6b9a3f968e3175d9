"""What both eras answer alike."""

from collections.abc import Awaitable, Callable

from gateway import __version__, protocol
from gateway.audit.floods import FloodRecorder
from gateway.endpoint.meters import Exchange
from gateway.errors import GatewayError, LimitExceeded
from gateway.protocol import Json, RpcError
from gateway.sandboxes.sandbox import Sandbox
from gateway.tasks import log_crash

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


async def outcome_of(
    work: Callable[[], Awaitable[Json]], exchange: Exchange, floods: FloodRecorder
) -> Json | RpcError:
    """The one place where a failure of any kind becomes a JSON-RPC error."""
    try:
        exchange.meter.require_reading()
        result = await work()
        exchange.meter.require_reading()
    except LimitExceeded as error:
        floods.note("request_refusal", "mcp", error.message, exchange.address, exchange.sandbox.who)
        return RpcError.of(error)
    except (RpcError, GatewayError) as error:
        return RpcError.of(error)
    except Exception as error:
        log_crash("a request", error)
        return RpcError(protocol.INTERNAL_ERROR, "the gateway failed; see its log")
    return result


def status_of(outcome: Json | RpcError) -> int:
    is_limit = isinstance(outcome, RpcError) and outcome.code == LimitExceeded.status
    return LimitExceeded.status if is_limit else 200


def log_level_in(value: object) -> str:
    if not isinstance(value, str) or value not in protocol.LOG_LEVELS:
        problem = f"the log level must be one of {', '.join(protocol.LOG_LEVELS)}"
        raise RpcError(protocol.INVALID_PARAMS, problem)
    return value
