"""One request for a page: who makes it, what they sent, and the ways to answer.

What each page passes before its code runs: host, session, permission, size and CSRF.
"""

import hmac
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.admin.routing import read_body
from gateway.audit.refusals import RefusalAggregator
from gateway.console.rendering import HEADERS, render
from gateway.console.sessions import SESSION, ConsoleSessions
from gateway.endpoint.auth import AllowedHosts
from gateway.errors import Forbidden, GatewayError, InvalidInput, Unavailable
from gateway.keys import Keys
from gateway.operators.permissions import Operator, Permission, PermissionMissing
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.tasks import log_crash

Form = ImmutableMultiDict[str, str]

SESSION_COOKIE = "cedargate_session"
_NEWS_COOKIE = "cedargate_news"
_NOBODY = Operator("", ())


@dataclass
class PageRequest:
    request: Request
    keys: Keys
    is_secure: bool
    operator: Operator = _NOBODY
    csrf_token: str = ""
    form: Form = field(default_factory=Form)
    error: GatewayError | None = None

    def path(self, name: str) -> str:
        return str(self.request.path_params[name])

    def text(self, name: str) -> str:
        return str(self.form.get(name, "")).strip()

    def texts(self, name: str) -> list[str]:
        return [str(value) for value in self.form.getlist(name)]

    def names(self, name: str) -> list[str]:
        """A field that holds several names, with commas or lines between."""
        parts = self.text(name).replace(",", "\n").splitlines()
        return [part.strip() for part in parts if part.strip()]

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """If the block fails, go on after it, and show the form again with the fault marked."""
        try:
            yield
        except PermissionMissing:
            raise
        except GatewayError as error:
            self.error = error
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            self.error = InvalidInput(f"{name}: {fault['msg']}", field=name)

    def page(self, template: str, /, **values: Any) -> Response:
        sealed = self.request.cookies.get(_NEWS_COOKIE, "")
        is_poll = "x-live" in self.request.headers
        news = None if is_poll else self.keys.state.open(sealed, _NEWS_COOKIE)
        common = {
            "operator": self.operator,
            "csrf_token": self.csrf_token,
            "here": self.request.url.path,
            "form": self.form,
            "error": self.error,
            "fault": self.error.details.get("field") if self.error else None,
            "news": news and news.decode(),
        }
        response = render(template, self.error.status if self.error else 200, common | values)
        if news:
            response.delete_cookie(_NEWS_COOKIE)
        return response

    def go(self, path: str, news: str = "") -> Response:
        """Redirect after a change. The next page shows the news, once."""
        response: Response = RedirectResponse(path, 303)
        if "x-keeps-values" in self.request.headers:  # The script goes there by itself.
            response = Response(status_code=204, headers={"Location": path})
        if news:
            sealed = self.keys.state.seal(news[:600].encode(), _NEWS_COOKIE)
            self.set_cookie(response, _NEWS_COOKIE, sealed, max_age=60)
        return response

    def set_cookie(
        self, response: Response, name: str, value: str, max_age: int | None = None
    ) -> None:
        # Lax, not Strict: a provider's redirect must arrive with the session. No GET changes state
        # without a single-use value of its own.
        response.set_cookie(
            name, value, max_age, secure=self.is_secure, httponly=True, samesite="lax"
        )


@contextmanager
def about_field(name: str) -> Iterator[None]:
    """Blames this field for a failure that does not name one."""
    try:
        yield
    except GatewayError as error:
        error.details.setdefault("field", name)
        raise


Handler = Callable[[PageRequest], Awaitable[Response]]

_MAX_FIELDS = 5000
_MAX_SIGN_IN_BYTES = 64 << 10


class Pages:
    def __init__(
        self,
        sessions: ConsoleSessions,
        snapshot: Snapshot,
        refusals: RefusalAggregator,
        keys: Keys,
        settings: Settings,
    ) -> None:
        self.routes: list[Route] = []
        self._sessions = sessions
        self._snapshot = snapshot
        self._refusals = refusals
        self._keys = keys
        self._settings = settings
        self._hosts = AllowedHosts(settings.own_hosts)

    def get(self, path: str, permission: Permission | None) -> Callable[[Handler], Handler]:
        return self._route("GET", path, permission)

    def post(self, path: str, permission: Permission | None) -> Callable[[Handler], Handler]:
        return self._route("POST", path, permission)

    def base_url(self, visit: PageRequest) -> str:
        return (self._settings.public_url or str(visit.request.base_url)).rstrip("/")

    def note_refusal(self, visit: PageRequest, action_type: str, reason: str) -> None:
        client, name = visit.request.client, visit.operator.name
        who = {"username": name} if name else None
        self._refusals.note(action_type, "console", reason, client.host if client else "", who)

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
        visit = PageRequest(request, self._keys, is_secure)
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

    async def _identify(self, visit: PageRequest, permission: Permission) -> bool:
        opened = await self._sessions.open(visit.request.cookies.get(SESSION_COOKIE, ""), SESSION)
        if opened is None:
            return False
        ticket, visit.operator = opened
        visit.csrf_token = self._sessions.csrf_token(ticket)
        visit.operator.require(permission)
        return True

    async def _read_form(self, visit: PageRequest, permission: Permission | None) -> None:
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
