"""The client of the admin API.

It uses the gateway at CEDARGATE_URL, or else one that is running from this home, or else a
temporary one in this process.
"""

import json
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from gateway.cli.serve import DEFAULT_HOST, DEFAULT_PORT
from gateway.errors import GatewayError, InvalidInput, Unauthenticated, Unreachable

if TYPE_CHECKING:
    import httpx2

    from gateway.settings import Settings

_CONNECT_SECONDS = 10
_RESPONSE_SECONDS = 600
_SPARE_SECONDS = 60  # So that the gateway's deadline comes first, since its message says more.


class Api:
    """Calls the admin API, by paths under /api/v1. An error response raises a GatewayError."""

    def __init__(
        self,
        http: "httpx2.Client",
        url: str,
        *,
        is_local: bool,
        token_source: str = "CEDARGATE_TOKEN",
    ) -> None:
        self.url = url
        self.is_local = is_local
        self._http = http
        self._token_source = token_source

    def get(self, path: str, **query: Any) -> Any:
        return self._call("GET", path, None, query)

    def post(self, path: str, body: Any = None) -> Any:
        return self._call("POST", path, body, {})

    def put(self, path: str, body: Any) -> Any:
        return self._call("PUT", path, body, {})

    def patch(self, path: str, body: Any) -> Any:
        return self._call("PATCH", path, body, {})

    def delete(self, path: str, **query: Any) -> None:
        self._call("DELETE", path, None, query)

    def renew_lease(self, lease_token: str) -> bool:
        """False if the lease is gone for good. The operator's token is not sent."""
        bearer = {"Authorization": f"Bearer {lease_token}"}
        try:
            with self._request("POST", "/lease", headers=bearer, timeout=_CONNECT_SECONDS):
                return True
        except Unauthenticated:
            return False

    def stream(
        self, method: str, path: str, body: Any = None, **query: Any
    ) -> AbstractContextManager["httpx2.Response"]:
        return self._request(
            method,
            f"/api/v1{path}",
            params={name: value for name, value in query.items() if value is not None} or None,
            content=None if body is None else json.dumps(body),
            headers={"Content-Type": "application/json"},
        )

    @contextmanager
    def _request(self, method: str, path: str, **options: Any) -> Iterator["httpx2.Response"]:
        import httpx2

        from gateway.proxy_variables import proxy_note

        try:
            with self._http.stream(method, self.url + path, **options) as response:
                if not response.is_success:
                    raise self._failure(response)
                yield response
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            proxy = "" if self.is_local else proxy_note(self.url)
            raise Unreachable(
                f"no answer from the gateway at {self.url} ({error or type(error).__name__}); "
                f"check that it is running{proxy}"
            ) from None
        except UnicodeEncodeError:
            raise InvalidInput("an argument is not UTF-8 text") from None

    def _call(self, method: str, path: str, body: Any, query: dict[str, Any]) -> Any:
        with self.stream(method, path, body, **query) as response:
            return None if response.status_code == 204 else self._json(response)

    def _json(self, response: "httpx2.Response") -> Any:
        try:
            return json.loads(response.read())
        except ValueError:
            raise self._not_a_gateway(response) from None

    def _failure(self, response: "httpx2.Response") -> GatewayError:
        problem = self._json(response)
        if not isinstance(problem, dict) or not {"title", "detail"} <= problem.keys():
            return self._not_a_gateway(response)
        if response.status_code == 401:
            return Unauthenticated(
                f"{self.url} does not accept the token; check {self._token_source}"
            )
        kind = Unreachable if response.status_code == Unreachable.status else GatewayError
        error = kind(str(problem["detail"]))
        error.details = problem
        return error

    def _not_a_gateway(self, response: "httpx2.Response") -> Unreachable:
        return Unreachable(
            f"{self.url} does not look like a Cedargate gateway (HTTP {response.status_code}); "
            "check CEDARGATE_URL"
        )


@contextmanager
def connect(settings: "Settings | None" = None) -> Iterator[Api]:
    import httpx2

    from gateway.proxy_variables import proxy_for
    from gateway.settings import load_settings

    settings = settings or load_settings()
    patience = max(_RESPONSE_SECONDS, settings.analysis_timeout, settings.compile_timeout)
    with (
        _locate(settings) as url,
        httpx2.Client(
            headers={"Authorization": f"Bearer {_token(settings)}"},
            timeout=httpx2.Timeout(patience + _SPARE_SECONDS, connect=_CONNECT_SECONDS),
            transport=httpx2.HTTPTransport(
                proxy=proxy_for(url) if settings.url else None,  # No proxy gets the owner's token.
                # No certificate names a local address. The lock on its address file in the home
                # proves that the gateway is the one listening there.
                verify=settings.url is not None,
            ),
        ) as http,
    ):
        yield Api(http, url, is_local=settings.url is None, token_source=_token_source(settings))


@contextmanager
def _locate(settings: "Settings") -> Iterator[str]:
    from gateway.home import Home

    if settings.url:
        yield _hosted_url(settings.url)
    elif url := Home(settings.home).serving_url():
        yield url
    else:
        from gateway.serving import in_background

        # Sandboxes will use the address that `serve` takes later, not this temporary one.
        scheme = "https" if settings.tls_cert_file else "http"
        public_url = settings.public_url or f"{scheme}://{DEFAULT_HOST}:{DEFAULT_PORT}"
        temporary = settings.model_copy(
            update={"public_url": public_url, "shutdown_timeout": 1, "config": None}
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # For a clean shutdown.
        with in_background(temporary) as url:
            yield url


def _hosted_url(text: str) -> str:
    url = text.strip().rstrip("/")
    if not url.lower().startswith(("http://", "https://")) or any(mark in url for mark in "@?#"):
        raise InvalidInput("CEDARGATE_URL must be like https://HOST, with no user name or query")
    return url


def _token_source(settings: "Settings") -> str:
    return "CEDARGATE_TOKEN" if settings.token else str(settings.owner_token_file)


def _token(settings: "Settings") -> str:
    if settings.token:
        token = settings.token.get_secret_value().strip()
    elif settings.url:
        raise InvalidInput("CEDARGATE_URL is set, so set CEDARGATE_TOKEN to an operator's token")
    else:
        token = settings.owner_token_file.read_text("utf-8-sig", errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInput(f"{_token_source(settings)} does not hold a token")
    return token
