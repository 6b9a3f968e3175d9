"""The fields and error codes that differ between the two eras. All else is relayed unchanged."""

import uuid

from gateway import protocol
from gateway.protocol import Era, Json, RpcError, as_object, field

_STATELESS_ONLY = ("resultType", "ttlMs", "cacheScope")
# A list can change with the next policy, and differs between sandboxes.
UNCACHEABLE = {"ttlMs": 0, "cacheScope": "private"}


def definition_for(era: Era, definition: Json) -> Json:
    schema = definition.get("outputSchema")
    if era == "handshake" and schema is not None and as_object(schema).get("type") != "object":
        # Older clients refuse the whole list over one output schema that is not an object's.
        return {key: value for key, value in definition.items() if key != "outputSchema"}
    return definition


def result_for(era: Era, server_era: Era, method: str, result: Json) -> Json:
    if "_meta" in result:
        meta = field(result, "_meta")
        result["_meta"] = protocol.without_owned_meta(meta)
        if meta and not result["_meta"]:
            del result["_meta"]
    if era == "stateless":
        if method == "resources/read":
            return UNCACHEABLE | result | {"cacheScope": "private"}
    elif server_era == "stateless":
        result = {key: value for key, value in result.items() if key not in _STATELESS_ONLY}
        structured = result.get("structuredContent")
        if structured is not None and bytes(memoryview(structured)[:1]) != b"{":
            result["structuredContent"] = {"result": structured}
    return result


def error_for(era: Era, server_era: Era, method: str, error: RpcError) -> RpcError:
    code = error.code
    if method == "resources/read" and era != server_era:
        if code == not_found_code(server_era):
            code = not_found_code(era)
    elif era == "handshake" and code == protocol.MISSING_CAPABILITY:
        code = protocol.INVALID_REQUEST
    return error if code == error.code else RpcError.received(error.body | {"code": code})


def not_found_code(era: Era) -> int:
    return protocol.RESOURCE_NOT_FOUND if era == "handshake" else protocol.INVALID_PARAMS


def question_for(era: Era, params: Json) -> Json:
    """The params of a server's request. Only handshake versions have an `elicitationId`."""
    params = without_owned(params)
    if params.get("mode") != "url":
        return params
    if era == "handshake":
        return {"elicitationId": str(uuid.uuid4())} | params
    return {key: value for key, value in params.items() if key != "elicitationId"}


def without_owned(message: Json) -> Json:
    """Without the `_meta` keys that the gateway sets itself."""
    if "_meta" not in message:
        return message
    rest = {key: value for key, value in message.items() if key != "_meta"}
    meta = protocol.without_owned_meta(message["_meta"])
    return rest | {"_meta": meta} if meta else rest
