"""Finds the entry of entities/issuers.yaml that a JWT belongs to, and verifies the JWT for it."""

import math
import time

from gateway.errors import Unauthenticated
from gateway.identity.claims import unmatched_claim
from gateway.identity.verifier import Verifier, unverified
from gateway.policy.compile.issuers import IssuerEntry
from gateway.protocol import Json, decode

_LAST_EXPIRY = 253_402_300_799  # The end of the year 9999.
_KeySource = tuple[str, str | None, str | None]  # An entry's issuer, `jwks_url` and `jwks`.


class UnmatchedJwt(Unauthenticated):
    """No entry takes the JWT, though one of a newer revision might."""


class Issuers:
    """The entries of one revision, each with its verifier."""

    def __init__(self, entries: list[IssuerEntry], earlier: "Issuers | None" = None) -> None:
        """The keys that `earlier` has cached are kept, since their issuer may be down now."""
        cached = earlier._verifiers if earlier else {}
        self._verifiers: dict[_KeySource, Verifier] = {
            source: cached.get(source) or _verifier(*source)
            for source in set(map(_key_source, entries))
        }
        self._by_issuer: dict[str, list[IssuerEntry]] = {}
        for entry in entries:
            self._by_issuer.setdefault(entry.issuer, []).append(entry)

    @property
    def failing(self) -> set[str]:
        """The issuers whose keys could not be fetched at the last attempt."""
        return {one.issuer for one in self._verifiers.values() if one.is_failing}

    async def verify(self, token: str) -> tuple[IssuerEntry, Json]:
        """The first entry that matches, and the verified claims. Raises Unauthenticated."""
        _, claimed = unverified(token)
        issuer, audience = claimed.get("iss"), claimed.get("aud")
        if not (entries := self._by_issuer.get(issuer) if isinstance(issuer, str) else None):
            raise UnmatchedJwt("the JWT's issuer is not in entities/issuers.yaml")
        audiences = audience if isinstance(audience, list) else [audience]
        addressed = [entry for entry in entries if entry.audience in audiences]
        refusals = []
        for entry in (one for one in addressed if not unmatched_claim(one, claimed)):
            try:
                return entry, await self._claims(entry, token)
            except Unauthenticated as refusal:
                refusals.append(refusal)  # A later entry may have other keys.
        if refusals:
            raise refusals[0]
        if not addressed:
            raise UnmatchedJwt(
                "the JWT is for an audience that entities/issuers.yaml does not name"
            )
        await self._claims(addressed[0], token)  # A forger must not learn what would match.
        names = dict.fromkeys(f'"{unmatched_claim(one, claimed)}"' for one in addressed)
        raise UnmatchedJwt(
            f"the JWT matches no entry of entities/issuers.yaml, because of {' or '.join(names)}"
        )

    async def _claims(self, entry: IssuerEntry, token: str) -> Json:
        claims = await self._verifiers[_key_source(entry)].claims(token, entry.audience)
        if int(claims["exp"]) > _LAST_EXPIRY:
            raise Unauthenticated('the JWT\'s "exp" claim is no time in seconds')
        if float(claims["exp"]) <= time.time():  # A job can ask for a new one, so no leeway.
            raise Unauthenticated("the JWT has expired")
        return claims


def _key_source(entry: IssuerEntry) -> _KeySource:
    return entry.issuer, entry.jwks_url, entry.jwks


def _verifier(issuer: str, jwks_url: str | None, jwks: str | None) -> Verifier:
    return Verifier(issuer, jwks_url, math.inf, decode(jwks) if jwks else None)
