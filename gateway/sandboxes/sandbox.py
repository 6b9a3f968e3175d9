"""What is stored about a sandbox, and which servers it may use."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct, structs

from gateway import clock
from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Mode, Profile
from gateway.policy.vocabulary import Entity, Origin
from gateway.protocol import Json
from gateway.registry.server import Server


class Config(Struct, frozen=True):
    """A sandbox's values for one server's config keys."""

    destination: str  # `register` was decided for this URL or command, so they hold for no other.
    values: dict[str, str]
    # The server had no credentials, so no operator had to see the values. They end if it gets any.
    without_credentials: bool = False


class Lease(Struct, frozen=True):
    """The sandbox's token works only while someone keeps renewing this."""

    token_hash: str  # Of the token that renews it, which can do nothing else.
    seconds: float
    ends_at: str


class Job(Struct, frozen=True):
    """What is known of a sandbox that a JWT made."""

    entry_version: str  # The sandbox exists only while entities/issuers.yaml has this entry.
    used_at: str  # It lags, by up to a tenth of the time for which the sandbox may be idle.


class SignIn(Struct, frozen=True):
    """A person's sign-in with one client: a family of tokens, which are revoked together."""

    client_digest: str
    client_name: str
    expires_at: str
    serial: int = 0  # Of the one refresh token that works. 0 is the authorization code.
    grace_until: float = 0  # Until this Unix time, the one before it works too.


class Sandbox(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    """An identity for an agent, with a set of servers."""

    # A name can be used again after `sandbox rm`. An id can only by the same job or person.
    id: str
    name: str
    token_hash: str  # For a job or a person, of a token that nobody was given.
    created_at: str
    created_by: str
    ttl_seconds: float | None = None
    expires_at: str | None = None
    profile: str = "default"
    mode: Mode = "dynamic"
    servers: tuple[str, ...] = ()
    user: str | None = None
    teams: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    agent: str = ""
    config: dict[str, Config] = {}
    # Each tool that `code-mode` made, with the tools that its scripts may call.
    scripts: dict[str, tuple[str, ...]] = {}
    tags: dict[str, str] = {}  # Its own. The policy can give it more.
    lease: Lease | None = None
    job: Job | None = None
    sign_ins: dict[str, SignIn] | None = None  # By id, in a person's sandbox.

    @property
    def origin(self) -> Origin:
        return "job" if self.job else "operator" if self.sign_ins is None else "sign-in"

    @property
    def current_sign_ins(self) -> dict[str, SignIn]:
        now = clock.timestamp()
        return {key: one for key, one in (self.sign_ins or {}).items() if one.expires_at > now}

    @cached_property
    def valid_until(self) -> str | None:
        """When its token expires or its lease ends, whichever comes first."""
        ends = self.expires_at, self.lease.ends_at if self.lease else None
        return min(filter(None, ends), default=None)

    @property
    def is_expired(self) -> bool:
        return self.valid_until is not None and self.valid_until <= clock.timestamp()

    @property
    def token_owner(self) -> str:
        """Who its own OAuth tokens are stored under. A job's author must not get its user's."""
        return f"user:{self.user}" if self.user and not self.job else f"sandbox:{self.id}"

    def accepts(self, token_hash: str, sign_in: str | None = None) -> bool:
        is_signed_in = sign_in is None or sign_in in self.current_sign_ins
        return token_hash == self.token_hash and is_signed_in and not self.is_expired

    def in_teams(self, granted: Sequence[str]) -> "Sandbox":
        """As rules see it while its user has these grants. Never to be stored."""
        if not granted:
            return self
        return structs.replace(self, teams=tuple(dict.fromkeys([*self.teams, *granted])))

    def config_for(self, server: Server) -> dict[str, str]:
        config, definition = self.config.get(server.name), server.definition
        if config is None or config.destination != definition.destination:
            return {}
        if config.without_credentials and definition.has_credentials:
            return {}
        return {key: config.values[key] for key in definition.config_keys if key in config.values}

    def config_keys(self) -> dict[str, list[str]]:
        return {server: sorted(config.values) for server, config in self.config.items()}

    @cached_property
    def entity(self) -> Entity:
        return vocabulary.sandbox(
            self.name,
            self.profile,
            self.mode,
            agent=self.agent,
            user=self.user,
            teams=self.teams,
            repositories=self.repos,
            tags=self.tags,
        )

    @cached_property
    def who(self) -> Json:
        """The fields that name this sandbox in an audit record."""
        return {
            "sandbox_id": self.id,
            "sandbox": self.name,
            "profile": self.profile,
            "username": self.user or self.created_by,
            "agent": self.agent,
        }

    @cached_property
    def described(self) -> Json:
        """Its Cedar entity, as a record holds it."""
        return self.entity.to_record()


class Credential(NamedTuple):
    """What a request's bearer token proved."""

    sandbox: Sandbox
    expires: float = math.inf  # For a JWT or an access token, in Unix time.
    sign_in: str | None = None


def obstacle(sandbox: Sandbox, profile: Profile | None, server: Server) -> str | None:
    """Why this sandbox cannot use this server, or None if it can. No rule can relax this."""
    if not server.enabled:
        return f'server "{server.name}" is disabled'
    if profile is None:
        return f'the policy in force has no profile "{sandbox.profile}"'
    if not profile.admits(server.name):
        return f'profile "{sandbox.profile}" does not admit server "{server.name}"'
    repos = server.definition.repos
    if repos and not set(repos) & set(sandbox.repos):
        return f'server "{server.name}" is out of scope: it is for other repositories'
    return None


def is_dynamic(sandbox: Sandbox, profile: Profile | None) -> bool:
    """Whether the agent may attach servers. A policy that makes its profile static ends that."""
    return sandbox.mode == "dynamic" and profile is not None and profile.mode == "dynamic"
