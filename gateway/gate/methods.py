"""What the gateway does with each MCP method. A method that is not here is refused."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeVar

from gateway.protocol import Era

T = TypeVar("T")
_BOTH: tuple[Era, ...] = ("handshake", "stateless")


class Method(NamedTuple):
    """One row of the table."""

    name: str
    # authorized: decided and recorded, then sent to a server. filtered: answered from the
    # sandbox's lists, and recorded. local: answered by the endpoint.
    handling: Literal["authorized", "filtered", "local"]
    action_type: str = "request_refusal"  # What its audit record is called.
    kind: str = ""  # The list that it is about.
    eras: tuple[Era, ...] = _BOTH
    can_be_approved: bool = False  # If not, a rule that asks for approval denies it.
    is_countable: bool = False  # Whether a tracker can count it.


def _use(name: str, action_type: str, kind: str) -> Method:
    return Method(name, "authorized", action_type, kind, can_be_approved=True, is_countable=True)


_TABLE = (
    _use("tools/call", "tool_invocation", "tools"),
    _use("prompts/get", "prompt", "prompts"),
    _use("resources/read", "resource_read", "resources"),
    Method("completion/complete", "authorized", "completion"),
    Method("resources/subscribe", "authorized", "subscription", "resources", ("handshake",)),
    Method("tools/list", "filtered", "tool_listing", "tools"),
    Method("prompts/list", "filtered", "prompt_listing", "prompts"),
    Method("resources/list", "filtered", "resource_listing", "resources"),
    Method("resources/templates/list", "filtered", "resource_listing", "resourceTemplates"),
    Method("initialize", "local", eras=("handshake",)),
    Method("ping", "local", eras=("handshake",)),
    Method("logging/setLevel", "local", eras=("handshake",)),
    Method("resources/unsubscribe", "local", eras=("handshake",)),
    Method("server/discover", "local", eras=("stateless",)),
    # Each resource that it names is authorized as a `resources/subscribe`.
    Method("subscriptions/listen", "local", eras=("stateless",)),
)
METHODS = {method.name: method for method in _TABLE}
CALL_TOOL = METHODS["tools/call"]
COMPLETE = METHODS["completion/complete"]
SUBSCRIBE = METHODS["resources/subscribe"]


def handler_table(era: Era, handlers: Mapping[str, T]) -> dict[str, T]:
    """The handler of each of this era's methods: the one under its name, else its handling's.

    A local method has no shared handler, so one that was forgotten fails here, at the start.
    """
    return {
        method.name: handlers[
            method.name
            if method.name in handlers or method.handling == "local"
            else method.handling
        ]
        for method in _TABLE
        if era in method.eras
    }


def is_authorized(name: object) -> bool:
    return isinstance(name, str) and name in METHODS and METHODS[name].handling == "authorized"
