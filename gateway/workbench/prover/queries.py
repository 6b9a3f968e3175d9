"""The questions that a change can raise: one for each action and type of resource."""

from typing import NamedTuple

from gateway.policy.vocabulary import (
    ACTIONS,
    CREATE_SANDBOX,
    PRIMORDIAL,
    PROMPT,
    RECEIVE_RESULT,
    RESOURCE,
    TOOL,
    TRACK,
    TRACK_RESULT,
)


class Query(NamedTuple):
    """An action on a type of resource, and how a real call comes to it."""

    action: str
    resource_type: str
    call: str  # The action of the call.
    also: str | None = None  # The call needs this one to let it through as well.
    any_uri: bool = False  # The resource is a template.

    @property
    def is_listing(self) -> bool:
        return ACTIONS[self.call].hidden_by == self.action


_USES = {TOOL: "invokeTool", RESOURCE: "readResource", PROMPT: "getPrompt"}
_ALONE = ("invokePrimordial", "sample", "listRoots", "register", CREATE_SANDBOX)
QUERIES = (
    *(Query(use, kind, use, TRACK) for kind, use in _USES.items()),
    *(Query(one, ACTIONS[one].resource_type, one) for one in _ALONE),
    *(Query(RECEIVE_RESULT, kind, RECEIVE_RESULT, TRACK_RESULT) for kind in _USES),
    *(Query(TRACK, kind, use, use) for kind, use in _USES.items()),
    *(Query(TRACK_RESULT, kind, RECEIVE_RESULT, RECEIVE_RESULT) for kind in _USES),
    Query("subscribeResource", RESOURCE, "subscribeResource", "readResource"),
    Query("listTools", TOOL, "invokeTool", "invokeTool"),
    Query("listTools", PRIMORDIAL, "invokePrimordial", "invokePrimordial"),
    Query("listResources", RESOURCE, "readResource", "readResource"),
    Query("listResources", RESOURCE, "readResource", "readResource", any_uri=True),
)
