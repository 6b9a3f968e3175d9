"""A JSON-RPC error that has an HTTP status of its own."""

from typing import Any

from gateway.protocol import INVALID_REQUEST, RpcError


class Refusal(RpcError):
    def __init__(
        self, status: int, message: str, code: int = INVALID_REQUEST, data: Any = None
    ) -> None:
        super().__init__(code, message, data)
        self.status = status
