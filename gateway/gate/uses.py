"""Turns a request into the one thing that it uses, and the parameters that a server would get."""

from dataclasses import dataclass, field
from typing import Any

from gateway import protocol
from gateway.gate import translation
from gateway.gate.methods import SUBSCRIBE, Method
from gateway.gate.uris import ResourceRoutes
from gateway.gate.view import View, action_on
from gateway.policy import vocabulary
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json, RpcError
from gateway.registry.server import Server

_MAX_NAME_CHARACTERS = 8192
_KNOWN_KEYS = {
    key.casefold(): key
    for key in (
        *("name", "arguments", "uri", "ref", "type", "argument", "context", "_meta"),
        *("task", "inputResponses", "requestState"),
    )
}
# Tasks are not relayed, and the state of a call in several rounds is added once it is checked.
_NOT_FORWARDED = frozenset({"task", "inputResponses", "requestState"})


@dataclass(slots=True)
class Use:
    method: Method
    server: Server | None  # None for a built-in tool.
    name: str  # The server's own name for it, or the URI.
    entity: Entity
    actions: tuple[str, ...]  # Each must be allowed.
    params: Json
    arguments: Json = field(default_factory=dict)
    input_schema: Any = None


def resolve(view: View, routes: ResourceRoutes, method: Method, params: Json) -> Use:
    """Raises RpcError if the request is malformed, or names nothing that the sandbox has."""
    _check_spelling(params)
    kept = {key: value for key, value in params.items() if key not in _NOT_FORWARDED}
    kept = translation.without_owned(kept)
    if method.kind == "resources":
        uri = _text(params, "uri")
        return _resource(view, method, routes.server_for(view, uri), uri, kept)
    if method.kind:
        return _named(view, method, method.kind, kept)
    return _completion(view, routes, method, kept)


def _named(view: View, method: Method, kind: str, params: Json) -> Use:
    name, arguments = _text(params, "name"), params.get("arguments")
    if arguments is not None and not isinstance(arguments, dict):
        raise RpcError(protocol.INVALID_PARAMS, '"arguments" must be an object')
    if (item := view.find(kind, name)) is None:
        raise RpcError(protocol.INVALID_PARAMS, f"Unknown {kind[:-1]}: {name[:128]}")
    action = action_on(kind, item)
    return Use(
        method,
        None if action == "invokePrimordial" else view.servers[item.server],
        item.name,
        item.entity,
        (action,),
        params | {"name": item.name},
        arguments or {},
        item.definition.get("inputSchema"),
    )


def _resource(view: View, method: Method, server_name: str, uri: str, params: Json) -> Use:
    server = view.servers[server_name]
    actions = ("readResource", "subscribeResource") if method is SUBSCRIBE else ("readResource",)
    return Use(method, server, uri, vocabulary.resource(server.entity, uri), actions, params)


def _completion(view: View, routes: ResourceRoutes, method: Method, params: Json) -> Use:
    reference = protocol.as_object(params.get("ref"))
    _check_spelling(reference)
    if reference.get("type") == "ref/prompt" and "uri" not in reference:
        use = _named(view, method, "prompts", reference)
        use.params = params | {"ref": use.params}
        return use
    if reference.get("type") == "ref/resource" and "name" not in reference:
        uri = _text(reference, "uri")
        server = routes.one_of(uri, routes.listing(view, "resourceTemplates", uri))
        return _resource(view, method, server or routes.server_for(view, uri), uri, params)
    problem = '"ref" must be a ref/prompt with a name, or a ref/resource with a uri'
    raise RpcError(protocol.INVALID_PARAMS, problem)


def _check_spelling(params: Json) -> None:
    # Go servers match keys in any letter case, so they could act on a key that was never judged.
    for key in params:
        if (meant := _KNOWN_KEYS.get(key.casefold(), key)) != key:
            problem = f'"{key}" differs only in letter case from "{meant}"'
            raise RpcError(protocol.INVALID_PARAMS, problem)


def _text(params: Json, key: str) -> str:
    value = params.get(key)
    if not isinstance(value, str) or len(value) > _MAX_NAME_CHARACTERS:
        problem = f'"{key}" must be a string of at most {_MAX_NAME_CHARACTERS} characters'
        raise RpcError(protocol.INVALID_PARAMS, problem)
    return value
