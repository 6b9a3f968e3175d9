"""Whatever one server lists, the official clients can read the sandbox's lists."""

import asyncio
import copy
import random

import pytest

from tests.harness.client import STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES, official_client, run_typescript_client
from tests.harness.scripted import tool

OBJECT = {"type": "object"}
EITHER = [{"required": ["a"]}, {"required": ["b"]}]
# The fields as a server gives them, and as clients get them.
MENDED = {
    "empty": ({"inputSchema": {}}, {}),
    "no_schema": ({}, {}),
    "null_schema": ({"inputSchema": None}, {}),
    "union": ({"inputSchema": {"anyOf": EITHER}}, {"inputSchema": OBJECT | {"anyOf": EITHER}}),
    "nullable": ({"inputSchema": {"type": ["object", "null"]}}, {}),
    "nulls": (dict.fromkeys(["description", "title", "annotations", "outputSchema", "_meta"]), {}),
    "php": (
        {"inputSchema": {"properties": [], "required": None}},
        {"inputSchema": OBJECT | {"properties": {}, "required": []}},
    ),
    "booleans": (
        {"inputSchema": {"properties": {"a": True, "b": False}}},
        {"inputSchema": OBJECT | {"properties": {"a": {}, "b": {"not": {}}}}},
    ),
    "hints": (
        {"annotations": {"readOnlyHint": "true", "title": "T"}, "x-own": None},
        {"annotations": {"title": "T"}, "x-own": None},
    ),
    "icons": ({"icons": [{"src": "data:,", "sizes": "48x48"}]}, {}),
}
LEFT_OUT = {
    "text": ({"inputSchema": {"type": "string"}}, "its input schema is not that of an object"),
    "encoded": ({"inputSchema": "{}"}, "its input schema is not an object"),
    "short": ({"inputSchema": {"properties": {"a": "int"}}}, 'the schema of its argument "a"'),
    "task": ({"execution": {"taskSupport": "required"}}, "it runs only as a task"),
}
NOT_COMPILABLE = [
    {"$ref": "#/$defs/missing"},
    {"$ref": "https://schemas.example/thing"},
    {"$ref": "#/properties/a"},
    {"type": "str"},
    {"type": "string", "pattern": "(?P<year>[0-9]+)"},
    {"type": "string", "pattern": r"^[a\_]+$"},
    {"type": "string", "pattern": "(" * 2000},
    {"type": "number", "exclusiveMinimum": True},
    {"type": "object", "required": True},
    {"enum": []},
    {"description": "d" * 500_000},
    {"nullable": True},
    {"id": "thing", "type": "string"},
]
OUTPUT = {
    "type": "object",
    "$id": "https://schemas.example/result",
    "$defs": {"node": {"$anchor": "node", "properties": {"next": {"$ref": "#/$defs/node"}}}},
    "components": {"a/b": {"type": ["string", "null"], "pattern": r"^\p{L}(?<x>.)$"}},
    "properties": {
        "id": {"$ref": "#node"},
        "name": {"$ref": "#/components/a~1b"},
        "rows": {"type": "array", "items": {"enum": [1], "nullable": True, "type": "integer"}},
        "when": {"anyOf": [{"format": "date", "minLength": 1}, {"$ref": "#"}]},
    },
    "patternProperties": {"^x-": True},
    "required": ["id"],
}
COMMON = {"title": "T", "description": "D", "_meta": {}, "icons": [{"src": "a", "sizes": ["any"]}]}
NOTES = {"audience": ["user"], "priority": 1, "lastModified": "2026-01-31T10:00:00+01:00"}
VALID = {
    "tools": COMMON
    | {
        "inputSchema": OBJECT | {"properties": {"a": {}}, "required": ["a"], "$schema": "s"},
        "outputSchema": OUTPUT,
        "annotations": {"title": "T", "readOnlyHint": True},
        "execution": {"taskSupport": "optional"},
    },
    "prompts": COMMON | {"arguments": [{"name": "a", "description": "D", "required": True}]},
    "resources": COMMON | {"name": "n", "mimeType": "a/b", "size": 1, "annotations": NOTES},
    "resourceTemplates": COMMON | {"name": "n", "mimeType": "a/b", "annotations": NOTES},
}
KEYS = {"tools": "name", "prompts": "name", "resources": "uri", "resourceTemplates": "uriTemplate"}
JUNK = [None, True, False, 0, -1.5, "", "(", "#", "2026-02-30T10:00:00Z", [], [None], [[]], {}]


@pytest.fixture(scope="module", autouse=True)
def policy(gateway):
    gateway.apply_policy(ALLOW_ALL)


def detail(gateway, name):
    return next(line for line in gateway.cli("mcp", "ls").stdout.split("\n") if name in line)


def test_what_is_harmless_is_mended(gateway, make_server):
    odd = make_server(*({"name": name} | given for name, (given, _) in MENDED.items()))
    name = gateway.add_server(odd)
    sandbox = gateway.create_sandbox(name, gateway.add_server(make_server(tool("other"))))

    seen = run_typescript_client(sandbox, calls=[{"name": "no_schema", "arguments": {"a": 1}}])

    assert {*MENDED, "other"} <= set(seen["tools"])
    assert odd.calls()[0]["arguments"] == {"a": 1}
    listed = sandbox.client().tools()
    for one, (_, expected) in MENDED.items():
        assert listed[one] == {"name": one, "inputSchema": OBJECT} | expected
    assert gateway.api("GET", f"/servers/{name}/changes", fresh=True)["changes"] == []


def test_the_rest_is_left_out_with_the_reason(gateway, make_server):
    odd = make_server(tool("fine"), *(tool(name, **given) for name, (given, _) in LEFT_OUT.items()))
    odd.configure(prompts=[{"name": "vague", "arguments": ["a"]}])
    name = gateway.add_server(odd)
    sandbox = gateway.create_sandbox(name)

    assert {"fine", *LEFT_OUT} & set(run_typescript_client(sandbox)["tools"]) == {"fine"}
    assert sandbox.client().call("task").error["code"] == -32602
    line = detail(gateway, name)
    assert "1 tool; " in line
    assert 'prompt "vague" is left out' in line
    for one, (_, reason) in LEFT_OUT.items():
        assert f'tool "{name}/{one}" is left out: {reason}' in line
    assert "it runs only as a task" in gateway.cli("mcp", "inspect", name, "task").stdout


def test_an_output_schema_that_a_client_cannot_compile_is_dropped(gateway, make_server):
    tools = [
        tool(f"t{number}", outputSchema=OBJECT | {"properties": {"a": schema}})
        for number, schema in enumerate(NOT_COMPILABLE)
    ]
    name = gateway.add_server(make_server(*tools, tool("fine", outputSchema=OUTPUT)))
    sandbox = gateway.create_sandbox(name)

    assert {one["name"] for one in tools} <= set(run_typescript_client(sandbox)["tools"])
    listed = sandbox.client().tools()
    assert listed["fine"]["outputSchema"] == OUTPUT
    assert not any("outputSchema" in listed[one["name"]] for one in tools)
    assert f'tool "{name}/t0" is listed without its output schema' in detail(gateway, name)
    assert f"3 more in `cedargate mcp inspect {name}`" in detail(gateway, name)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def damaged(kind, number, rng):
    item = copy.deepcopy(VALID[kind])
    if kind == "tools":
        item["outputSchema"]["$id"] += str(number)  # Or the client compiles only the first.
    holder, key = rng.choice(list(places_in(item)))
    holder[key] = rng.choice(JUNK)
    if rng.random() < 0.1:
        del holder[key]
    return item | {KEYS[kind]: f"n{number}" if KEYS[kind] == "name" else f"x://n/{number}"}


def test_no_damaged_field_costs_a_list(gateway, make_server):
    rng = random.Random(16)
    lists = {kind: [damaged(kind, number, rng) for number in range(400)] for kind in VALID}
    server = make_server(*lists.pop("tools"), versions=["2025-11-25", STATELESS], **lists)
    sandbox = gateway.create_sandbox(gateway.add_server(server))

    async def count_with_python(mode):
        async with official_client(sandbox, mode) as client:
            return [
                len((await client.list_tools()).tools),
                len((await client.list_prompts()).prompts),
                len((await client.list_resources()).resources),
                len((await client.list_resource_templates()).resource_templates),
            ]

    seen = run_typescript_client(sandbox)
    counts = [len(seen[kind]) for kind in VALID]
    assert min(counts) > 300
    assert [asyncio.run(count_with_python(mode)) for mode in MODES] == [counts, counts]


@pytest.mark.parametrize(
    "meta",
    [
        {"ui": {"resourceUri": "ui://chart/page.html"}},
        {"ui/resourceUri": "ui://chart/page.html"},
        {"openai/outputTemplate": "ui://chart/page.html"},
    ],
)
def test_a_tools_unlisted_page_is_read_from_its_server(gateway, make_server, meta):
    owner = make_server(tool("chart", _meta=meta))
    other = make_server(tool("b", _meta={"ui": {"resourceUri": "file:///notes"}}))
    client = gateway.create_sandbox(*map(gateway.add_server, (other, owner))).client()

    assert client.request("resources/read", {"uri": "ui://chart/page.html"}).result["contents"]
    assert "any of" in client.request("resources/read", {"uri": "file:///notes"}).error["message"]
    assert (len(owner.received("resources/read")), other.received("resources/read")) == (1, [])
