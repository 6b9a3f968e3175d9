"""People's sandboxes, and the tokens that their sign-ins give to agents.

A token is sealed, so it is not stored. What can change is in the sandbox: which sign-ins it has,
and which refresh token of each is the current one.
"""

import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from cachetools import TTLCache
from msgspec import Struct, msgpack, structs
from sqlalchemy import Connection

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, Forbidden, GatewayError, Unauthenticated
from gateway.identity.clients import AuthorizationRequest
from gateway.keys import Keys, new_token, token_hash
from gateway.protocol import Json, encode
from gateway.sandboxes.contents import change_record
from gateway.sandboxes.sandbox import Credential, Sandbox, SignIn
from gateway.sandboxes.service import Sandboxes, derived_identity
from gateway.sandboxes.spec import SandboxSpec, expiry
from gateway.settings import Settings
from gateway.store import once
from gateway.store.documents import Documents

ACCESS_PREFIX, REFRESH_PREFIX, CODE_PREFIX = "cga_", "cgr_", "cgc_"
CONSENT_SECONDS = 600
_CODE_SECONDS = 300
# A client may refresh once for each request that met its expired access token. For this long after
# the first of those refreshes, the others are not taken for reuse.
_GRACE_SECONDS = 3
_MAX_SIGN_INS = 20  # Of one person.
_MAX_EXCHANGES_A_MINUTE = 100  # Of one person. Each makes every replica reload.
_REFRESHED = ("user", "created_by", "teams", "profile", "mode", "servers", "ttl_seconds")

# Edits a stored sandbox's sign-ins in place, and returns its records.
_Change = Callable[[Sandbox, dict[str, SignIn]], list[Record]]


class Person(Struct, frozen=True):
    """Someone whom the OIDC provider has signed in. Their name can change; `subject` cannot."""

    issuer: str
    subject: str
    name: str
    teams: tuple[str, ...]
    profile: str


class Grant(Struct, frozen=True, array_like=True):
    """The contents of an authorization code, a refresh token or an access token."""

    sandbox_id: str
    sign_in: str
    serial: int
    expires: float
    code_challenge: str = ""
    redirect_uri: str = ""
    access_expires: float = math.inf  # Of the access token that came with this refresh token.


@dataclass(frozen=True)
class Tokens:
    """What a code or a refresh token is exchanged for."""

    access: str
    expires_in: int
    refresh: str


class TooManyExchanges(GatewayError):
    """A person's clients ask for new tokens too often."""

    status = 429


class SignIns:
    """Begins and ends sign-ins, and issues and checks their tokens."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        stored: Documents[Sandbox],
        log: AuditLog,
        keys: Keys,
        settings: Settings,
    ) -> None:
        self._sandboxes = sandboxes
        self._stored = stored
        self._log = log
        self._keys = keys
        self._settings = settings
        self._exchanges: TTLCache[tuple[str, int], int] = TTLCache(4096, 60)

    def authenticate(self, access_token: str) -> Credential | None:
        grant = self.grant_of(ACCESS_PREFIX, access_token)
        if grant is None or grant.expires <= time.time():
            return None
        sandbox = self._sandboxes.by_id(grant.sandbox_id)
        if sandbox is None or grant.sign_in not in (sandbox.sign_ins or ()):
            return None
        return Credential(sandbox, grant.expires, grant.sign_in)

    def sandbox_id(self, access_token: str) -> str | None:
        grant = self.grant_of(ACCESS_PREFIX, access_token)
        return grant.sandbox_id if grant else None

    def grant_of(self, prefix: str, token: str, client_id: str = "") -> Grant | None:
        """A token's contents. A code or a refresh token opens only for its own client."""
        if not token.startswith(prefix):
            return None
        plain = self._keys.state.open(token.removeprefix(prefix), f"{prefix}\n{client_id}")
        return msgpack.decode(plain, type=Grant) if plain else None

    async def require_allowed(self, person: Person) -> tuple[Sandbox, list[Record]]:
        """Their sandbox as a first sign-in makes it, and the records of `createSandbox`."""
        sandbox_id, name = self._identity(person.issuer, person.subject, person.name)
        self._count_exchange(sandbox_id)
        spec = SandboxSpec.model_construct(
            name=name, profile=person.profile, user=person.name, teams=list(person.teams)
        )
        draft = self._sandboxes.draft(
            spec,
            person.name,
            id=sandbox_id,
            token_hash=token_hash(new_token("cgs")),
            ttl_seconds=self._settings.sign_in_lifetime,
            sign_ins={},
        )
        try:
            return draft, await self._sandboxes.require_allowed(draft, person.name)
        except Forbidden:
            await self.end_all(person.issuer, person.subject)
            raise

    async def begin(self, person: Person, asked: AuthorizationRequest, form_expires: str) -> str:
        """The person has consented. Makes or refreshes their sandbox, and returns the code."""
        (draft, decided), client = await self.require_allowed(person), asked.client
        sign_in_id = secrets.token_hex(12)
        sign_in = SignIn(self._digest(client.id), client.name, _after(_CODE_SECONDS))

        def store(connection: Connection) -> list[Record]:
            if once.is_void(connection, f"consent:{draft.id}", form_expires):
                raise Unauthenticated("you were signed out after this page was opened")
            sandbox, changes = self._refreshed(connection, draft, person)
            newest = sorted(sandbox.current_sign_ins.items(), key=lambda one: one[1].expires_at)
            kept = dict(newest[1 - _MAX_SIGN_INS :])
            sandbox = self._put(connection, sandbox, kept | {sign_in_id: sign_in})
            pushed_out = (one for key, one in newest if key not in kept)
            changes += (_ended(sandbox, one, "too_many") for one in pushed_out)
            details: Json = {"method": "oidc", "client": client.name}
            details |= {"client_host": client.host} if client.host else {}
            details |= {"redirect_host": asked.redirect_host, "teams": sandbox.teams}
            entry = records.management("sign_in", person.name, sandbox.name, **details)
            return [*decided, *changes, entry | sandbox.who]

        await self._log.change(store)
        expires, challenge = time.time() + _CODE_SECONDS, asked.code_challenge
        grant = Grant(draft.id, sign_in_id, 0, expires, challenge, asked.given_redirect_uri)
        return self._seal(CODE_PREFIX, grant, client.id)

    async def exchange(self, grant: Grant, client_id: str) -> Tokens:
        """A code or refresh token works once. Used again, it was copied, so its sign-in ends."""
        arrived = time.time()
        await self._log.require_writable()
        renewed: SignIn | None = None
        problem = "the sign-in has ended; sign in again"

        def change(sandbox: Sandbox, sign_ins: dict[str, SignIn]) -> list[Record]:
            nonlocal renewed, problem
            if (sign_in := sign_ins.pop(grant.sign_in, None)) is None:
                return []
            in_grace, is_late = arrived < sign_in.grace_until, arrived >= grant.access_expires
            if sign_in.serial == grant.serial and (is_late or not in_grace):
                sign_in = self._rotated(sign_in, _GRACE_SECONDS if is_late else 0)
            elif not (in_grace and grant.serial >= sign_in.serial - 1):
                problem = "this code or token was used before, so its sign-in has ended"
                return [_ended(sandbox, sign_in, "reused")]
            renewed = sign_ins[grant.sign_in] = sign_in
            return []

        await self._change_sign_in(grant, change)
        if renewed is None:
            raise Unauthenticated(problem)
        ends, now = datetime.fromisoformat(renewed.expires_at).timestamp(), time.time()
        seconds = min(self._settings.access_token_lifetime, ends - now)
        granted = Grant(grant.sandbox_id, grant.sign_in, renewed.serial, now + seconds)
        access = self._seal(ACCESS_PREFIX, granted)
        refresh = structs.replace(granted, expires=ends, access_expires=granted.expires)
        return Tokens(access, max(1, int(seconds)), self._seal(REFRESH_PREFIX, refresh, client_id))

    async def revoke(self, token: str, client_id: str) -> None:
        """End the sign-in that this client's access or refresh token belongs to."""
        grant = self.grant_of(REFRESH_PREFIX, token, client_id) or self.grant_of(
            ACCESS_PREFIX, token
        )
        if grant is None:
            return

        def change(sandbox: Sandbox, sign_ins: dict[str, SignIn]) -> list[Record]:
            sign_in = sign_ins.get(grant.sign_in)
            if sign_in is None or sign_in.client_digest != self._digest(client_id):
                return []
            return [_ended(sandbox, sign_ins.pop(grant.sign_in), "revoked")]

        await self._change_sign_in(grant, change)

    async def end_all(self, issuer: str, subject: str) -> None:
        """The person may no longer sign in, so their earlier sign-ins must not last either."""
        sandbox_id, name = self._identity(issuer, subject, "")
        self._count_exchange(sandbox_id)

        def change(sandbox: Sandbox, sign_ins: dict[str, SignIn]) -> list[Record]:
            return [_ended(sandbox, sign_ins.pop(key), "refused") for key in list(sign_ins)]

        def store(connection: Connection) -> list[Record]:
            void_consent_forms(connection, sandbox_id)
            return self._store_change(sandbox_id, name, change, connection)

        await self._log.change(store)

    def _rotated(self, sign_in: SignIn, grace: float) -> SignIn:
        if sign_in.serial == 0:  # The code is redeemed, and so the sign-in's time begins.
            ends = _after(self._settings.sign_in_lifetime)
            return structs.replace(sign_in, serial=1, expires_at=ends)
        grace_until = time.time() + grace if grace else 0
        return structs.replace(sign_in, serial=sign_in.serial + 1, grace_until=grace_until)

    def _refreshed(
        self, connection: Connection, draft: Sandbox, person: Person
    ) -> tuple[Sandbox, list[Record]]:
        """The stored sandbox with the draft's identity, or else the draft, and what to record."""
        new, who = self._sandboxes.with_first_servers(connection, draft), {"username": person.name}
        if (stored := self._stored.get(connection, draft.name)) is None:
            details = {"issuer": person.issuer, "claims": {"sub": person.subject}}
            return new, [change_record("created", new, who, **details)]
        if stored.id != draft.id:
            raise Conflict(f"another sandbox has the name {draft.name}; have it removed")
        fields = {name: getattr(new, name) for name in _REFRESHED}
        if (stored.profile, stored.mode) == (new.profile, "dynamic") and new.mode == "dynamic":
            del fields["servers"]  # Those that the agent has attached stay.
        if all(getattr(stored, name) == value for name, value in fields.items()):
            return stored, []
        refreshed = structs.replace(stored, **fields)
        return refreshed, [change_record("refreshed", refreshed, who)]

    async def _change_sign_in(self, grant: Grant, change: _Change) -> None:
        """A token whose sign-in has ended costs no write, and cannot use up its owner's limit."""
        known = self._sandboxes.by_id(grant.sandbox_id)
        if known and grant.sign_in in known.current_sign_ins:
            self._count_exchange(known.id)
            await self._log.change(partial(self._store_change, known.id, known.name, change))

    def _store_change(
        self, sandbox_id: str, name: str, change: _Change, connection: Connection
    ) -> list[Record]:
        stored = self._stored.get(connection, name)
        if stored is None or stored.id != sandbox_id:
            return []
        entries = change(stored, sign_ins := stored.current_sign_ins)
        if sign_ins != stored.sign_ins:
            self._put(connection, stored, sign_ins)
        return entries

    def _put(
        self, connection: Connection, sandbox: Sandbox, sign_ins: dict[str, SignIn]
    ) -> Sandbox:
        ends = max((one.expires_at for one in sign_ins.values()), default=clock.timestamp())
        sandbox = structs.replace(sandbox, sign_ins=sign_ins, expires_at=ends)
        self._stored.put(connection, sandbox.name, sandbox)
        return sandbox

    def _identity(self, issuer: str, subject: str, name: str) -> tuple[str, str]:
        """The sandbox keeps its name when the person's changes."""
        digest = self._keys.digest(encode(["person", issuer, subject]))
        sandbox_id, derived = derived_identity(digest, name)
        known = self._sandboxes.by_id(sandbox_id)
        return sandbox_id, known.name if known else derived

    def _count_exchange(self, sandbox_id: str) -> None:
        key = sandbox_id, int(time.monotonic() // 60)
        count = self._exchanges[key] = self._exchanges.get(key, 0) + 1
        if count > _MAX_EXCHANGES_A_MINUTE:
            raise TooManyExchanges(
                f"this user has asked for over {_MAX_EXCHANGES_A_MINUTE} tokens in a minute"
            )

    def _digest(self, client_id: str) -> str:
        return self._keys.digest(client_id.encode())[:32]

    def _seal(self, prefix: str, grant: Grant, client_id: str = "") -> str:
        return prefix + self._keys.state.seal(msgpack.encode(grant), f"{prefix}\n{client_id}")


def void_consent_forms(connection: Connection, sandbox_id: str) -> None:
    """A page that is still open would otherwise let the person back in, without the provider."""
    once.void_until(connection, f"consent:{sandbox_id}", _after(CONSENT_SECONDS))


def _after(seconds: float) -> str:
    return str(expiry(seconds))


def _ended(sandbox: Sandbox, sign_in: SignIn, cause: str) -> Record:
    who = {"username": sandbox.who["username"]}
    return change_record("signed_out", sandbox, who, client=sign_in.client_name, cause=cause)
