"""Overrides of the SDK's OAuth steps: the operator's metadata, and the choice of scopes.

This module imports the SDK, so it is imported only after `sdk.load`.
"""

from collections.abc import Sequence
from contextlib import suppress

import httpx2
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Challenge,
    Discovery,
    OAuthSteps,
    StepContext,
)
from pydantic import ValidationError

from gateway.errors import InvalidInput
from gateway.registry import checks
from gateway.registry.oauth.discovery import NO_ANSWER, Network, is_url, well_known
from gateway.registry.server import OAuthOptions
from gateway.upstream.transports.http_client import origin_of
from gateway.upstream.transports.ssrf import refuse_private

_OFFLINE = "offline_access"
_USUAL_SCOPES = ("openid", "email", "profile", _OFFLINE)
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_FIELD = "oauth_authorization_server"


class Steps(OAuthSteps):
    """The SDK's OAuth steps, with our own discovery and choice of scopes."""

    def __init__(self, options: OAuthOptions, to_server: Network, to_issuer: Network) -> None:
        self.asked_scopes: Sequence[str] | None = None
        self._options = options
        self._to_server = to_server
        self._to_issuer = to_issuer
        self._found: Discovery | None = None

    async def discover(self, ctx: StepContext, /) -> Discovery:
        if self._found is None:
            given = self._options.authorization_server
            found = await (
                self._discover_from_given(ctx, given) if given else super().discover(ctx)
            )
            await require_public(self._to_issuer, found.authorization_server)
            self._found = found
        return self._found

    async def select_scopes(self, ctx: StepContext, discovery: Discovery, /) -> list[str]:
        advertised = discovery.authorization_server.scopes_supported
        return choose_scopes(self.asked_scopes, self._options.scopes, discovery.scopes, advertised)

    async def _discover_from_given(self, ctx: StepContext, given: str) -> Discovery:
        metadata = await given_metadata(self._to_issuer, given)
        url, header = ctx.server_url, None
        with suppress(*NO_ANSWER):
            header = await self._to_server.challenge(url)
        listed = (await self._to_server.resource_metadata(url, header)).get("scopes_supported")
        challenge = challenge_of(url, header or "")
        scopes = (challenge and challenge.scopes) or (listed if isinstance(listed, list) else ())
        return Discovery(
            authorization_server=metadata,
            resource=ctx.settings.resource or url,
            scopes=tuple(word for scope in scopes for word in str(scope).split()),
        )


def choose_scopes(
    asked: Sequence[str] | None,
    registered: Sequence[str] | None,
    required: Sequence[str],
    advertised: Sequence[str],
) -> list[str]:
    """`asked` are those of `mcp auth`, and `registered` of `mcp add`. Empty is `--no-scope`."""
    if any(scopes is not None and not scopes for scopes in (asked, registered)):
        return []
    if asked:
        return list(dict.fromkeys(asked))
    if chosen := registered or required:
        return list(dict.fromkeys([*chosen, *([_OFFLINE] if _OFFLINE in advertised else [])]))
    return [scope for scope in _USUAL_SCOPES if scope in advertised]


def challenge_of(url: str, header: str) -> Challenge | None:
    response = httpx2.Response(401, headers={b"WWW-Authenticate": header.encode()})
    return Challenge.from_response(response, url)


async def require_public(network: Network, metadata: AuthorizationServerMetadata) -> None:
    """Refuse private endpoints early, with a clear error. Also covers the browser's URL."""
    if network.public_only:
        for url in _endpoints(metadata):
            await refuse_private(url, network.resolver)


async def given_metadata(network: Network, given: str) -> AuthorizationServerMetadata:
    """From JSON text, the URL of that JSON, or an issuer's URL."""
    try:
        if is_url(given):
            url = str(checks.parse_url(given))
            urls = [
                url,
                well_known(url, "oauth-authorization-server")[0],
                f"{url.rstrip('/')}/.well-known/openid-configuration",
            ]
            if not (document := await network.first_document(urls, "token_endpoint")):
                raise InvalidInput(f"{url} gave no authorization server metadata", field=_FIELD)
            metadata = AuthorizationServerMetadata.model_validate(document)
            if checks.parse_url(metadata.issuer).netloc != checks.parse_url(url).netloc:
                # Otherwise it could claim an issuer, and be sent the secret that is bound to it.
                problem = f"{url} describes an issuer on another host; check it, and give it"
                raise InvalidInput(f"{problem} as a file", field=_FIELD)
        else:
            metadata = AuthorizationServerMetadata.model_validate_json(given)
    except ValidationError as error:
        fields = ", ".join(str(one["loc"][0]) for one in error.errors() if one["loc"])
        problem = f"lacks a valid {fields}" if fields else "is neither a URL nor a JSON object"
        raise InvalidInput(f"the authorization server metadata {problem}", field=_FIELD) from None
    if not metadata.authorization_endpoint:
        problem = "the authorization server metadata lacks a valid authorization_endpoint"
        raise InvalidInput(problem, field=_FIELD)
    for endpoint in map(checks.parse_url, _endpoints(metadata)):
        if endpoint.scheme != "https" and endpoint.host not in _LOOPBACK:
            raise InvalidInput(f"the OAuth endpoint {endpoint} must use HTTPS", field=_FIELD)
    return metadata


def secret_destination(issuer: str, given: str | None) -> str:
    """What a client's secret is bound to. A file can claim any issuer, so add its endpoints."""
    if not given or is_url(given):
        return issuer
    metadata = AuthorizationServerMetadata.model_validate_json(given)
    receivers = filter(None, (metadata.token_endpoint, metadata.revocation_endpoint))
    issuer_origin = origin_of(checks.parse_url(issuer))
    return " ".join(
        [issuer, *(url for url in receivers if origin_of(httpx2.URL(url)) != issuer_origin)]
    )


def _endpoints(metadata: AuthorizationServerMetadata) -> list[str]:
    urls = (
        metadata.authorization_endpoint,
        metadata.token_endpoint,
        metadata.registration_endpoint,
        metadata.revocation_endpoint,
    )
    return [url for url in urls if url]
