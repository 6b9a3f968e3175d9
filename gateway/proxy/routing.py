"""The HTTP headers that version 2026-07-28 requires, which a stdio client does not send."""

import re
from typing import Any

from gateway import protocol, sdk
from gateway.protocol import Json, as_object

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def stateless_version(message: Any) -> Any:
    meta = as_object(as_object(as_object(message).get("params")).get("_meta"))
    return meta.get(protocol.META_VERSION)


class Routing:
    """Derives a request's `Mcp-*` headers from its body and its tool's schema."""

    def __init__(self) -> None:
        self._schemas: dict[str, Any] = {}

    def learn(self, answer: Json) -> None:
        """Remember the schemas in a `tools/list` response. They say which arguments are headers."""
        if isinstance(tools := as_object(answer.get("result")).get("tools"), list):
            listed = map(as_object, tools)
            self._schemas = {str(tool.get("name")): tool.get("inputSchema") for tool in listed}

    def schema_of(self, name: Any) -> Any:
        # SERVER__TOOL is accepted in a call even where only TOOL is listed.
        return self._schemas.get(str(name)) or self._schemas.get(str(name).partition("__")[2])

    async def headers(self, request: Json) -> dict[str, str]:
        method, params = str(request["method"]), request["params"]
        plain = {"mcp-protocol-version": str(stateless_version(request)), "mcp-method": method}
        # What cannot be a header is left out, and the gateway then says what is wrong.
        headers = {name: value for name, value in plain.items() if re.fullmatch(r"[!-~]+", value)}
        if not isinstance(name := params.get(_NAMED_BY.get(method)), str):
            return headers
        await sdk.load("mcp.shared.inbound")
        from mcp.shared import inbound

        headers["mcp-name"] = inbound.encode_header_value(name)
        schema = self.schema_of(name) if method == "tools/call" else None
        if schema and not inbound.find_invalid_x_mcp_header(schema):
            arguments = as_object(params.get("arguments"))
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), arguments)
        return headers
