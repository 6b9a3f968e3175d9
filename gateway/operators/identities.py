"""Authenticates operators by bearer token: one of the gateway's own, or an OIDC provider's JWT."""

from gateway.errors import InvalidInput, Unauthenticated
from gateway.identity.verifier import secure_url
from gateway.keys import token_hash
from gateway.operators.oidc import Oidc
from gateway.operators.permissions import Operator
from gateway.operators.tokens import OperatorTokens
from gateway.protocol import Json
from gateway.settings import Settings


class Identities:
    """Resolves a bearer token, or verified OIDC claims, to an Operator."""

    def __init__(self, tokens: OperatorTokens, settings: Settings) -> None:
        self.tokens = tokens
        self.oidc = Oidc(settings) if settings.oidc_issuer else None
        if settings.oidc_profiles and not (settings.oidc_issuer and settings.oidc_client_id):
            needed = "CEDARGATE_OIDC_ISSUER and CEDARGATE_OIDC_CLIENT_ID"
            raise InvalidInput(f"CEDARGATE_OIDC_PROFILES is set, so set {needed} too")
        if settings.oidc_profiles and settings.public_url:
            secure_url("with CEDARGATE_OIDC_PROFILES, CEDARGATE_PUBLIC_URL", settings.public_url)
        self._audience = settings.oidc_audience

    async def of_bearer(self, token: str) -> Operator:
        if operator := self.tokens.operator_for(token_hash(token)):
            return operator
        if self.oidc and self._audience and token.count(".") == 2:
            return self.of_claims(self.oidc, await self.oidc.claims(token, self._audience))
        raise Unauthenticated("the token is not an operator token, or it has expired")

    def of_claims(self, oidc: Oidc, claims: Json) -> Operator:
        operator = oidc.operator(claims)
        if self.tokens.is_taken(operator.name):
            raise Unauthenticated("the JWT's username is already the name of an operator token")
        return operator
