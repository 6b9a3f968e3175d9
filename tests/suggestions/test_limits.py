"""A rule stays small however many values were used, and still allows each of them."""

import pytest

from gateway.policy.compile.revision import compile_revision
from gateway.policy.kinds import command
from gateway.suggestions.limits import MAX_VALUES, Scope
from gateway.suggestions.values import Value, Values, of_command, of_uri

VALUES = {
    "path": lambda n: Value(f"/srv/work/{n % 3}/{n}"),
    "url": lambda n: Value(f"https://a.test:{n}"),
    "email": lambda n: Value(f"{n}.test"),
    "command": lambda n: of_command(command.record([f"program-{n}", "-a"])),
    "uri": lambda n: of_uri(f"note://book/{n}"),
}


def scope_of(kind, count):
    scope = Scope()
    for number in range(count):
        scope.add(Values({kind: {VALUES[kind](number): None}}))
    return scope


@pytest.mark.parametrize("kind", VALUES)
def test_the_largest_rule_compiles(kind):
    (test,) = scope_of(kind, MAX_VALUES).conditions()
    text = f"permit (principal, action, resource) when {{ {test} }} unless {{ {test} }};"
    assert compile_revision({"policies/a.cedar": text}).errors == []


@pytest.mark.parametrize(
    ("kind", "merged"),
    [("path", {"/srv/work/0", "/srv/work/1", "/srv/work/2"}), ("uri", {"note://book/"})],
)
def test_many_folders_and_uris_are_merged(kind, merged):
    limit = scope_of(kind, 1000).limits[kind]
    assert limit.is_widened and limit.groups == merged


@pytest.mark.parametrize("kind", ["url", "email", "command"])
def test_too_many_other_values_are_not_limited(kind):
    scope = scope_of(kind, MAX_VALUES + 1)
    assert list(scope.conditions()) == [] and "more than 100" in scope.limits[kind].unknown


def test_a_refused_value_is_kept_out_only_if_no_call_that_ran_had_it():
    def call(name):
        return Values({"path": {Value("/srv/work", f"/srv/work/{name}"): None}})

    scope = Scope()
    scope.add(call("a"))
    assert (scope.keep_out(call("a")), scope.keep_out(call("b"))) == (False, True)
    assert scope.limits["path"].excluded == {"/srv/work/b"}
