"""Errors as RFC 9457 problem details. None repeats a request's values, which may be secret."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from gateway.errors import GatewayError
from gateway.protocol import encode

MEDIA_TYPE = "application/problem+json"
_MAX_NAMED_FIELDS = 10


class Problem(BaseModel):
    """An RFC 9457 error. It may add `field`, `findings`, `stderr`, `rule` or `permission`."""

    model_config = ConfigDict(extra="allow")

    type: str = "about:blank"
    title: str
    status: int
    detail: str


_DESCRIBED = {"content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused", **_DESCRIBED},
    "5XX": {"description": "The gateway or a server failed", **_DESCRIBED},
}


def problem(
    status: int, detail: str, more: Mapping[str, Any] = {}, headers: Mapping[str, str] | None = None
) -> Response:
    members = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail).model_dump()
    return Response(encode({**more, **members}), status, headers, MEDIA_TYPE)


def http_problem(request: Request, error: HTTPException) -> Response:
    detail = error.detail
    if error.status_code in (404, 405) and not request.scope["path"].startswith("/api/"):
        detail += "; an MCP client connects to /mcp, by Streamable HTTP"
    return problem(error.status_code, detail, headers=error.headers)


def install_problems(app: FastAPI) -> None:
    @app.exception_handler(GatewayError)
    async def on_gateway_error(_: Request, error: GatewayError) -> Response:
        challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
        return problem(error.status, error.message, error.details, challenge)

    @app.exception_handler(HTTPException)
    async def on_http_exception(request: Request, error: HTTPException) -> Response:
        return http_problem(request, error)

    @app.exception_handler(RequestValidationError)
    async def on_validation_error(_: Request, error: RequestValidationError) -> Response:
        errors = [
            (".".join(str(part)[:80] for part in one["loc"][1:] or one["loc"]), one["msg"])
            for one in error.errors()[:_MAX_NAMED_FIELDS]
        ]
        detail = "; ".join(f"{field}: {message}" for field, message in errors)
        return problem(422, detail, {"field": errors[0][0]})
