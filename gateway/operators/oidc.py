"""Accepts the JWTs of an OpenID Connect provider, and maps their groups to roles and teams."""

import logging
import re
from collections.abc import Collection
from typing import Any, cast, get_args

from gateway.errors import InvalidInput, Unauthenticated, did_you_mean
from gateway.identity.claims import claim_at
from gateway.identity.verifier import Verifier, secure_url
from gateway.operators.group_pairs import parse_pairs
from gateway.operators.permissions import Operator, Role
from gateway.protocol import Json, as_object
from gateway.settings import Settings

logger = logging.getLogger(__name__)

_USABLE_SECONDS = 3600  # How long cached keys are still accepted while the provider is down.
# A UUID, a long number, or a long run of letters and digits. No person would type one in a rule.
_OPAQUE = re.compile(r"(.*\|)?(?=.*[0-9]|.{32})[A-Za-z0-9_=-]{16,}")


class Oidc:
    """The company's OIDC provider: verifies its JWTs, and says whom they stand for."""

    def __init__(self, settings: Settings) -> None:
        self.issuer = secure_url("CEDARGATE_OIDC_ISSUER", settings.oidc_issuer or "")
        if not settings.oidc_audience and not settings.oidc_client_id:
            raise InvalidInput("CEDARGATE_OIDC_ISSUER is set, so set CEDARGATE_OIDC_AUDIENCE too")
        if settings.oidc_jwks_url:
            secure_url("CEDARGATE_OIDC_JWKS_URL", settings.oidc_jwks_url)
        self._settings = settings
        self._roles = parse_pairs("oidc_roles", settings.oidc_roles)
        self._teams = parse_pairs("oidc_teams", settings.oidc_teams)
        self._profiles = parse_pairs("oidc_profiles", settings.oidc_profiles)
        for _, role in self._roles:
            if role not in get_args(Role):
                known = ", ".join(get_args(Role))
                raise InvalidInput(f'CEDARGATE_OIDC_ROLES: "{role}" is not one of {known}')
        self._verifier = Verifier(self.issuer, settings.oidc_jwks_url, _USABLE_SECONDS)
        self._has_warned = False

    async def endpoint(self, name: str) -> str:
        """An endpoint's URL, from the provider's discovery document."""
        return await self._verifier.endpoint(name)

    async def claims(self, token: str, audience: str) -> Json:
        """Verify a JWT and return its claims, or raise Unauthenticated."""
        return await self._verifier.claims(token, audience)

    def operator(self, claims: Json) -> Operator:
        name, groups = self._name(claims), self._groups(claims)
        roles = dict.fromkeys(cast(Role, role) for group, role in self._roles if group in groups)
        teams = dict.fromkeys(team for group, team in self._teams if group in groups)
        return Operator(name, tuple(roles), tuple(teams))

    def profile(self, claims: Json) -> str | None:
        """That of the first pair whose group the person is in."""
        groups = self._groups(claims)
        return next((profile for group, profile in self._profiles if group in groups), None)

    def warn_of_unknown_profiles(self, known: Collection[str]) -> None:
        for profile in dict.fromkeys(name for _, name in self._profiles if name not in known):
            logger.warning(
                'CEDARGATE_OIDC_PROFILES names the profile "%s", which the policy in force lacks, '
                "so its groups cannot sign in%s",
                profile,
                did_you_mean(profile, known),
            )

    def _name(self, claims: Json) -> str:
        claim = self._settings.oidc_username_claim
        name = claims.get(claim)
        if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= 256:
            raise Unauthenticated(f'the JWT has no usable "{claim}" claim')
        if claim == "email" and not _has_verified_email(claims):
            raise Unauthenticated(
                "the provider has not verified the JWT's email address (it needs the claim "
                "email_verified, or from Entra ID, xms_edov)"
            )
        if claim == "sub" and not self._has_warned and _OPAQUE.fullmatch(name):
            self._has_warned = True
            logger.warning(
                "users are named by an opaque `sub` claim, which is what rules and the audit log "
                "will show; set CEDARGATE_OIDC_USERNAME_CLAIM, such as to email"
            )
        return name

    def _groups(self, claims: Json) -> list[Any]:
        claim = self._settings.oidc_groups_claim
        value = claim_at(claims, claim)
        is_elsewhere = claim in as_object(claims.get("_claim_names"))
        if value is None and (is_elsewhere or (claim == "groups" and claims.get("hasgroups"))):
            raise Unauthenticated(
                "the provider left the user's groups out of the JWT, since there are too many; "
                "have it send only the groups that are assigned to this application, or use roles"
            )
        return value if isinstance(value, list) else [value]


def _has_verified_email(claims: Json) -> bool:
    """Entra ID sends no `email_verified`, and writes its own claim in several ways."""
    if "email_verified" in claims:
        return claims["email_verified"] is True
    return str(claims.get("xms_edov")).lower() in ("true", "1")
