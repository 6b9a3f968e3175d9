"""The sealed `requestState` that carries a call from one of its rounds to the next."""

import secrets
from collections.abc import Iterable
from datetime import timedelta

import msgspec

from gateway import clock, protocol
from gateway.gate.context import RequestContext
from gateway.keys import Keys
from gateway.protocol import Json, RpcError
from gateway.store.once import OnceOnly
from gateway.trackers.counter import Counted

LIFETIME_SECONDS = 600


class ApprovalReceipt(msgspec.Struct):
    """Identifies an approval, asked for or given, and the one call that it covers."""

    id: str
    binding: str  # A digest of the call.
    method: str  # "operator" or "elicitation".
    decided_by: str | None = None
    lapses: float = 0  # When an answer is too late, in seconds since the epoch.
    rules: tuple[str, ...] = ()  # Those that the person was shown. It covers no other.
    rule_digests: tuple[str, ...] = ()  # Of the same rules, by text and approver.

    def covers(self, binding: str, rule_digests: Iterable[str]) -> bool:
        return binding == self.binding and set(rule_digests) <= set(self.rule_digests)

    def in_record(self) -> Json:
        named = {"approval_request_id": self.id, "context_digest": self.binding}
        decider = {"decided_by": self.decided_by} if self.decided_by else {}
        return named | {"method": self.method, "rules": self.rules} | decider


class RequestState(msgspec.Struct, omit_defaults=True):
    """What one round of a call leaves for the next. Its field names are in sealed states."""

    server_id: str | None = None
    server_state: str | None = None  # The server's own `requestState`.
    own_answers: Json = {}  # What the gateway answered in the client's place.
    parked: str | None = None  # The id of a SuspendedCall.
    asked: ApprovalReceipt | None = None  # The approval that the client was asked for.
    grant: ApprovalReceipt | None = None  # The approval that the call has.
    counted: Counted = {}  # The trackers that have counted the call.


class RequestStateSealer:
    """Seals a state for one sandbox and call, so that the client can hold but not alter it."""

    def __init__(self, keys: Keys, once: OnceOnly, lifetime: float = LIFETIME_SECONDS) -> None:
        self._keys = keys
        self._once = once
        self._lifetime = lifetime

    def seal(self, context: RequestContext, method: str, params: Json, state: RequestState) -> str:
        expires_at = clock.timestamp(clock.now() + timedelta(seconds=self._lifetime))
        plain = protocol.encode((state, expires_at, secrets.token_hex(16)))
        return self._keys.state.seal(plain, self._binding(context, method, params))

    async def open(self, context: RequestContext, method: str, params: Json) -> RequestState:
        sealed = params.get("requestState")
        if sealed is None or context.era == "handshake":
            return RequestState()
        binding = self._binding(context, method, params)
        plain = self._keys.state.open(sealed, binding) if isinstance(sealed, str) else None
        if plain is None:
            raise invalid_state("it was changed, or belongs to another call")
        state, expires_at, nonce = msgspec.json.decode(plain, type=tuple[RequestState, str, str])
        if expires_at <= clock.timestamp():
            raise invalid_state(f"it lapsed after {self._lifetime // 60:.0f} minutes")
        # Otherwise one approval, or one count, would do for any number of calls.
        is_single_use = state.asked or state.grant or state.counted
        if is_single_use and not await self._once.spend(nonce, expires_at):
            raise invalid_state("it was used already")
        return state

    def _binding(self, context: RequestContext, method: str, params: Json) -> str:
        call = [params.get("name"), params.get("uri"), params.get("arguments") or {}]
        digest = self._keys.digest(protocol.canonical(call))
        return f"request state\n{context.sandbox.id}\n{method}\n{digest}"


def invalid_state(why: str) -> RpcError:
    problem = f"requestState is not valid: {why}; start the call anew"
    return RpcError(protocol.INVALID_PARAMS, problem)
