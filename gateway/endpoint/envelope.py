"""Parses the body of a request into JSON-RPC messages. The bytes themselves go no further."""

from dataclasses import dataclass
from typing import Any

from gateway import protocol
from gateway.endpoint.refusals import Refusal
from gateway.protocol import Json, RequestId, RpcError
from gateway.settings import Settings

MAX_BATCH = 100


@dataclass(slots=True)
class Message:
    """A request, a notification (no id), or the answer to one of our questions (no method)."""

    id: RequestId | None
    method: str
    params: Json
    answer: Json | RpcError | None = None

    @property
    def claims_stateless(self) -> bool:
        return protocol.META_VERSION in protocol.as_object(self.params.get("_meta"))


def parse_json(body: bytes, settings: Settings) -> Any:
    limit = settings.max_json_brackets  # Arrays and objects are what is costly to decode.
    if len(body) > limit and body.count(b"[") + body.count(b"{") > limit:
        problem = settings.exceeded("max_json_brackets", "the JSON has too many opening brackets")
        raise Refusal(413, problem.message)
    try:
        return protocol.decode_within(body, settings.max_json_depth)
    except RecursionError:
        problem = settings.exceeded("max_json_depth", "the JSON nests too deeply")
        raise Refusal(400, problem.message) from None
    except protocol.MALFORMED as error:
        raise Refusal(400, f"Parse error: {error}"[:200], protocol.PARSE_ERROR) from None


def parse_message(value: Any) -> Message:
    if not isinstance(value, dict) or value.get("jsonrpc") != "2.0":
        raise _invalid('a message must be an object with "jsonrpc": "2.0"')
    request_id = id_of(value)
    if request_id is None and "id" in value and "error" not in value:
        raise _invalid('"id" must be a string or a whole number')
    if "method" not in value:
        if value.get("error") is not None:
            return Message(request_id, "", {}, RpcError.received(value["error"]))
        if isinstance(value.get("result"), dict):
            return Message(request_id, "", {}, value["result"])
    method, params = value.get("method"), value.get("params")
    if not isinstance(method, str) or not method:
        raise _invalid('"method" must be a string')
    if params is not None and not isinstance(params, dict):
        raise Refusal(400, '"params" must be an object', protocol.INVALID_PARAMS)
    if request_id is None and not method.startswith("notifications/"):
        raise _invalid('a request needs an "id"')
    return Message(request_id, method, params or {})


def id_of(value: Any) -> RequestId | None:
    request_id = protocol.as_object(value).get("id")
    return request_id if type(request_id) in (int, str) else None


def _invalid(problem: str) -> Refusal:
    return Refusal(400, f"Invalid request: {problem}")
