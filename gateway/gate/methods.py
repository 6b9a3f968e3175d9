"""What the gateway does with each MCP method. A method that is not here is refused."""

from typing import Literal, NamedTuple

from gateway.protocol import Era

_BOTH: tuple[Era, ...] = ("handshake", "stateless")


class Method(NamedTuple):
    name: str
    # authorized: decided and recorded, then sent to a server. filtered: answered from the
    # sandbox's lists, and recorded. local: answered by the endpoint.
    handling: Literal["authorized", "filtered", "local"]
    action_type: str = "request_refusal"  # What its audit record is called.
    kind: str = ""  # The list that it is about.
    eras: tuple[Era, ...] = _BOTH


_TABLE = (
    Method("tools/call", "authorized", "tool_invocation", "tools"),
    Method("prompts/get", "authorized", "prompt", "prompts"),
    Method("resources/read", "authorized", "resource_read", "resources"),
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


def is_authorized(name: object) -> bool:
    return isinstance(name, str) and name in METHODS and METHODS[name].handling == "authorized"
