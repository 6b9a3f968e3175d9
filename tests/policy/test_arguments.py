import copy

import pytest

from gateway.policy.context.arguments import MAX_KEYS
from gateway.policy.context.readings import MAX_VALUES
from gateway.protocol import decode
from tests.policy.support import approve, call, forbid, permit, policy_of

NUMBER, FLAG = {"type": "number"}, {"type": "boolean"}
MAIN = {"type": "string", "default": "main"}
LESS = 'X.lessThan(decimal("1.5"))'


def judge(condition, value, declared=None):
    """How a permit fares on the argument `x`, given as JSON text or left out."""
    schema = {"properties": {"x": declared}, "$defs": {"flag": FLAG}} if declared else None
    arguments = {} if value is None else {"x": decode(value)}
    policy = policy_of(permit(condition.replace("X", "context.args.x")))
    decision = call(policy, arguments, schema)
    return "unusable" if decision.code == "INVALID_REQUEST" else decision.outcome


@pytest.mark.parametrize(
    ("condition", "value", "declared", "expected"),
    [
        # A default that is masked
        ('X != "secret"', None, MAIN | {"default": "[masked]"}, "unusable"),
        ('X != "secret"', "null", MAIN | {"default": "[masked]/a"}, "unusable"),
        ('X.a != "secret"', None, {"default": {"a": "[masked]", "b": 1}}, "unusable"),
        ("X.b == 1", None, {"default": {"a": "[masked]", "b": 1}}, "allow"),
        ("context.args has x", None, MAIN | {"default": "[masked]"}, "allow"),
        ('X != "secret"', '"[masked]"', MAIN | {"default": "[masked]"}, "allow"),
        # Strings, booleans, arrays and objects
        ('X == "naïve"', '"naïve"', None, "allow"),
        ("X", "true", None, "allow"),
        ("X == [1, 2]", "[2, 1, 2]", None, "allow"),
        ('X == {a: {b: "c"}}', '{"a": {"b": "c"}}', None, "allow"),
        ("X == {a: 1}", '{"a": 1, "b": 2}', None, "deny"),
        # Missing
        ('X == "main"', None, MAIN, "allow"),
        ("X == false", None, FLAG | {"default": False}, "allow"),
        ("context.args has x", None, FLAG, "deny"),
        # Null
        ("!(context.args has x)", "null", FLAG, "allow"),
        ("!(context.args has x)", "null", MAIN, "deny"),
        ('X == "main"', "null", MAIN, "deny"),
        ('!(context.args has x) || X == "main"', "null", MAIN, "allow"),
        # Whole numbers
        ("X == 900", "900.0", {"type": "integer"}, "allow"),
        ("X == 900", "9e2", NUMBER, "allow"),
        ("X == 9223372036854775807", "9223372036854775807", NUMBER, "allow"),
        ("X < 0", "-9223372036854775808", NUMBER, "allow"),
        # Fractions
        ("X <= 500", "12.5", NUMBER, "allow"),
        ("X <= 500", "500.01", NUMBER, "deny"),
        ("X >= 0", "-0.01", NUMBER, "deny"),
        ("!X.contains(9)", "[0.5, 1.5, 2.5, 3.5]", None, "allow"),
        ("!X.contains(9)", "[0.5, 1.5, 2.5, 3.5, 4.5]", None, "unusable"),
        # Decimals
        (LESS, "1", NUMBER, "allow"),
        (LESS, "1.4999", NUMBER, "allow"),
        (LESS, "1.49999", NUMBER, "deny"),
        (LESS, "-1e-9", NUMBER, "allow"),
        (LESS + " && X >= 1", "1.25", NUMBER, "allow"),
        ('X == decimal("1.5")', "1.5", None, "allow"),
        # Not of the declared type
        ("X != true", '"true"', FLAG, "unusable"),
        ("X != true", '"true"', {"$ref": "#/$defs/flag"}, "unusable"),
        ("X != true", '"true"', {"anyOf": [FLAG, {"type": "null"}]}, "unusable"),
        ("X != true", '"true"', {"oneOf": [FLAG, NUMBER]}, "unusable"),
        ("X != true", '"true"', {"type": ["boolean", "null"]}, "unusable"),
        ("X != true", '"true"', {"type": ["boolean", "string"]}, "deny"),
        ("X < 5", "1.5", {"type": "integer"}, "unusable"),
        ("!X.contains(1)", '["1"]', {"type": "array", "items": NUMBER}, "unusable"),
        # Not of the type of the literal
        ("X != true", '"true"', None, "unusable"),
        ("900 != X", '"900"', None, "unusable"),
        ("![900].contains(X)", '"900"', None, "unusable"),
        ("!X.containsAny([900])", '["900"]', None, "unusable"),
        # Another letter case
        ("!(X has force)", '{"Force": true}', None, "unusable"),
        ("!(X has task)", '{"ta\u017f\u212a": true}', None, "unusable"),
        ("!(X has force) || X has Force", '{"Force": true}', None, "unusable"),
        ("!(X has force)", '{"Force": true}', {"properties": {"Force": FLAG}}, "allow"),
        # Out of range, or one of Cedar's escapes
        ("X > 0", "9223372036854775808", None, "unusable"),
        (LESS, "-1e15", None, "unusable"),
        ("X == principal", '{"__entity": {"type": "MCP::Sandbox", "id": "box"}}', None, "unusable"),
        ("!X.isEmpty()", '[{"a": {"__extn": {"fn": "ip", "arg": "::1"}}}]', None, "unusable"),
        ("X != principal", '{"__expr": "1"}', None, "unusable"),
        # Not read
        ("X.a == 1", '{"a": 1, "b": 1e30, "c": {"__expr": null}}', None, "allow"),
    ],
)
def test_conversion(condition, value, declared, expected):
    assert judge(condition, value, declared) == expected


def test_the_stricter_reading_of_a_fraction_can_be_approval():
    policy = policy_of(permit(), approve("context.args.x > 100"))
    assert [call(policy, {"x": x}).outcome for x in (99.5, 100.5)] == ["allow", "approval"]


def test_a_rule_about_another_tool_reads_nothing():
    policy = policy_of(permit(), forbid('resource.name == "other" && context.args.x == 1'))
    assert call(policy, {"x": "1", "X": 1e30}).outcome == "allow"


def test_the_denial_names_the_argument_but_not_its_value():
    policy = policy_of(permit(), '@id("cap")' + forbid("context.args.order.total == 5"))
    decision = call(policy, {"order": {"total": "hunter2"}})
    assert decision.reason == 'argument "order.total" must be of type number, not string'
    assert decision.rule == "cap"


@pytest.mark.parametrize(("length", "quoted"), [(64, "k" * 64), (300, "<300 characters>")])
def test_the_denial_quotes_a_key_whole_or_not_at_all(length, quoted):
    decision = call(policy_of(permit("context.args.x != {}")), {"x": {"k" * length: 1e30}})
    assert decision.reason.startswith(f'argument "x.{quoted}" is a number outside')


@pytest.mark.parametrize("condition", ["ip(X).isLoopback()", "X > 1", "datetime(X) == X"])
def test_errors_never_quote_a_value(condition):
    policy = policy_of(forbid(condition.replace("X", "context.args.x")))
    decision = call(policy, {"x": "hunter2"})
    assert decision.errors
    assert "hunter2" not in repr(decision)


def test_judging_leaves_the_arguments_as_they_were():
    arguments = {"x": {"a": 1.5, "b": None}}
    before = copy.deepcopy(arguments)
    schema = {"properties": {"y": MAIN}}
    assert call(policy_of(permit("context.args != {}")), arguments, schema).outcome == "allow"
    assert arguments == before


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ([1] * (MAX_VALUES + 1), "more than 50,000 values"),
        ([1] * (MAX_VALUES // 10) + [0.5] * 4, "too large"),
        (decode("[" * 40 + "]" * 40), "more than 32 levels"),
        ([dict.fromkeys(map(str, range(MAX_KEYS + 1)))], "more than 250,000 keys"),
        (["x" * (3 << 20), *[0.5] * 4], "too large"),
        ([None] * 30_000 + [0.5] * 4, "too large"),
    ],
    ids=["values", "readings", "depth", "keys", "readings of text", "readings of nulls"],
)
def test_work_is_bounded(value, problem):
    assert problem in call(policy_of(permit("!context.args.x.isEmpty()")), {"x": value}).reason


def test_a_schema_cannot_multiply_the_work():
    policy, names = policy_of(permit("!context.args.x.isEmpty()")), list(map(str, range(1000)))

    def reason(rows, column):
        row = {"properties": dict.fromkeys(names, column)}
        schema = {"properties": {"x": {"items": row}}, "wide": {"anyOf": [NUMBER] * 1000}}
        return call(policy, {"x": [{}] * rows}, schema).reason

    assert reason(20, NUMBER) == ""
    assert "more than 250,000 keys" in reason(300, NUMBER)
    assert "too complex" in reason(1, {"$ref": "#/wide"})


def test_a_schema_that_refers_to_itself_ends():
    assert judge("X == 1", "1", {"$ref": "#/properties/x"}) == "allow"
