"""The pages on which a person signs an agent in: to the provider, back, and to consent."""

import secrets
from datetime import timedelta
from urllib.parse import parse_qsl

from msgspec import Struct, msgpack
from starlette.responses import RedirectResponse, Response

from gateway import clock
from gateway.admin.authorization_server import AUTHORIZE_PATH, secure_base_url
from gateway.console.code_flow import CALLBACK_PATH, CodeFlow
from gateway.console.rendering import HEADERS
from gateway.console.routing import PageRequest, Pages
from gateway.errors import Forbidden, Unauthenticated
from gateway.identity.clients import AuthorizationRequest, Clients
from gateway.identity.sign_ins import CONSENT_SECONDS, Person, SignIns
from gateway.operators.identities import Identities
from gateway.protocol import Json
from gateway.settings import Settings

_CONSENT_PATH = "/oauth/consent"
_BROWSER_COOKIE = "cedargate_browser"
# Browsers apply `form-action` to the redirects after a form too, and these lead to the agent.
_POLICY = HEADERS["Content-Security-Policy"].replace("form-action 'self'; ", "")


class _Question(Struct, frozen=True):
    """What a consent page asks. Its form holds this, sealed for one browser."""

    person: Person
    asked: AuthorizationRequest
    expires_at: str


class Consent:
    """The authorization endpoint. The provider says who the person is, and the person decides."""

    def __init__(
        self,
        pages: Pages,
        flow: CodeFlow,
        identities: Identities,
        clients: Clients,
        sign_ins: SignIns,
        settings: Settings,
    ) -> None:
        self._pages = pages
        self._flow = flow
        self._identities = identities
        self._clients = clients
        self._sign_ins = sign_ins
        self._settings = settings

    def add_pages(self) -> None:
        self._pages.get(AUTHORIZE_PATH, None)(self._authorize)
        self._pages.post(_CONSENT_PATH, None)(self._answer)

    async def _authorize(self, request: PageRequest) -> Response:
        with request.attempt():
            issuer = self._issuer(request)
            asked = await self._clients.read_request(request.query, issuer)
            return await self._flow.begin(request, issuer + CALLBACK_PATH, asked.query)
        return self._refused(request)

    async def ask(self, request: PageRequest) -> Response:
        """Handle the provider's callback. Consent is never remembered: anyone can be a client."""
        name = None
        with request.attempt():
            claims, query = await self._flow.finish(request)
            name = self._identities.of_claims(self._flow.oidc, claims).name
            person = await self._person(claims)
            asked = await self._clients.read_request(dict(parse_qsl(query)), self._issuer(request))
            await self._sign_ins.require_allowed(person)  # Now, and not only after they agree.
            browser = request.cookies.get(_BROWSER_COOKIE) or secrets.token_urlsafe()
            expires_at = clock.timestamp(clock.now() + timedelta(seconds=CONSENT_SECONDS))
            question = msgpack.encode(_Question(person, asked, expires_at))
            response = request.page(
                "consent.html",
                person=person,
                asked=asked,
                question=request.keys.state.seal(question, f"consent\n{browser}"),
                lifetime=self._settings.sign_in_lifetime,
            )
            response.headers["Content-Security-Policy"] = _POLICY
            request.set_cookie(response, _BROWSER_COOKIE, browser)
            return response
        return self._refused(request, name)

    async def _answer(self, request: PageRequest) -> Response:
        with request.attempt():
            binding = f"consent\n{request.cookies.get(_BROWSER_COOKIE)}"
            plain = request.keys.state.open(request.text("question"), binding)
            question = msgpack.decode(plain, type=_Question) if plain else None
            if question is None or question.expires_at < clock.timestamp():
                raise Unauthenticated("this sign-in has expired, or began in another browser")
            issuer, asked = self._issuer(request), question.asked
            if request.text("answer") != "allow":
                reason = "the person did not allow the agent"
                self._pages.note_refusal(request, "authentication", reason, question.person.name)
                return RedirectResponse(asked.answer(issuer, error="access_denied"), 303)
            code = await self._sign_ins.begin(question.person, asked, question.expires_at)
            return RedirectResponse(asked.answer(issuer, code=code), 303)
        return self._refused(request)

    async def _person(self, claims: Json) -> Person:
        oidc = self._flow.oidc
        operator, profile = oidc.operator(claims), oidc.profile(claims)
        if profile is None:
            await self._sign_ins.end_all(oidc.issuer, claims["sub"])
            problem = "is in no group that has a profile on this gateway (CEDARGATE_OIDC_PROFILES)"
            raise Forbidden(f"the user {operator.name} {problem}")
        return Person(oidc.issuer, claims["sub"], operator.name, operator.teams, profile)

    def _refused(self, request: PageRequest, name: str | None = None) -> Response:
        if request.error and "audit_event_id" not in request.error.details:
            self._pages.note_refusal(request, "authentication", request.error.message, name)
        return request.page("consent_refused.html")

    def _issuer(self, request: PageRequest) -> str:
        return secure_base_url(self._settings, request.request)
