"""What each page passes before its code runs: host, session, permission, size and CSRF."""

import hmac
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, quote, urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.admin.operators import PermissionMissing
from gateway.admin.permissions import Permission
from gateway.admin.routing import read_body
from gateway.audit.floods import FloodRecorder
from gateway.console.rendering import HEADERS
from gateway.console.sessions import SESSION, Sessions
from gateway.console.visits import SESSION_COOKIE, Form, Visit
from gateway.endpoint.hosts import Hosts
from gateway.errors import Forbidden, GatewayError, InvalidInput, Unavailable
from gateway.keys import Keys
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.tasks import log_crash

Handler = Callable[[Visit], Awaitable[Response]]

_MAX_FIELDS = 5000
_MAX_SIGN_IN_BYTES = 64 << 10


class Pages:
    def __init__(
        self,
        sessions: Sessions,
        snapshot: Snapshot,
        floods: FloodRecorder,
        keys: Keys,
        settings: Settings,
    ) -> None:
        self.routes: list[Route] = []
        self._sessions = sessions
        self._snapshot = snapshot
        self._floods = floods
        self._keys = keys
        self._settings = settings
        self._hosts = Hosts(settings.own_hosts)

    def get(self, path: str, permission: Permission | None) -> Callable[[Handler], Handler]:
        return self._route("GET", path, permission)

    def post(self, path: str, permission: Permission | None) -> Callable[[Handler], Handler]:
        return self._route("POST", path, permission)

    def base_url(self, visit: Visit) -> str:
        return (self._settings.public_url or str(visit.request.base_url)).rstrip("/")

    def note_refusal(self, visit: Visit, action_type: str, reason: str) -> None:
        client, name = visit.request.client, visit.operator.name
        who = {"username": name} if name else None
        self._floods.note(action_type, "console", reason, client.host if client else "", who)

    def _route(
        self, verb: str, path: str, permission: Permission | None
    ) -> Callable[[Handler], Handler]:
        """With no permission, the page is one of those that sign somebody in."""

        def register(handle: Handler) -> Handler:
            async def answer(request: Request) -> Response:
                response = await self._answer(request, permission, handle)
                response.headers.update(HEADERS)
                return response

            self.routes.append(Route(path, answer, methods=[verb], include_in_schema=False))
            return handle

        return register

    async def _answer(
        self, request: Request, permission: Permission | None, handle: Handler
    ) -> Response:
        is_secure = (self._settings.public_url or str(request.url)).lower().startswith("https")
        visit = Visit(request, self._keys, is_secure)
        try:
            if problem := self._hosts.problem({"host": request.headers.get("host", "")}):
                raise Forbidden(problem)
            await self._snapshot.refresh()
            if permission and not await self._identify(visit, permission):
                back = f"{request.url.path}?{request.url.query}".rstrip("?")
                query = f"?next={quote(back)}" if request.method == "GET" and back != "/" else ""
                return visit.go(f"/sign-in{query}")
            if request.method == "POST":
                await self._read_form(visit, permission)
            return await handle(visit)
        except PermissionMissing as refusal:
            self.note_refusal(visit, "authorization", refusal.message)
            visit.error = refusal
        except GatewayError as error:
            visit.error = error
        except Exception as error:
            log_crash("a page", error)
            visit.error = Unavailable("the gateway failed; see its log")
        return visit.page("problem.html")

    async def _identify(self, visit: Visit, permission: Permission) -> bool:
        opened = await self._sessions.open(visit.request.cookies.get(SESSION_COOKIE, ""), SESSION)
        if opened is None:
            return False
        ticket, visit.operator = opened
        visit.csrf_token = self._sessions.csrf_token(ticket)
        visit.operator.require(permission)
        return True

    async def _read_form(self, visit: Visit, permission: Permission | None) -> None:
        request, settings = visit.request, self._settings
        limit, setting = settings.max_request_bytes, "max_request_bytes"
        if permission is None:
            limit = min(limit, _MAX_SIGN_IN_BYTES)
        elif request.url.path.startswith("/policy"):  # Escaping can triple a revision's size.
            limit, setting = limit + 3 * settings.max_revision_bytes, "max_revision_bytes"
        body = await read_body(request, limit, settings.exceeded(setting, "the form is too large"))
        try:
            visit.form = Form(
                parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
            )
        except ValueError:
            raise InvalidInput("the form is not UTF-8, or has too many fields") from None
        has_token = hmac.compare_digest(visit.text("csrf").encode(), visit.csrf_token.encode())
        if not has_token or not self._is_from_own_page(request):
            self.note_refusal(visit, "authorization", "the form is not from one of our pages")
            raise Forbidden("this form is not from a current page of the gateway; reload the page")

    def _is_from_own_page(self, request: Request) -> bool:
        """Other ports of one host share its cookies, so the whole origin counts."""
        own = (request.headers.get("host"), urlsplit(self._settings.public_url or "").netloc)
        origin = request.headers.get("origin")
        return origin is None or origin.partition("://")[2] in filter(None, own)
