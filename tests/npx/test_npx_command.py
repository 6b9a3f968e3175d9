import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from gateway.registry.npx.cache import npx_advice
from gateway.registry.npx.command import NpmPackage, NpxCommand, default_bin, parse
from gateway.registry.server import Definition

names = st.from_regex(r"(@[a-z]{1,4}/)?[a-z][a-z0-9-]{0,6}", fullmatch=True)
packages = st.builds(
    NpmPackage, names, st.sampled_from(["", "latest", "1.2.3", "^1.2", "2.0.0-rc.1"])
)
words = st.sampled_from(["-y", "-p", "--", "--package=a", "a", "a@1", ""]) | st.text(max_size=6)


@seed(4)
@settings(max_examples=150, deadline=None, database=None)
@given(st.lists(packages, min_size=1, max_size=3, unique_by=lambda one: one.name), st.data())
def test_every_spelling_gives_the_same_command(wanted, data):
    args = data.draw(st.lists(words, max_size=4))
    program = "run" if len(wanted) > 1 or data.draw(st.booleans()) else None
    line = data.draw(st.lists(st.sampled_from(["-y", "--yes"]), max_size=2))
    for spec in map(str, wanted if program else ()):
        forms = [["-p", spec], ["--package", spec], [f"--package={spec}", "-y"], [f"-p={spec}"]]
        line += data.draw(st.sampled_from(forms))
    line += [*data.draw(st.sampled_from([[], ["--"]])), program or str(wanted[0]), *args]
    assert parse("/bin/npx", line) == NpxCommand(tuple(wanted), program, tuple(args))


@seed(4)
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(words, max_size=6))
def test_no_line_loses_arguments_or_hands_npm_an_option(line):
    if command := parse("npx", line):
        assert tuple(line[len(line) - len(command.args) :]) == command.args
        assert not any(str(package).startswith(("-", ".", "/")) for package in command.packages)


@pytest.mark.parametrize(
    "line",
    [
        *("", "-y", "-p", "-p a", "--", "-c a", "--no a", "--registry=x a", "-yp a b", "-- -y a"),
        *("user/repo", "github:a/b", "git+ssh://x/y", "https://x/y.tgz", "./a", "a.tgz", "a@.."),
        *("a@file:b", "a@npm:b@1", "a@b/c", "-p a -p ./b c", "-p a@1 -p a@2 c", "-p a ./c"),
    ],
)
def test_other_forms_are_left_to_npx(line):
    assert parse("npx", line.split()) is None


def test_another_program_is_not_npx():
    assert parse("/bin/pnpx", ["a"]) is None


def test_the_bin_is_chosen_as_npm_does():
    assert default_bin("@s/a", {"x": "1.js", "y": "1.js"}) == "x"
    assert default_bin("@s/a", {"x": "1.js", "a": "2.js"}) == "a"
    assert default_bin("@s/a", {"x": "1.js", "y": "2.js"}) is None
    assert default_bin("a", {}) is None


@pytest.mark.parametrize(
    ("spec", "advised"), [("a", 1), ("a@next", 1), ("a@1.2", 1), ("a@1.2.3", 0), ("./a", 0)]
)
def test_pinning_is_advised(spec, advised):
    definition = Definition(name="s", identity_url="x", executable="/bin/npx", args=("-y", spec))
    assert sum("pin it as a@VERSION" in line for line in npx_advice(definition)) == advised
