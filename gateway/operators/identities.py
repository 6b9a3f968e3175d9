"""Says who holds a bearer token: one of the gateway's own, or an OIDC provider's JWT."""

from gateway.errors import Unauthenticated
from gateway.keys import token_hash
from gateway.operators.oidc import Oidc
from gateway.operators.permissions import Operator
from gateway.operators.tokens import OperatorTokens
from gateway.protocol import Json
from gateway.settings import Settings


class Identities:
    def __init__(self, tokens: OperatorTokens, settings: Settings) -> None:
        self.tokens = tokens
        self.oidc = Oidc(settings) if settings.oidc_issuer else None
        self._audience = settings.oidc_audience

    async def of_bearer(self, token: str) -> Operator:
        if operator := self.tokens.holder_of(token_hash(token)):
            return operator
        if self.oidc and self._audience and token.count(".") == 2:
            return self.of_claims(self.oidc, await self.oidc.claims(token, self._audience))
        raise Unauthenticated("the token is not an operator's, or it has expired")

    def of_claims(self, oidc: Oidc, claims: Json) -> Operator:
        operator = oidc.operator(claims)
        if self.tokens.is_taken(operator.name):
            raise Unauthenticated("the JWT's user has the name of an operator's token")
        return operator
