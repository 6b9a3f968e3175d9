"""The sealed `requestState` that carries a call from one of its rounds to the next."""

import time

import msgspec

from gateway import protocol
from gateway.gate.client import Client
from gateway.keys import Keys
from gateway.protocol import Json, RpcError

LIFETIME_SECONDS = 600


class Continuation(msgspec.Struct, omit_defaults=True):
    server_id: str | None = None
    server_state: str | None = None  # The server's own `requestState`.
    own_answers: Json = {}  # What the gateway answered in the client's place.
    parked: str | None = None  # The call that waits on an older server.
    expires: float = 0


class Continuations:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def seal(self, client: Client, method: str, params: Json, state: Continuation) -> str:
        state = msgspec.structs.replace(state, expires=time.time() + LIFETIME_SECONDS)
        return self._keys.state.seal(protocol.encode(state), self._binding(client, method, params))

    def open(self, client: Client, method: str, params: Json) -> Continuation:
        sealed = params.get("requestState")
        if sealed is None or client.era == "handshake":
            return Continuation()
        binding = self._binding(client, method, params)
        plain = self._keys.state.open(sealed, binding) if isinstance(sealed, str) else None
        if plain is None:
            raise invalid_state("it was changed, or belongs to another call")
        state = msgspec.json.decode(plain, type=Continuation)
        if state.expires < time.time():
            raise invalid_state(f"it lapsed after {LIFETIME_SECONDS // 60} minutes")
        return state

    def _binding(self, client: Client, method: str, params: Json) -> str:
        call = [params.get("name"), params.get("uri"), params.get("arguments") or {}]
        digest = self._keys.digest(protocol.canonical(call))
        return f"request state\n{client.sandbox.id}\n{method}\n{digest}"


def invalid_state(why: str) -> RpcError:
    return RpcError(
        protocol.INVALID_PARAMS, f"requestState is not valid: {why}; start the call anew"
    )
