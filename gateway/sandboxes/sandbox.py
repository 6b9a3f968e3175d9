"""What is stored about a sandbox."""

from functools import cached_property

from msgspec import Struct

from gateway.policy import vocabulary
from gateway.policy.profiles import Mode
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json


class Sandbox(Struct, frozen=True, kw_only=True, eq=False, dict=True):
    id: str  # A name can be used again after `sandbox rm`. An id never is.
    name: str
    token_hash: str
    created_at: str
    created_by: str
    profile: str = "default"
    mode: Mode = "dynamic"
    servers: tuple[str, ...] = ()
    user: str | None = None
    teams: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    agent: str = ""

    def accepts(self, token_hash: str) -> bool:
        return token_hash == self.token_hash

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
        return self.entity.to_record()
