"""How a call with declared arguments is judged, and what entities/arguments.yaml may hold."""

import pytest

from gateway.policy.compile.revision import compile_revision
from gateway.revisions.folder import normalized
from tests.policy.support import call, declaring, forbid, is_listed, permit, tool, unless_approved

IN_A = 'context has path && context.path.within.contains("/a")'
OUR_HOST = 'context has url && context.url.host == "a"'
BOTH = declaring("srv/t: {path: [paths], url: [urls]}", permit(f"{OUR_HOST} && {IN_A}"))


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ({"urls": "h://a", "paths": ["/a/1", "/hunter2", "/b"]}, 'argument "paths[1]"'),
        ({"urls": ["h://a", "h://hunter2"], "paths": "/a"}, 'argument "urls[1]"'),
        ({"urls": "h://a", "paths": [["/a"], None, ["/a", "/b"]]}, 'argument "paths[2][1]"'),
    ],
)
def test_a_denial_names_the_item_that_failed_by_position(arguments, place):
    assert call(BOTH, arguments).reason == f"no rule permits it ({place})"


def test_it_counts_the_parts_of_one_text_and_blames_no_item_for_another_cause():
    rules = (permit(), forbid('context has command && context.command.program == "rm"'))
    policy = declaring("srv/t: {command: [run]}", *rules, forbid("context.args has x"))
    assert call(policy, {"run": "ls; rm a"}).reason.endswith('(argument "run", command 2)')
    assert "argument" not in call(policy, {"run": "ls", "x": 1}).reason


def test_every_combination_is_judged():
    pair = 'context has url && context.url.host == "b" && context.path.name == "2"'
    policy = declaring("srv/t: {path: [paths], url: [urls]}", permit(), forbid(pair))
    arguments = {"paths": ["/1", "/2", "/3"], "urls": ["h://b", "h://c"]}
    assert call(policy, arguments).reason.endswith('"paths[1]" and argument "urls[0]")')


@pytest.mark.parametrize(
    ("paths", "urls", "cause"),
    [
        (["/a"] * 100, ["h://a"] * 100, ""),
        (["/a"] * 101, ["h://a"] * 100, "more than 10,000 items, or combinations"),
        (["/a"] * 10_001, [], "past the limit of 10,000 items"),
        ("/a" + "a" * 4095, [], "longer than 4,096 characters"),
        (["/a/" + "a" * 4000] * 600, [], "2,097,152 characters of path"),
        ([f"/{n}" + ("/" + "a" * 30) * 127 for n in range(40)], [], "too many items of this size"),
        ([], [f"h://{'a.' * 120}a{n}" for n in range(600)], "too many items of this size"),
        (5, [], "must be of type string, not number"),
        ([{"path": "/a"}], [], 'argument "paths[0]" must be of type string, not object'),
        ("a", [], "is a relative path"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_limits_and_types(paths, urls, cause):
    decision = call(BOTH, {"paths": paths, "urls": urls})
    assert cause in decision.reason
    assert decision.code == ("INVALID_REQUEST" if cause else None)


def test_a_kind_that_no_applicable_rule_reads_may_hold_anything():
    other = forbid('resource.name == "other" && context has path')
    policy = declaring("srv/*: {path: [path], url: [url]}", permit(OUR_HOST), other)
    assert call(policy, {"path": "~", "url": "h://a"}).outcome == "allow"


def test_a_rule_on_the_whole_context_sees_the_kinds():
    rule = forbid("(if true then context else context) has path")
    assert call(declaring("srv/t: {path: path}", permit(), rule), {"path": "/"}).outcome == "deny"


def test_a_tool_that_nobody_declared_is_hidden_from_a_permit_on_a_kind():
    assert (is_listed(BOTH), is_listed(BOTH, tool("other"))) == (True, False)


def test_entries_add_up_and_share_their_base():
    entries = '"*": {base: /a}\nsrv/t: {path: one}\ns*/*: {path: two}\nsrv/?: {path: three}'
    policy = declaring(entries, permit(IN_A))
    assert call(policy, {"one": "x", "two": "y", "three": "/b"}).outcome == "allow"
    assert call(policy, {"one": "x", "two": "/b"}).outcome == "deny"
    assert call(declaring(entries + "\nsrv/t*: {base: /b}", permit(IN_A)), {"one": "x"}).code


@pytest.mark.parametrize(
    ("value", "outcome"),
    [([1, 2.5], "allow"), ([1, 4.5], "deny"), (["5"], "deny"), ([{}], "deny"), ([], "deny")],
)
def test_plain_items(value, outcome):
    policy = declaring("srv/t: {item: x}", permit("context has item && context.item != 5"))
    assert call(policy, {"x": value}).outcome == outcome


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        (["ls", "$a; b"], "allow"),
        ([["ls"], ["ls", "a"]], "allow"),
        ([["ls"], ["rm"]], "deny"),
        (["ls", None], "deny"),
        ([["ls"], "rm"], "deny"),
        (["ls a"], "deny"),
        ("ls", "deny"),
    ],
)
def test_a_list_of_words(words, outcome):
    known = permit('context has command && context.command.prefixes.contains("ls")')
    assert call(declaring("srv/t: {argv: x}", known), {"x": words}).outcome == outcome


def test_sql_with_no_dialect_must_pass_in_the_common_ones():
    rule = permit("context has sql && context.sql.readOnly")
    query = {"x": "select 1 # ; delete from a"}
    assert call(declaring("srv/t: {sql: x, dialect: MySQL}", rule), query).outcome == "allow"
    assert call(declaring("srv/t: {sql: x}", rule), query).outcome == "deny"
    assert call(declaring("srv/t: {sql: x}", rule), {"x": "select 1"}).outcome == "allow"


def test_an_approval_has_every_rule_that_asks_about_any_item():
    rules = [
        f'@id("{name}") {more}'
        + unless_approved(f'context.item == "{name}"').replace("check", name)
        for name, more in (("a", ""), ("b", '@approver("operator")'), ("c", ""))
    ]
    policy = declaring("srv/t: {item: x}", permit(), *rules)
    decision = call(policy, {"x": ["a", "z", "b", "a"]})
    assert (decision.rules, decision.operator_only) == (("b", "a"), True)
    assert decision.reason == 'b (argument "x[2]"); a (argument "x[0]")'


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("a/b: {paht: [x]}", 1, 'unknown key "paht"; did you mean "path"?'),
        ("a/b: {path: x}\nfiles: {path: x}", 2, "write SERVER/TOOL"),
        ("a/b: {path: x}\na/b: {url: y}", 2, "given twice"),
        ("\n*/b: {path: x}", 2, 'put quotes around text that starts with "*"'),
        ("a/b:\n  path: x, y", 2, "write several names as a list"),
        ("a/b:\n  path:\n    - files[].path", 3, 'as in "files.path"'),
        ("a/b:\n  path: []", 2, "names no argument"),
        ("a/b:\n  path:", 2, "has no value"),
        ("a/b:", 1, "declares nothing"),
        ("a/b: [path]", 1, "must be a mapping"),
        ("a/b:\n  path: x\n  base: ~/a", 3, "from the root"),
        ("a/b:\n  path: x\n  base: /home/{user}", 3, "must be one folder"),
        ("a/b:\n  sql: x\n  dialect: postgresql", 3, 'did you mean "postgres"?'),
    ],
)
def test_a_mistake_refuses_the_revision_with_its_line(text, line, problem):
    (error,) = compile_revision({"entities/arguments.yaml": text}).errors
    assert (error.file, error.line) == ("entities/arguments.yaml", line)
    assert problem in error.message


def test_the_file_as_windows_saves_it():
    def declared(files):
        return compile_revision(normalized(files)).declarations

    saved = {"Entities/Arguments.YAML": "\ufeffa/b:\r\n\r\n  Path: [x]\r\n  BASE: /a/\r\n"}
    assert (
        declared(saved) == declared({"entities/arguments.yaml": "a/b: {path: x, base: /a}"}) != []
    )


def test_items_that_cedar_would_get_whole_are_limited_in_size():
    rule = permit("context has path && context.path.within.contains(context.path.text)")
    paths = [f"/a/{n}" + f"/{'a' * 29}" * 126 for n in range(200)]
    assert "fewer" in call(declaring("srv/t: {path: [paths]}", rule), {"paths": paths}).reason
