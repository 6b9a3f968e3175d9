"""Describes what users can depend on, and compares two such descriptions.

A description is a tree of dicts, whose leaves are empty. A later version may add to the tree, but
may not lose a branch, or add the leaf "required" to something that callers could leave out.
"""

import asyncio
import json
import re
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from typing import get_args
from unittest import mock

import httpx2
import typer
import yaml
from fastapi.routing import iter_route_contexts
from starlette.datastructures import ImmutableMultiDict
from starlette.routing import Mount

import gateway
from gateway.app import Application
from gateway.cli.main import app as command_line
from gateway.settings import Settings
from gateway.telemetry.metrics import Metrics

REQUIRED = "required"
CHECKOUT = Path(gateway.__file__).parents[1]
_ID = re.compile(r"[0-9a-f-]{16,}")


def describe():
    """Each part is stored in a file of that name."""
    record = json.loads((CHECKOUT / "audit/record.schema.json").read_text())
    return {
        "commands": _commands(typer.main.get_command(command_line), "cedargate"),
        "settings": _settings(),
        "audit-record": schema_keys(record, record, "always"),
        **asyncio.run(_served()),
    }


def losses(old, new, path=()):
    """A line for each way in which `new` breaks a user of `old`."""
    for key in old:
        if key in new:
            yield from losses(old[key], new[key], (*path, key))
        elif key != REQUIRED:
            yield f"{' > '.join((*path, key))}: lost"
    for key in sorted(new.keys() - old.keys()):
        if key == REQUIRED:
            yield f"{' > '.join(path)}: newly required"
        elif REQUIRED in new[key]:
            yield f"{' > '.join((*path, key))}: newly required"


def save(path, tree):
    """A branch that has only leaves is written as a list, on one line."""

    def packed(node):
        return {k: packed(v) for k, v in node.items()} if any(node.values()) else sorted(node)

    top = {key: packed(branch) for key, branch in tree.items()}
    path.write_text(yaml.safe_dump(top, default_flow_style=None, width=10_000))


def load(path):
    def unpacked(node):
        if isinstance(node, dict):
            return {key: unpacked(value) for key, value in node.items()}
        return leaves(*node) if isinstance(node, list) else node

    return unpacked(yaml.load(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def leaves(*names):
    return {name: {} for name in names if name}


def merge(tree, other):
    for key, branch in other.items():
        merge(tree.setdefault(key, {}), branch)
    return tree


def value_keys(value):
    """The keys of a JSON value, at every depth. Ids that serve as keys become `*`."""
    tree = {}
    if isinstance(value, dict):
        for key, item in value.items():
            merge(tree, {".*" if _ID.fullmatch(key) else f".{key}": value_keys(item)})
    elif isinstance(value, list):
        for item in value:
            merge(tree, {"[]": value_keys(item)})
    return tree


def schema_keys(schema, document, if_required, seen=()):
    """The keys, types and constants of a JSON Schema.

    A request's keys may stop being "required". A response's may not stop being there "always".
    """
    if not isinstance(schema, dict):
        return {}

    def inner(part, seen=seen):
        return schema_keys(part, document, if_required, seen)

    types = schema.get("type", [])
    constants = [schema["const"]] if "const" in schema else schema.get("enum", [])
    tree = leaves(*([types] if isinstance(types, str) else types), *(f"={c}" for c in constants))
    for implied in ("object", "array"):
        tree.pop(implied, None)
    if (reference := schema.get("$ref")) and reference not in seen:
        target = document
        for step in reference.split("/")[1:]:
            target = target[step]
        merge(tree, inner(target, (*seen, reference)))
    for name, part in schema.get("properties", {}).items():
        mark = leaves(name in schema.get("required", ()) and if_required)
        merge(tree, {f".{name}": inner(part) | mark})
    for word, key in (("items", "[]"), ("additionalProperties", ".*")):
        if schema.get(word):
            merge(tree, {key: inner(schema[word])})
    for word in ("anyOf", "oneOf", "allOf", "prefixItems"):
        for part in schema.get(word, ()):
            merge(tree, inner(part))
    return merge(merge(tree, inner(schema.get("then"))), inner(schema.get("else")))


def _commands(command, name):
    own, position = {}, 0
    for parameter in command.params:
        facts = leaves(
            parameter.required and REQUIRED,
            (parameter.multiple or parameter.nargs == -1) and "repeatable",
            *(f"={choice}" for choice in _choices(parameter.type_descriptor.annotation)),
        )
        if parameter.param_type_name == "argument":
            position += 1
            own[f"argument {position}"] = facts | leaves(parameter.metavar or parameter.name)
        else:
            facts |= leaves("no value" if parameter.is_flag else "value")
            own |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
    tree = {name: own | leaves(*(command.context_settings or {}).get("help_option_names", ()))}
    for word, child in getattr(command, "commands", {}).items():
        tree |= _commands(child, f"{name} {word}")
    return tree


def _choices(annotation):
    for part in get_args(annotation):
        yield from [part] if isinstance(part, str) else _choices(part)


def _settings():
    prefix = Settings.model_config["env_prefix"]
    return {
        f"{prefix}{name.upper()}": leaves(field.is_required() and REQUIRED)
        for name, field in Settings.model_fields.items()
    }


@asynccontextmanager
async def _new_gateway():
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict("os.environ", clear=True):
            settings = Settings(home=folder)
        application = Application(settings)
        transport = httpx2.ASGITransport(application)
        async with (
            application.running(),
            httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as http,
        ):
            yield application.asgi, http, settings.owner_token_file.read_text().strip()


async def _served():
    async with _new_gateway() as (asgi, http, token):
        owner = {"Authorization": f"Bearer {token}"}
        routes, bodies = _api((await http.get("/openapi.json")).json())
        routes |= await _pages(asgi.routes, http, token)
        sandbox = (await http.post("/api/v1/sandboxes", json={"name": "a"}, headers=owner)).json()
        refusal = await http.put("/mcp", headers={"Authorization": f"Bearer {sandbox['token']}"})
        routes |= leaves(*(f"/mcp {verb}" for verb in refusal.headers["allow"].split(", ")))
        scraped = (await http.get("/metrics", headers=owner)).text
    metrics = {name: leaves(kind) for name, kind in re.findall(r"# TYPE (\S+) (\S+)", scraped)}
    metrics |= {one.name: leaves(f"unit {one.unit}", *one.attributes) for one in Metrics().all}
    return {"routes": routes, "api-keys": bodies, "metrics": metrics}


def _api(document):
    routes, bodies = {}, {}

    def keys(holder, if_required):
        tree = {}
        for media_type, content in holder.get("content", {}).items():
            is_json = media_type == "application/json"
            merge(tree, leaves(not is_json and media_type))
            merge(tree, schema_keys(content.get("schema"), document, if_required))
        return tree

    for path, operations in document["paths"].items():
        for verb, operation in operations.items():
            name = f"{path} {verb.upper()}"
            routes[name] = {
                f"{one['in']} {one['name']}": schema_keys(one["schema"], document, REQUIRED)
                | leaves(one.get("required") and REQUIRED)
                for one in operation.get("parameters", ())
                if one["in"] != "path"
            }
            bodies[name] = {}
            if body := operation.get("requestBody"):
                needed = leaves(body.get("required") and REQUIRED)
                bodies[name]["request"] = keys(body, REQUIRED) | needed
            for status, response in operation["responses"].items():
                owner = bodies.setdefault("errors", {}) if status[0] in "45" else bodies[name]
                merge(owner, {f"response {status}": keys(response, "always")})
    return routes, bodies


async def _pages(routes, http, token):
    """Routes outside the OpenAPI document. Their query parameters are those that they look up."""
    signed_in = await http.post("/sign-in", data={"token": token})
    assert signed_in.is_redirect, signed_in.text
    tree, get = {}, ImmutableMultiDict.get
    for route in iter_route_contexts(routes):
        if isinstance(route.original_route, Mount):
            tree[f"{route.path}/* GET"] = {}
        elif not route.include_in_schema:
            tree |= leaves(*(f"{route.path} {verb}" for verb in route.methods))
            if "GET" in route.methods:
                with mock.patch.object(
                    ImmutableMultiDict, "get", autospec=True, side_effect=get
                ) as spy:
                    await http.get(route.path)
                asked = (f"query {call.args[1]}" for call in spy.call_args_list)
                tree[f"{route.path} GET"] = leaves(*asked)
    return tree
