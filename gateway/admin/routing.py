"""The checks that run before an admin route parses its body: token, permission and body size.

Every route names its permission:

    router = admin_router("servers")

    @router.delete("/servers/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def remove_server(name: str, caller: Caller) -> None: ...
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response, params
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gateway.admin.problems import RESPONSES, problem
from gateway.audit.refusals import RefusalAggregator
from gateway.errors import GatewayError, InvalidInput, Unauthenticated
from gateway.json_limits import has_more_punctuation
from gateway.operators.identities import Identities
from gateway.operators.permissions import Operator, Permission, PermissionMissing
from gateway.protocol import MALFORMED, decode
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.tasks import log_crash

_bearer = HTTPBearer(auto_error=False, scheme_name="OperatorToken")


@dataclass(frozen=True)
class RequiredPermission:
    """A route's permission, and whether its body may be as large as a policy revision."""

    permission: Permission
    carries_revision: bool

    async def __call__(self, _: Annotated[object, Depends(_bearer)]) -> None:
        """Only declares the bearer token to OpenAPI.

        AdminAuth does the checking, since FastAPI runs dependencies after it has parsed the body.
        """


def needs(permission: Permission, *, carries_revision: bool = False) -> params.Depends:
    return params.Depends(RequiredPermission(permission, carries_revision))


async def _caller(request: Request) -> Operator:
    operator: Operator = request.state.operator
    return operator


Caller = Annotated[Operator, Depends(_caller)]


class BufferedRequest(Request):
    """A request whose body has already been read, within the size limit."""

    def __init__(self, request: Request, content: bytes) -> None:
        super().__init__(request.scope, request.receive)
        self._content = content

    async def stream(self) -> AsyncGenerator[bytes, None]:
        yield self._content


class AdminAuth:
    """Authenticates and authorizes admin requests, limits their size, and records refusals."""

    def __init__(
        self,
        identities: Identities,
        snapshot: Snapshot,
        refusals: RefusalAggregator,
        settings: Settings,
    ) -> None:
        self._identities = identities
        self._snapshot = snapshot
        self._refusals = refusals
        self._settings = settings

    async def admit(
        self,
        request: Request,
        required: RequiredPermission,
        handle: Callable[[Request], Awaitable[Response]],
    ) -> Response:
        await self._snapshot.refresh()  # Another process may just have changed something.
        address = request.client.host if request.client else ""
        operator = request.state.operator = await self._identify(request, address)
        try:
            operator.require(required.permission)
            return await handle(BufferedRequest(request, await self._read(request, required)))
        except PermissionMissing as refusal:
            who = {"username": operator.name}
            self._refusals.note("authorization", "admin", refusal.message, address, who)
            raise

    async def _identify(self, request: Request, address: str) -> Operator:
        try:
            if (given := await _bearer(request)) is None:
                raise Unauthenticated("there is no token")
            return await self._identities.of_bearer(given.credentials)
        except Unauthenticated as refusal:
            self._refusals.note("authentication", "admin", refusal.message, address)
            advice = "send an operator's token as `Authorization: Bearer`"
            raise Unauthenticated(f"{refusal.message}; {advice}") from None

    async def _read(self, request: Request, required: RequiredPermission) -> bytes:
        setting, limit = "max_request_bytes", self._settings.max_request_bytes
        if required.carries_revision:  # A revision has its own limit, and JSON escapes enlarge it.
            setting, limit = "max_revision_bytes", 2 * self._settings.max_revision_bytes + limit
        content = await read_body(
            request, limit, self._settings.exceeded(setting, "the body is too large")
        )
        # One of these comes before each key and each value.
        if has_more_punctuation(content, b",:[{", self._settings.max_admin_values):
            too_many = self._settings.exceeded("max_admin_values", "the body has too many values")
            too_many.status = 413
            raise too_many
        try:
            decode(content or b"null")  # FastAPI would accept text that cannot be stored.
        except MALFORMED:
            raise InvalidInput("the body is not JSON in UTF-8, or is nested too deeply") from None
        return content


async def read_body(request: Request, limit: int, too_large: GatewayError) -> bytes:
    """Read a body of at most `limit` bytes. Beyond that, raise `too_large` with status 413."""
    too_large.status = 413
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > limit:
                raise too_large
    except ClientDisconnect:
        raise InvalidInput("the body was cut off") from None
    return bytes(content)


class _AdminRoute(APIRoute):
    """A route that runs behind AdminAuth. It cannot be defined without a permission."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        found = [
            one.dependency
            for one in self.dependencies
            if isinstance(one.dependency, RequiredPermission)
        ]
        if len(found) != 1:
            raise TypeError(f"{self.path} must name one permission with needs()")

        async def guarded(request: Request) -> Response:
            auth: AdminAuth = request.app.state.admin_auth
            try:
                response = await auth.admit(request, found[0], handle)
            except (GatewayError, HTTPException, RequestValidationError):
                raise
            except Exception as error:
                log_crash(f"{request.method} {self.path}", error)
                return problem(500, "the gateway failed; see its log")
            response.headers["Cache-Control"] = "no-store"
            return response

        return guarded


def admin_router(noun: str, prefix: str = "/api/v1") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[noun],
        route_class=_AdminRoute,
        responses=RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
