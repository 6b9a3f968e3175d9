"""Routing for the console, and the request object that its page handlers get.

Before a handler runs, `Pages` checks the host, session, permission, form size and CSRF token.
A handler that changes something ends in a redirect, and `Pages` runs it once for each submission.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict, QueryParams
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.admin.routing import read_body
from gateway.audit.refusals import RefusalAggregator
from gateway.children.pool import ChildPool
from gateway.console.forms import in_plain_words, parse_form
from gateway.console.rendering import HEADERS, render
from gateway.console.sessions import SESSION, ConsoleSessions
from gateway.console.submissions import Submissions
from gateway.endpoint.auth import AllowedHosts, base_url
from gateway.errors import Conflict, Forbidden, GatewayError, NotFound, Unavailable
from gateway.freezes import Freeze
from gateway.keys import Keys
from gateway.operators.permissions import Operator, Permission, PermissionMissing
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.tasks import log_crash

Form = ImmutableMultiDict[str, str]
Handler = Callable[["PageRequest"], Awaitable[Response]]
# What a page needs: a permission, a session of any role, or nothing.
Access = Permission | Literal["session"] | None

SESSION_COOKIE = "cedargate_session"
_NOTICE_COOKIE = "cedargate_news"
_SECRET_COOKIE = "cedargate_shown"
_SECRET_SECONDS = 300
_ANONYMOUS = Operator("", ())
_MAX_SIGN_IN_BYTES = 64 << 10
LARGE_FORM_BYTES = 128 << 10  # Past this, a form would hold up the event loop for too long.


@dataclass
class PageRequest:
    """A request for a console page: the operator, the submitted form, and ways to respond."""

    request: Request
    keys: Keys
    is_secure: bool
    operator: Operator = _ANONYMOUS
    csrf_token: str = ""
    form: Form = field(default_factory=Form)
    error: GatewayError | None = None
    children: ChildPool | None = None
    freezes: Sequence[Freeze] = ()  # For the banner.

    @property
    def query(self) -> QueryParams:
        return self.request.query_params

    @property
    def cookies(self) -> dict[str, str]:
        return self.request.cookies

    @property
    def is_from_program(self) -> bool:
        """Whether a form was posted without a page. Programs read new secrets from the answer."""
        return not self.text("once")

    def path(self, name: str) -> str:
        """A path parameter."""
        return str(self.request.path_params[name])

    def text(self, name: str) -> str:
        """A form field without surrounding white space, or "" if it is absent."""
        return str(self.form.get(name, "")).strip()

    def texts(self, name: str) -> list[str]:
        return [str(value) for value in self.form.getlist(name)]

    def names(self, name: str) -> list[str]:
        """The names in a form field, which commas or line breaks separate."""
        parts = self.text(name).replace(",", "\n").splitlines()
        return [part.strip() for part in parts if part.strip()]

    def require_same(self, identity: str, what: str) -> None:
        """Refuse a form that was made for an earlier holder of a name, such as `the server x`."""
        if self.text("identity") not in ("", identity):
            raise Conflict(
                f"{what} was replaced by another of that name after this page was opened, "
                "so nothing was changed"
            )

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Catch an expected failure into `error`, so that the handler can show the form again.

        Execution continues after the block. A missing permission is not caught.
        """
        try:
            yield
        except PermissionMissing:
            raise
        except GatewayError as error:
            self.error = error
        except ValidationError as error:
            self.error = in_plain_words(error)

    def page(self, template: str, /, **values: Any) -> Response:
        """Render a template, with `error` and any notice from the last redirect."""
        values = self._common_values() | values
        return self._without_notice(render(template, self._status, values), values)

    async def large_page(self, template: str, /, **values: Any) -> Response:
        """Like `page`, but rendered in a child process."""
        assert self.children
        values = self._common_values() | values
        response = await self.children.run(render, template, self._status, values)
        return self._without_notice(response, values)

    @property
    def _status(self) -> int:
        return self.error.status if self.error else 200

    def _common_values(self) -> dict[str, Any]:
        sealed = self.cookies.get(_NOTICE_COOKIE, "")
        is_poll = "x-live" in self.request.headers
        notice = None if is_poll else self.keys.state.open(sealed, _NOTICE_COOKIE)
        tone, _, text = (notice or b"").decode().partition(" ")
        return {
            "operator": self.operator,
            "csrf_token": self.csrf_token,
            "once": secrets.token_hex(16),
            "freezes": self.freezes,
            "here": self.request.url.path,
            "form": self.form,
            "error": self.error,
            "error_field": self.error.details.get("field") if self.error else None,
            "notice": text,
            "notice_tone": tone,
        }

    def _without_notice(self, response: Response, values: dict[str, Any]) -> Response:
        if values["notice"]:
            response.delete_cookie(_NOTICE_COOKIE)
        return response

    def redirect(
        self, path: str, notice: str = "", tone: Literal["good", "info", "warn"] = "good"
    ) -> Response:
        """Redirect after a change. The next page shows the notice, once."""
        response: Response = RedirectResponse(path, 303)
        if "x-fetch" in self.request.headers:  # The page's script navigates by itself.
            response = Response(status_code=204, headers={"Location": path})
        if notice:
            sealed = self.keys.state.seal(f"{tone} {notice[:600]}".encode(), _NOTICE_COOKIE)
            self.set_cookie(response, _NOTICE_COOKIE, sealed, max_age=60)
        return response

    def redirect_with_secret(self, path: str, secret: str) -> Response:
        """Redirect to the page that shows a new secret, which the gateway will not show again.

        It travels in a short-lived cookie, so that a reload finds it, on any replica.
        """
        response = self.redirect(path)
        sealed = self.keys.state.seal(secret.encode(), f"{self.csrf_token} {path}")
        self.set_cookie(response, _SECRET_COOKIE, sealed, _SECRET_SECONDS, path)
        return response

    def secret(self) -> str:
        """What `redirect_with_secret` sent to this page in this session, or else ""."""
        purpose = f"{self.csrf_token} {self.request.url.path}"
        return (self.keys.state.open(self.cookies.get(_SECRET_COOKIE, ""), purpose) or b"").decode()

    def set_cookie(
        self, response: Response, name: str, value: str, max_age: int | None = None, path: str = "/"
    ) -> None:
        # Lax, not Strict: a provider's redirect must arrive with the session. No GET changes state
        # without a single-use value of its own.
        response.set_cookie(
            name, value, max_age, path=path, secure=self.is_secure, httponly=True, samesite="lax"
        )


class Pages:
    """The console's router. Handlers register with `get` or `post`, and name a permission."""

    def __init__(
        self,
        sessions: ConsoleSessions,
        snapshot: Snapshot,
        refusals: RefusalAggregator,
        keys: Keys,
        settings: Settings,
        freezes_for: Callable[[Operator], Sequence[Freeze]] = lambda _: (),
        submissions: Submissions | None = None,
    ) -> None:
        self._submissions = submissions
        self._freezes_for = freezes_for
        self.routes: list[Route] = []
        self._sessions = sessions
        self._snapshot = snapshot
        self._refusals = refusals
        self._keys = keys
        self._settings = settings
        # A pool of its own, so that busy analyses cannot make a form fail.
        self._children = ChildPool.for_analysis(settings)
        self._hosts = AllowedHosts(settings.own_hosts)

    def get(self, path: str, permission: Access) -> Callable[[Handler], Handler]:
        return self._route("GET", path, permission)

    def post(self, path: str, permission: Access) -> Callable[[Handler], Handler]:
        return self._route("POST", path, permission)

    def base_url(self, page_request: PageRequest) -> str:
        return base_url(self._settings, page_request.request)

    def note_refusal(
        self, page_request: PageRequest, action_type: str, reason: str, name: str | None = None
    ) -> None:
        """`name` is that of a person who has no console session."""
        client, name = page_request.request.client, name or page_request.operator.name
        who = {"username": name} if name else None
        self._refusals.note(action_type, "console", reason, client.host if client else "", who)

    async def not_found(self, request: Request) -> Response:
        """The page for an address that no route has, with the menu if there is a session."""

        async def refuse(page_request: PageRequest) -> Response:
            await self._identify(page_request, "session")
            raise NotFound("there is no page at this address")

        return await self._respond(request, None, refuse)

    def _route(self, verb: str, path: str, permission: Access) -> Callable[[Handler], Handler]:
        def register(handle: Handler) -> Handler:
            async def endpoint(request: Request) -> Response:
                return await self._respond(request, permission, handle)

            self.routes.append(Route(path, endpoint, methods=[verb], include_in_schema=False))
            return handle

        return register

    async def _respond(self, request: Request, permission: Access, handle: Handler) -> Response:
        is_secure = (self._settings.public_url or str(request.url)).lower().startswith("https")
        page_request = PageRequest(request, self._keys, is_secure, children=self._children)
        try:
            response = await self._dispatch(page_request, permission, handle)
        except Exception as error:
            page_request.error = self._as_shown(page_request, error)
            response = page_request.page("problem.html")
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _dispatch(
        self, page_request: PageRequest, permission: Access, handle: Handler
    ) -> Response:
        request = page_request.request
        if problem := self._hosts.problem({"host": request.headers.get("host", "")}):
            raise Forbidden(problem)
        await self._snapshot.refresh()
        if permission and not await self._identify(page_request, permission):
            return _to_sign_in(page_request)
        if request.method == "POST":
            body = await self._read_form(page_request, permission)
            if self._submissions and permission and not page_request.is_from_program:
                key = self._keys.digest(request.url.path.encode() + b"\n" + body)
                return await self._submissions.run(key, lambda: handle(page_request))
        return await handle(page_request)

    def _as_shown(self, page_request: PageRequest, error: Exception) -> GatewayError:
        if isinstance(error, PermissionMissing):
            self.note_refusal(page_request, "authorization", error.message)
        if isinstance(error, GatewayError):
            return error
        if isinstance(error, ValidationError):
            return in_plain_words(error)
        log_crash("a page", error)
        return Unavailable("the gateway failed; see its log")

    async def _identify(
        self, page_request: PageRequest, permission: Permission | Literal["session"]
    ) -> bool:
        """Whether there is a session. Raises PermissionMissing if its operator is not allowed."""
        opened = await self._sessions.open(page_request.cookies.get(SESSION_COOKIE, ""), SESSION)
        if opened is None:
            return False
        claims, page_request.operator = opened
        page_request.csrf_token = self._sessions.csrf_token(claims)
        page_request.freezes = self._freezes_for(page_request.operator)
        if permission != "session":
            page_request.operator.require(permission)
        return True

    async def _read_form(self, page_request: PageRequest, permission: Access) -> bytes:
        request, settings = page_request.request, self._settings
        limit, setting = settings.max_request_bytes, "max_request_bytes"
        if permission is None:
            limit = min(limit, _MAX_SIGN_IN_BYTES)
        elif request.url.path.startswith("/policy"):  # Escaping can triple a revision's size.
            limit, setting = limit + 3 * settings.max_revision_bytes, "max_revision_bytes"
        body = await read_body(request, limit, settings.exceeded(setting, "the form is too large"))
        is_large = len(body) > LARGE_FORM_BYTES
        fields = await self._children.run(parse_form, body) if is_large else parse_form(body)
        page_request.form = Form(fields)
        has_token = hmac.compare_digest(
            page_request.text("csrf").encode(), page_request.csrf_token.encode()
        )
        if not has_token or not self._is_from_own_page(request):
            self.note_refusal(
                page_request, "authorization", "the form is not from one of our pages"
            )
            raise Forbidden(
                "this form is not from a current page of the gateway, perhaps because you have "
                "signed in again since; nothing was done, so reload the page and try again"
            )
        return body

    def _is_from_own_page(self, request: Request) -> bool:
        """Compares the port too, since cookies are shared by all ports of a host."""
        own = (request.headers.get("host"), urlsplit(self._settings.public_url or "").netloc)
        origin = request.headers.get("origin")
        return origin is None or origin.partition("://")[2] in filter(None, own)


def _to_sign_in(page_request: PageRequest) -> Response:
    """Says why, and returns afterwards to the page, which for a form is the one that held it."""
    request = page_request.request
    is_form = request.method == "POST"
    page = urlsplit(request.headers.get("referer", "/") if is_form else str(request.url))
    back = f"{page.path}?{page.query}".rstrip("?")
    why = ""
    if is_form:
        why = "Your session has ended, so nothing was changed. Sign in to return to the form."
    elif SESSION_COOKIE in request.cookies:
        why = "Your session has ended. Sign in to go on."
    query = "" if back == "/" else f"?next={quote(back)}"
    return page_request.redirect(f"/sign-in{query}", why, "info")


@contextmanager
def about_field(name: str) -> Iterator[None]:
    """Attach this form field's name to any failure in the block that names no field."""
    try:
        yield
    except GatewayError as error:
        error.details.setdefault("field", name)
        raise
