"""Any arguments under any input schema, judged by real Cedar."""

import copy
from fractions import Fraction

from hypothesis import strategies as st

from tests.fuzz.support import fuzz, json_values, numbers, one_of, scalars, values
from tests.policy.support import call, forbid, permit, policy_of

HAS = "context.args has x && context.args.x"
CAPS = {
    500: [
        policy_of(permit(), forbid(f"{HAS} > 500")),
        policy_of(permit("!(context.args has x) || context.args.x <= 500")),
    ],
    Fraction(3, 2): [policy_of(permit(), forbid(f'{HAS}.greaterThan(decimal("1.5"))'))],
}
READS_ALL = policy_of(permit("context.args != {never: 1}"))

keys = one_of("x", "X", "y", "", "__extn", "__entity", "fn", "arg")
near_caps = one_of(500, 501, 500.0, 500.00001, 1.5, 1.50001, 1.4999, "501", 2**63, -(2**63), 5e-324)
arguments = st.dictionaries(keys, near_caps | json_values(keys, scalars | near_caps), max_size=3)
types = one_of("number", "integer", "string", "null", "array", "object", "boolean", "other")
references = one_of("#", "#/properties/x", "#/anyOf/0", "#/$defs/x", "#/%", "#/default", "other")


def schemas_of(inner):
    keywords = {
        "type": types | st.lists(types, max_size=2),
        "default": near_caps | values,
        "enum": st.lists(scalars, max_size=2),
        "$ref": references,
        **dict.fromkeys(("properties", "$defs"), st.dictionaries(keys, inner, max_size=2)),
        **dict.fromkeys(("anyOf", "allOf", "prefixItems"), st.lists(inner, max_size=2)),
        **dict.fromkeys(("items", "additionalProperties"), inner),
    }
    entries = [st.tuples(st.just(word), value | scalars) for word, value in keywords.items()]
    return st.lists(st.one_of(entries), max_size=3).map(dict)


parts = schemas_of(schemas_of(scalars))
schemas = parts | parts.map(lambda part: {"properties": {"x": part}})


@fuzz(
    st.builds(lambda x, rest: rest | {"x": x}, near_caps | numbers, arguments) | arguments, schemas
)
def test_what_a_cap_forbids_is_never_allowed(given, schema):
    for cap, policies in CAPS.items():
        if any(call(policy, given, schema).outcome == "allow" for policy in policies):
            amount = given.get("x")
            assert amount is None or (type(amount) in (int, float) and amount <= cap)


@fuzz(near_caps.filter(lambda x: x != "501") | st.floats(-1e9, 1e9), st.booleans())
def test_a_number_within_a_cap_is_allowed_also_as_a_default(amount, is_default):
    schema = {"properties": {"x": {"type": "number", "default": amount if is_default else None}}}
    for cap, policies in CAPS.items():
        for policy in policies if abs(amount) < 1e14 else ():
            outcome = call(policy, {} if is_default else {"x": amount}, schema).outcome
            assert outcome == ("allow" if amount <= cap else "deny")


@fuzz(arguments, schemas)
def test_cedar_takes_whatever_is_not_refused_by_name(given, schema):
    before = copy.deepcopy((given, schema))
    decision = call(READS_ALL, given, schema)
    assert decision.outcome == "allow" or decision.code == "INVALID_REQUEST", decision
    assert (given, schema) == before
