"""Decoys, hidden defaults and coercions: every value that the server may end up with is judged."""

import json

import pytest
from pydantic import BaseModel, Field

from tests.policy.support import call, declaring, forbid, permit, policy_from, policy_of

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
FORCED = {"type": "object", "properties": {"force": FLAG | {"default": True}}}
PLAN = {"type": "object", "properties": {"plan": TEXT}, "required": ["plan"]}
MOVE = {"properties": {"source": TEXT, "destination": TEXT}}
IN_FOLDER = 'context.args has path && context.args.path like "/a/*"'
NO_FORCE = policy_of(
    permit(),
    forbid("context has args.options.force && context.args.options.force == true"),
)


def tagged(kind, **properties):
    return {"properties": {"kind": {"const": kind}, **properties}, "required": ["kind"]}


def required(*names):
    return {"properties": dict.fromkeys(names, TEXT), "required": list(names)}


@pytest.mark.parametrize(
    ("schema", "more", "outcome"),
    [
        (MOVE, {}, "deny"),
        (MOVE | {"additionalProperties": False}, {}, "deny"),
        (MOVE | {"additionalProperties": True}, {}, "allow"),
        (MOVE | {"additionalProperties": TEXT}, {}, "allow"),
        (MOVE | {"patternProperties": {"^x-": TEXT}}, {}, "deny"),
        (MOVE | {"patternProperties": {"^pa": TEXT}}, {}, "allow"),
        (MOVE | {"patternProperties": {"(": TEXT}}, {}, "deny"),
        ({"type": "object"}, {}, "allow"),
        ({"properties": {}}, {}, "allow"),
        ({"allOf": [MOVE, required("path")]}, {}, "allow"),
        ({"anyOf": [required("source"), required("path")]}, {}, "allow"),
        ({"anyOf": [required("source"), required("path")]}, {"source": "/b"}, "deny"),
        ({"oneOf": [tagged("m", source=TEXT), tagged("r", path=TEXT)]}, {"kind": "r"}, "allow"),
        ({"oneOf": [tagged("m", source=TEXT), tagged("r", path=TEXT)]}, {"kind": "m"}, "deny"),
        (required("kind") | {"if": tagged("r"), "then": required("path")}, {"kind": "r"}, "allow"),
        (required("kind") | {"if": tagged("r"), "then": required("path")}, {"kind": "m"}, "deny"),
    ],
)
def test_a_key_that_the_server_may_ignore_satisfies_no_permit(schema, more, outcome):
    arguments = {"path": "/a/x"} | more
    assert call(policy_of(permit(IN_FOLDER)), arguments, schema).outcome == outcome


def test_such_a_key_still_meets_a_forbid_and_the_denial_explains_the_other_reading():
    assert call(policy_of(permit(), forbid(IN_FOLDER)), {"path": "/a/x"}, MOVE).outcome == "deny"
    reason = call(policy_of(permit(IN_FOLDER)), {"path": "/a/x"}, MOVE).reason
    assert (
        reason == 'no rule permits it (without "path", which the tool\'s schema does not declare)'
    )


def test_an_extra_key_does_not_make_a_forbidden_record_another():
    policy = policy_of(permit(), forbid("context.args.options == {force: true}"))
    arguments = {"options": {"force": True} | dict.fromkeys(map(str, range(30)), 1)}
    decision = call(policy, arguments, {"properties": {"options": FORCED}})
    assert decision.code == "POLICY_DENY"


class Options(BaseModel):
    force: bool = True


class Deploy(BaseModel):
    options: Options = Field(default_factory=Options)


HIDDEN = {
    "default_factory": Deploy.model_json_schema(),
    "optional": {"properties": {"options": {"anyOf": [FORCED, {"type": "null"}], "default": None}}},
    "second variant": {"properties": {"options": {"oneOf": [PLAN, FORCED]}}},
    "second default": {
        "properties": {
            "options": {"anyOf": [{"properties": {"force": {"default": False}}}, FORCED]}
        }
    },
    "then": {"properties": {"options": {"if": {"minProperties": 0}, "then": FORCED}}},
    "else": {"properties": {"options": {"if": PLAN, "else": FORCED}}},
    "then, above": {"if": {"minProperties": 0}, "then": {"properties": {"options": FORCED}}},
    "$anchor": {
        "properties": {"options": {"$ref": "#o"}},
        "$defs": {"a": FORCED | {"$anchor": "o"}},
    },
    "$dynamicRef": {
        "properties": {"options": {"$dynamicRef": "#o"}},
        "$defs": {"a": FORCED | {"$dynamicAnchor": "o"}},
    },
    "$id": {
        "properties": {"options": {"$ref": "o.json"}},
        "$defs": {"a": FORCED | {"$id": "https://schemas.test/o.json"}},
    },
}


@pytest.mark.parametrize("schema", HIDDEN.values(), ids=HIDDEN)
def test_a_default_is_found_wherever_it_is(schema):
    for arguments in ({}, {"options": None}, {"options": {}}, {"options": {"force": None}}):
        assert call(NO_FORCE, arguments, schema).code == "POLICY_DENY", arguments


@pytest.mark.parametrize(
    "name", ["default_factory", "optional", "second variant", "else", "$anchor"]
)
def test_a_value_that_is_given_replaces_the_default(name):
    assert call(NO_FORCE, {"options": {"force": False}}, HIDDEN[name]).outcome == "allow"


def test_a_default_counts_only_in_a_variant_that_can_apply():
    variants = [tagged("safe"), tagged("hard", **FORCED["properties"])]
    schema = {"properties": {"options": {"oneOf": variants}}}
    kinds = ("safe", "hard", "HARD", "other")
    outcomes = [call(NO_FORCE, {"options": {"kind": kind}}, schema).outcome for kind in kinds]
    assert outcomes == ["allow", "deny", "deny", "deny"]
    dependent = {"properties": {"options": {"dependentSchemas": {"plan": FORCED}}}}
    assert call(NO_FORCE, {"options": {"plan": "a"}}, dependent).outcome == "deny"
    assert call(NO_FORCE, {"options": {"a": 1}}, dependent).outcome == "allow"


def test_a_default_that_only_may_apply_satisfies_no_permit():
    policy = policy_of(permit("context has args.options.force"))
    assert call(policy, {}, HIDDEN["default_factory"]).outcome == "deny"
    assert call(policy, {"options": {}}, HIDDEN["default_factory"]).outcome == "allow"
    assert call(policy, {"options": {}}, HIDDEN["then"]).outcome == "deny"


@pytest.mark.parametrize(
    ("literal", "types", "value", "outcome"),
    [
        *(("true", ["boolean", "string"], text, "deny") for text in ("true", " TRUE", "yes", "1")),
        ("true", ["boolean", "string"], "with-lease", "allow"),
        ("true", ["boolean", "string"], "false", "allow"),
        ("true", ["boolean", "integer"], 1, "deny"),
        *(("900", ["number", "string"], text, "deny") for text in ("900", "9e2", "0x384", "0900")),
        ('"900"', ["number", "string"], 900.0, "deny"),
        ('["a"]', ["array", "string"], '["a"]', "deny"),
        ('"main"', ["null", "string"], "dev", "allow"),
    ],
)
def test_a_value_is_also_judged_as_the_server_may_coerce_it(literal, types, value, outcome):
    schema = {"properties": {"x": {"anyOf": [{"type": one} for one in types]}}}
    policy = policy_of(permit(), forbid(f"context.args.x == {literal}"))
    assert call(policy, {"x": value}, schema).outcome == outcome


def test_it_is_not_coerced_to_a_type_that_no_rule_has_in_mind():
    schema = {"properties": {"x": {"type": ["integer", "string"]}}}
    assert call(policy_of(permit('context.args.x == "7"')), {"x": "7"}, schema).outcome == "allow"


@pytest.mark.parametrize(
    ("condition", "value", "outcome"),
    [
        ("context.args.x == resource.readOnly", "false", "deny"),
        ("context.args.x == context.args.y", "5", "deny"),
        ("context.args.x == context.args.y", "6", "allow"),
        ("context.args.x == 2 + 3", "5", "deny"),
        ("context.args.x == principal.limits.most", "5", "deny"),
        ("principal.ids.contains(context.args.x)", "5", "deny"),
        ("context.args.x.containsAny(principal.ids)", ["5"], "deny"),
        ('context.args.x == principal.getTag("project")', 7, "deny"),
        ('context.args.x != principal.getTag("project")', "7", "allow"),
    ],
)
def test_it_is_coerced_whatever_it_is_compared_with(condition, value, outcome):
    loose = {"type": ["boolean", "integer", "string", "array"]}
    schema = {"properties": {"x": loose | {"items": loose}, "y": {"type": "integer"}}}
    box = {
        "uid": {"type": "MCP::Sandbox", "id": "box"},
        "attrs": {"ids": [5], "limits": {"most": 5}},
        "tags": {"project": "7"},
        "parents": [],
    }
    rules = permit() + forbid(condition)
    policy = policy_from({"policies/a.cedar": rules, "entities/a.json": json.dumps([box])})
    decision = call(policy, {"x": value, "y": 5}, schema)
    assert (decision.outcome, "taken as" in decision.reason) == (outcome, outcome == "deny")


def test_the_number_of_readings_is_bounded():
    names = [f"a{number}" for number in range(11)]
    policy = policy_of(permit(" || ".join(f"context.args has {name}" for name in names)))
    assert "in too many ways" in call(policy, dict.fromkeys(names, 1), MOVE).reason


ON_KIND = declaring(
    "srv/t: {path: [path, options.file], base: /a}",
    permit('context has path && context.path.within.contains("/a")'),
)
FILE = {"properties": {"file": TEXT | {"default": "/etc/a"}}}


@pytest.mark.parametrize(
    ("arguments", "properties", "cause"),
    [
        ({}, {"path": {"default": "."}}, ""),
        ({}, {"path": {"default": "/etc"}}, 'no rule permits it (argument "path")'),
        ({}, {"path": {"default": "/a/[masked]"}}, "a default that holds a masked secret"),
        ({"path": "b"}, {"path": TEXT, "options": FILE}, 'with a default for "options"'),
        ({"path": "b"}, {"directory": TEXT}, 'without "path"'),
        ({"path": "b"}, {}, 'without "path"'),
        ({"path": "b", "Path": "/etc"}, {"path": TEXT}, "differs only in letter case"),
        ({"path": '["/etc"]'}, {"path": {"type": ["string", "array"]}}, '"path" taken as array'),
        ({"path": '["/etc"]'}, {"path": {"type": "array"}}, "must be of type array"),
        ({"path": "[1]"}, {"path": TEXT}, ""),
    ],
)
def test_all_this_holds_for_kinds(arguments, properties, cause):
    decision = call(ON_KIND, arguments, {"properties": properties})
    assert cause in decision.reason
    assert decision.outcome == ("deny" if cause else "allow")
