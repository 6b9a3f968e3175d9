"""Nothing that a release offered is lost. Additions are fine."""

import sys
from pathlib import Path
from types import ModuleType

import pytest

from tests.released import python_names, surface
from tests.released.python_names import is_under
from tests.released.surface import leaves

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/surface"))
PARTS = ["commands", "routes", "api-keys", "audit-record", "settings", "metrics"]


def recorded(release, part):
    tree = surface.load(HERE / release / "surface" / f"{part}.yaml")
    assert tree
    return tree


def inner_wiring():
    lines = (HERE / "inner_wiring.txt").read_text().splitlines()
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]


def bad_entries(entries):
    known = set()
    for release in RELEASES:
        for module, names in recorded(release, "python").items():
            known |= {module, *(f"{module}.{name}" for name in names)}
    known |= {f"{name}()" for name in known}
    return [one for one in entries if not one.startswith("gateway.gate.") or one not in known]


@pytest.fixture(scope="module")
def current():
    return surface.describe()


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("release", RELEASES)
def test_nothing_is_lost(current, release, part):
    lost = list(surface.losses(recorded(release, part), current[part]))
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize("release", RELEASES)
def test_no_python_name_is_lost(release):
    exempt = inner_wiring()
    lost = [
        f"{name}: {problem}"
        for name, problem in python_names.losses(recorded(release, "python"))
        if not any(is_under(name, entry) for entry in exempt)
        and not (f"{name}()" in exempt and ": was class(" in problem)
    ]
    assert not lost, "\n".join(lost)


def test_every_release_and_part_is_compared(current):
    assert "ab610c3" in RELEASES
    assert sorted(current) == sorted(PARTS)


def test_only_released_names_inside_the_gate_are_exempt():
    assert bad_entries(inner_wiring()) == []
    bad = ["gateway", "gateway.gate", "gateway.home.Home", "gateway.gate.misspelt"]
    assert bad_entries([*bad, "gateway.gate.links", "gateway.gate.gate.Gate.call"]) == bad


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"-n": leaves("value"), "--to": leaves("required"), "--new": {}}, []),
        ({"-n": leaves("value"), "--to": {}}, []),
        ({"--to": {}}, ["ls > -n: lost"]),
        ({"-n": leaves("no value"), "--to": {}}, ["ls > -n > value: lost"]),
        ({"-n": leaves("value", "required"), "--to": {}}, ["ls > -n: newly required"]),
        (
            {"-n": leaves("value"), "--to": {}, "--new": leaves("required")},
            ["ls > --new: newly required"],
        ),
    ],
)
def test_a_lost_or_newly_required_flag_is_found(flags, expected):
    old = {"ls": {"-n": leaves("value"), "--to": leaves("required")}}
    new = {"ls": flags, "new-command": {"--to": leaves("required")}}
    assert list(surface.losses(old, new)) == expected


def test_a_changed_schema_is_found():
    def changes(old, new, mark):
        return list(surface.losses(*(surface.schema_keys(s, s, mark) for s in (old, new))))

    optional = {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"enum": [1, 2]}}}
    required = optional | {"required": ["a"]}
    assert changes(optional, required, "required") == [".a: newly required"]
    assert changes(required, optional, "always") == [".a > always: lost"]
    assert changes(required, optional, "required") == changes(optional, required, "always") == []
    assert changes(optional, optional | {"$defs": {"a": {"const": 1}}}, "") == [".a > =2: lost"]


@pytest.fixture
def compare(monkeypatch):
    """What is lost if a module with the first text is replaced by one with the second."""

    def install(source):
        monkeypatch.setitem(sys.modules, "gateway.sample", module := ModuleType("gateway.sample"))
        exec(source, vars(module))
        return module

    def run(old, new):
        names = {"gateway.sample": python_names.record_module(install(old), old)}
        assert list(python_names.losses(names)) == []
        install(new)
        return [
            f"{name.removeprefix('gateway.sample.')}: {problem.partition(':')[0]}"
            for name, problem in python_names.losses(names)
        ]

    return run


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("a, b=1", "a=0, b=2, c=3, *, d=4", []),
        ("a, /, *, b", "renamed, b", []),
        ("a, b", "a", ["b is lost"]),
        ("a", "b", ["a is lost", "b is newly required"]),
        ("a, b", "b, a", ["a has moved", "b has moved"]),
        ("a, b", "a, *, b", ["b has moved"]),
        ("a", "a, /", ["a is lost", "a is newly required"]),
        ("a=1", "a", ["a is newly required"]),
        ("a", "a, *, b", ["b is newly required"]),
        ("*rest, **more", "a=1, *rest", ["a new parameter comes before *rest", "more is lost"]),
    ],
)
def test_a_changed_signature_is_found(compare, old, new, expected):
    source = "def f({0}): ...\nclass C:\n def __init__(self, {0}): ...\n def m(self, {0}): ..."
    found = compare(source.format(old), source.format(new))
    assert found == [f"{name}: {problem}" for name in ("f", "C", "C.m") for problem in expected]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("import os\nLIMIT = _own = 1", "", ["LIMIT: lost"]),
        ("def f(): ...", "async def f(): ...", ["f: was def(), is async def()"]),
        ("class C:\n a: int", "class C:\n b: int", ["C.a: lost"]),
        ("class C:\n def __init__(self): self.a = 1", "class C: ...", ["C.a: lost"]),
        ("class C:\n a: int", "class C:\n a = property()", []),
        (
            "class E(KeyError): ...",
            "class E(OSError): ...",
            ["E.__bases__: no longer a builtins.KeyError"],
        ),
        ("class Old: ...", "class New: ...\ndef __getattr__(name): return New", []),
    ],
)
def test_a_lost_name_is_found(compare, old, new, expected):
    assert compare(old, new) == expected


def test_a_lost_module_is_found():
    lost = python_names.losses({"gateway.gone": {"a": "value"}, "gateway.empty": {}})
    assert list(lost) == [("gateway.gone.a", "its module is lost"), ("gateway.empty", "lost")]
