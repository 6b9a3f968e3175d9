"""A mistyped rule gets a finding on the line of the slip, which names the repair."""

import pytest

from gateway.policy.checks import check_revision

RULE = """@id("big")
@reason("too much")
forbid (principal, action == MCP::Action::"invokeTool", resource)
when {
  resource.server == "pay" &&
  resource.name == "refund" && context.args has when &&
  context.args has amount && context.args.amount > 100
};
"""
BLOCK = """@notify
forbid (
  principal,
  action,
  resource is MCP::Tool
)
when { resource.server == "pay" && {or: ["a",]}.or.contains("a") }
unless { if principal has user then principal.profile == "ops" else false };
"""
NEXT = '\n// The next.\n@id("other")\npermit (principal, action, resource) when { "a" == "a" };\n'
QUOTES = "put text in double quotes"
SLIPS = [
    (RULE, "server ==", "server =", "write `==`"),
    (RULE, "name ==", "name =", "write `==`"),
    (RULE, "name ==", "name ===", "write `==`"),
    *((RULE, "name ==", f"name {one}", "write `!=`") for one in ("=!", "<>", "!==", "! =", "≠")),
    (RULE, "> 100", "=> 100", "write `>=`"),
    (RULE, "> 100", "> 1.5", 'decimal("1.5")'),
    (RULE, "> 100", "> 100 &&", "nothing follows `&&`"),
    (RULE, "forbid", "forbdi", 'did you mean "forbid"?'),
    (RULE, "when {", "wehn {", 'did you mean "when"?'),
    (RULE, "when {", "{", "write `when` or `unless`"),
    (RULE, "when {", "when", "write the condition in braces"),
    (RULE, "resource.server", "resorce.server", 'did you mean "resource"?'),
    (RULE, "resource.name", "not resource.name", "write `!`"),
    *(
        (RULE, '"refund"', one, QUOTES)
        for one in ("refund", "a.com", "two words", "/srv/a", "'refund'", "\u2018refund\u2019")
    ),
    (RULE, '"too much"', "too much", QUOTES),
    (RULE, '"invokeTool"', "invokeTool", 'as in `::"invokeTool"`'),
    (RULE, '"pay"', "\u201cpay\u201d", "use straight quotes"),
    (RULE, '"pay"', '\u201cpay"', "use straight quotes"),
    (RULE, '"pay"', '"pay', 'a quote (") is missing'),
    (RULE, '"pay"', 'pay"', 'a quote (") is missing'),
    (RULE, '"pay"', '\u200b"pay"', "invisible character U+200B"),
    (RULE, '"pay" &&', '"pay" and', "write `&&`"),
    (RULE, '"pay" &&', '"pay" OR', "write `||`"),
    (RULE, '"pay" &&', '"pay"', "an operator such as `&&` is missing"),
    (RULE, '"pay" &&', '"pay",', "join tests with `&&`"),
    (RULE, '"pay"', '"pay")', '")" closes nothing'),
    (RULE, '== "pay"', 'in ["pay"', 'a "[" on this line is not closed'),
    (RULE, '"big")', '"big"', 'a "(" on this line is not closed'),
    (RULE, "resource)", "resource", 'a "(" on this line is not closed'),
    (RULE, "MCP::Action", "MCP:Action", "write `::`"),
    (RULE, "};", "}", 'a ";" is missing'),
    (RULE, "};", ";", 'the "{" on line 4 is not closed'),
    (BLOCK, "action,", "action", 'a "," is missing'),
    (BLOCK, "Tool\n)", "Tool\n", 'the "(" on line 2 is not closed'),
    (BLOCK, '"a") }', '"a")', 'a "{" on this line is not closed'),
    (BLOCK, "};", "}", 'a ";" is missing'),
]


@pytest.mark.parametrize("following", ["", NEXT], ids=["last", "followed"])
@pytest.mark.parametrize(("rule", "right", "typed", "advice"), SLIPS, ids=[s[2] for s in SLIPS])
def test_a_slip(rule, right, typed, advice, following):
    text = rule.replace(right, typed, 1) + following
    (found,) = check_revision({"policies/a.cedar": text}).errors
    assert found.line == rule[: rule.index(right)].count("\n") + 1, found
    assert advice in found.message


@pytest.mark.parametrize("following", ["", NEXT], ids=["last", "followed"])
@pytest.mark.parametrize("before", ['"pay"', "> 100", "(principal"])
def test_a_stray_semicolon_is_one_finding(before, following):
    text = RULE.replace(before, f"{before};") + following
    (found,) = check_revision({"policies/a.cedar": text}).errors
    assert found.line == RULE[: RULE.index(before)].count("\n") + 1
    assert 'before this ";"' in found.message
