"""Tells the kinds of bearer token at /mcp apart, and finds the sandbox that each stands for."""

from gateway.errors import Unauthenticated
from gateway.identity.issuers import UnmatchedJwt
from gateway.identity.jobs import Jobs, PolicyChanged
from gateway.identity.sign_ins import ACCESS_PREFIX, SignIns
from gateway.sandboxes.sandbox import Credential, Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.store.snapshot import Snapshot


class BearerTokens:
    """Resolves a sandbox's own token, a job's JWT or a person's access token."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        snapshot: Snapshot,
        jobs: Jobs | None = None,
        sign_ins: SignIns | None = None,
    ) -> None:
        self._sandboxes = sandboxes
        self._snapshot = snapshot
        self._jobs = jobs
        self._sign_ins = sign_ins

    async def authenticate(self, token: str) -> Credential:
        """Raises Unauthenticated, or what keeps a job's sandbox from being made."""
        if self._jobs and _is_jwt(token):
            try:
                return await self._jobs.authenticate(token)
            except (UnmatchedJwt, PolicyChanged):
                await self._snapshot.look_again()  # Another replica may have a newer revision.
                return await self._jobs.authenticate(token)
        if credential := self._of_own(token):
            return credential
        await self._snapshot.look_again()  # Another replica may have issued it a moment ago.
        if credential := self._of_own(token):
            return credential
        if token.startswith(ACCESS_PREFIX):
            raise Unauthenticated("the access token has expired, or its sign-in has ended")
        raise Unauthenticated(
            "the token is not that of a sandbox, or it has expired or was revoked"
        )

    async def sandbox_id(self, token: str) -> str | None:
        """Of a token that is renewed. It creates no sandbox, and raises if a JWT is refused."""
        if self._jobs and _is_jwt(token):
            return (await self._jobs.verify(token)).sandbox_id
        return self._sign_ins.sandbox_id(token) if self._sign_ins else None

    def note_use(self, sandbox: Sandbox) -> None:
        """A request of this sandbox is still open."""
        if self._jobs and sandbox.job:
            self._jobs.note_use(sandbox)

    def _of_own(self, token: str) -> Credential | None:
        """Of a token that the gateway issued."""
        if self._sign_ins and token.startswith(ACCESS_PREFIX):
            return self._sign_ins.authenticate(token)
        sandbox = self._sandboxes.by_token(token)
        return Credential(sandbox) if sandbox else None


def _is_jwt(token: str) -> bool:
    return token.count(".") == 2
