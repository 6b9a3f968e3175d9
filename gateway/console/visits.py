"""One request for a page: who makes it, what they sent, and the ways to answer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gateway.admin.operators import Operator, PermissionMissing
from gateway.console.rendering import render
from gateway.errors import GatewayError, InvalidInput
from gateway.keys import Keys

Form = ImmutableMultiDict[str, str]

SESSION_COOKIE = "cedargate_session"
_NEWS_COOKIE = "cedargate_news"
_NOBODY = Operator("", ())


@dataclass
class Visit:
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
