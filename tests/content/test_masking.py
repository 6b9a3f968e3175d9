"""Scanning and masking JSON: escapes, inner JSON, keys, numbers, limits and output schemas."""

import json
import re

import jsonschema
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gateway.gate.results.validity import check_masked
from gateway.policy.content import json_text, scanner
from gateway.policy.content.detectors import Pattern
from gateway.policy.content.masking import Unmaskable, masked
from gateway.policy.content.scanner import Scanner, Unscannable
from tests.content.made_up import aws_key, card, chars, iban, in_tags, key_block, ssn

CARD, OTHER_CARD, SSN, KEY = card(), card(), ssn(), aws_key()
LABELS = {CARD: "card", SSN: "us-ssn", KEY: "secret", key_block(): "secret"}
LABELS[in_tags("hi")] = "hidden-text"
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def mask_text(raw, **own):
    matches = Scanner(map(Pattern, own, own.values())).in_json(raw.encode())
    return masked(raw.encode(), matches).decode()


def mask(value, **own):
    return json.loads(mask_text(json.dumps(value), **own))


def escaped(text):
    return '"{}"'.format("".join(f"\\u{ord(letter):04x}" for letter in text))


class Inner:
    """A value that stands in a string as JSON."""

    def __init__(self, value, is_ascii):
        self.value, self.is_ascii = value, is_ascii


fillers = st.text(' \n\t"\\/é😀,:{}[]', max_size=4).map(lambda text: f"; {text} ")
texts = st.tuples(fillers, st.sampled_from([*LABELS, "plain"]), fillers).map("".join)
containers = st.deferred(
    lambda: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from("abc"), values)
)
values = st.deferred(
    lambda: texts | st.sampled_from([1.5, -2e30, True, False, None]) | containers | inner
)
inner = st.builds(Inner, containers, st.booleans())


def written(value):
    if isinstance(value, Inner):
        return json.dumps(written(value.value), ensure_ascii=value.is_ascii)
    if isinstance(value, dict):
        return {key: written(one) for key, one in value.items()}
    return list(map(written, value)) if isinstance(value, list) else value


def check_same_but_masked(value, got, layers=0):
    assume(layers <= scanner.MAX_LAYERS)
    if isinstance(value, Inner):
        check_same_but_masked(value.value, json.loads(got), layers + 1)
    elif isinstance(value, dict | list):
        assert len(got) == len(value)
        for key in value if isinstance(value, dict) else range(len(value)):
            check_same_but_masked(value[key], got[key], layers)
    else:
        for secret, name in LABELS.items() if isinstance(value, str) else ():
            value = value.replace(secret, f"[masked: {name}]")
        assert got == value


@seeded
@given(containers)
def test_masking_changes_the_matches_and_nothing_else_at_any_depth(value):
    check_same_but_masked(value, mask(written(value)))


def test_bytes_outside_a_match_stay_as_they_are():
    raw = f'{{ "n" : 1.10e2, "a":"\\u00e9\\/ {CARD}",\n"big":123456789012345678901234567890}}'
    assert mask_text(raw) == raw.replace(CARD, "[masked: card]")


def test_escapes_hide_nothing():
    assert mask_text(f"[{escaped(KEY)}]") == '["[masked: secret]"]'
    assert mask([f"[{escaped(SSN)}]"]) == ['["[masked: us-ssn]"]']
    assert mask([f"cut short: [{escaped(SSN)}, "]) == ['cut short: ["[masked: us-ssn]", ']
    assert mask([f"line\\n{KEY}"]) == ["line\\n[masked: secret]"]


@pytest.mark.parametrize("before", '\b\f\n\r\t"\\/')
def test_an_escape_just_before_a_match_hides_nothing(before):
    for value in (CARD, SSN, KEY, iban(), "E12"):
        own = {"staff": r"\bE\d+"} if value == "E12" else {}
        for text in (before + value, json.dumps([before + value])):
            assert value not in mask(text, **own)


def test_the_first_of_two_equal_keys_is_scanned():
    assert mask_text(f'{{"a":"{KEY}","a":"b"}}') == '{"a":"[masked: secret]","a":"b"}'


def test_masked_keys_stay_apart():
    got = mask({CARD: 1, OTHER_CARD: {CARD: 2}})
    assert got == {"[masked: card]": 1, "[masked: card] (2)": {"[masked: card]": 2}}


def test_a_number_is_found_and_can_be_masked_only_inside_a_text():
    row = {"ok": True, "card": int(CARD), "more": [float(CARD)]}
    with pytest.raises(Unmaskable, match="a match of card is a number"):
        mask(row)
    wanted = {"ok": True, "card": "[masked: card]", "more": ["[masked: card]"]}
    assert json.loads(mask(json.dumps(row))) == wanted
    assert json.loads(json.loads(mask(json.dumps([json.dumps(row)])))[0]) == wanted
    lines = mask(f'{{"card": {CARD}}}\n{{"card":{CARD},"a":1}}').split("\n")
    assert [json.loads(line)["card"] for line in lines] == ["[masked: card]"] * 2
    fenced = mask(f'```\n{{"a" : {CARD}.0, "b": [1, {CARD}, {CARD}]}}\n```').strip("`")
    assert json.loads(fenced) == {"a": "[masked: card]", "b": [1, *["[masked: card]"] * 2]}


def test_a_value_that_its_key_gives_away_is_masked():
    assert mask({"SecretAccessKey": chars(40)}) == {"SecretAccessKey": "[masked: secret]"}
    as_php_writes = f'{{"SecretAccessKey":"{chars(20)}\\/{chars(9)}\\u002B{chars(9)}"}}'
    assert mask(as_php_writes) == '{"SecretAccessKey":"[masked: secret]"}'


def test_a_key_in_a_list_of_lines_is_found():
    lines = key_block().splitlines(keepends=True)
    notebook, in_two = {"source": lines}, ["".join(lines[:3]), "".join(lines[3:])]
    for value in (notebook, json.dumps(notebook, indent=1), in_two, json.dumps(in_two)):
        with pytest.raises(Unmaskable, match="secret spans several values"):
            mask(value)


def test_a_pattern_cuts_no_escape_in_two():
    mail = r"[\w.]+@[\w.]+"
    first, _ = mask('{"a":"x\\nann@a.test"}\n{}', mail=mail).split("\n")
    assert json.loads(first) == {"a": "x[masked: mail]"}
    source = json.dumps({"a": "hi\n@pytest.fixture"})
    assert mask(source, mail=mail) == source


@pytest.mark.parametrize("pattern", [r"^E\d+$", r"\AE\d+\z", r"(?-m)^E\d+$", r"(?s)E\d.*"])
def test_a_pattern_sees_each_string_by_itself(pattern):
    got = mask(["no E", "E12", json.dumps({"id": "E34"}), "last"], staff=pattern)
    assert got == ["no E", "[masked: staff]", '{"id": "[masked: staff]"}', "last"]


def test_a_match_across_inner_values_is_found_and_cannot_be_masked():
    with pytest.raises(Unmaskable, match="spans several values"):
        mask([json.dumps({"pin": "1234"})], pin=r'"pin": "\d+"')


def test_overlapping_matches_leave_nothing_of_either():
    assert mask([f"id {CARD} x"], start=r"id \d{4}") == ["[masked: start] x"]


def test_past_a_limit_it_cannot_be_scanned(monkeypatch):
    monkeypatch.setattr(json_text, "MAX_SERVER_MARKS", 10)
    assert mask([1, SSN] * 5) == [1, "[masked: us-ssn]"] * 5
    for value in ([int(CARD)] * 11, [CARD] * 30, [json.dumps([CARD] * 11)]):
        with pytest.raises(Unscannable, match="values"):
            mask(value)
    monkeypatch.setattr(scanner, "MAX_SECONDS", -1)
    with pytest.raises(Unscannable, match="to scan"):
        mask([CARD])


def check(before, schema):
    results = ({"structuredContent": one} for one in (before, mask(before)))
    check_masked(*results, schema)


STRINGS = [CARD, OTHER_CARD, f"x {CARD}", "plain"]
instances = st.recursive(
    st.sampled_from([*STRINGS, 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(STRINGS), inner),
    max_leaves=5,
)
LEAVES = [
    *({"type": "string"}, {"enum": [CARD, 1]}, {"const": [CARD]}, {"uniqueItems": True}),
    *({"pattern": r"^\d+$"}, {"pattern": r"^(?!\[)"}, {"pattern": "x"}, {"required": [CARD]}),
    *({"minLength": 15}, {"maxLength": 15}, {"dependentRequired": {"plain": [CARD]}}),
]


def nested(inner):
    return st.one_of(
        *(st.fixed_dictionaries({key: inner}) for key in ("items", "not", "contains")),
        *(st.fixed_dictionaries({key: inner}) for key in ("additionalProperties", "propertyNames")),
        *(st.fixed_dictionaries({key: st.lists(inner, min_size=1, max_size=2)}) for key in LISTS),
        inner.map(lambda one: {"properties": {"plain": one, CARD: one}}),
        inner.map(lambda one: {"patternProperties": {r"^\d": one}, "additionalProperties": False}),
        st.fixed_dictionaries({"if": inner, "then": inner, "else": inner}),
    )


LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")


@settings(seeded, max_examples=600)
@given(instances, st.recursive(st.sampled_from(LEAVES), nested, max_leaves=4), st.booleans())
def test_what_passes_the_check_is_as_valid_as_it_was(value, schema, by_reference):
    schema = {"$ref": "#/$defs/a", "$defs": {"a": schema}} if by_reference else schema
    validator = jsonschema.Draft202012Validator(schema)
    if validator.is_valid(value) != validator.is_valid(mask(value)):
        with pytest.raises(Unmaskable, match="output schema"):
            check(value, schema)


@pytest.mark.parametrize(
    ("of_note", "refusal"),
    [
        ({"type": "string", "maxLength": 100, "minLength": 1}, None),
        ({"anyOf": [{"enum": ["none"]}, {"type": "string", "pattern": "^pays"}]}, None),
        ({"format": "password"}, None),
        ({"format": "uri"}, "(format)"),
        ({"pattern": r"\d$"}, "(pattern)"),
        ({"$ref": "#short"}, "(minLength)"),
    ],
)
def test_only_a_keyword_that_the_masked_value_meets_withholds(of_note, refusal):
    properties = {"note": of_note, "id": {"format": "uuid", "pattern": "^a"}}
    schema = {"properties": properties, "$defs": {"a": {"$anchor": "short", "minLength": 20}}}
    value = {"note": f"pays {CARD}", "id": "a"}
    if refusal is None:
        assert check(value, schema) is None
    else:
        with pytest.raises(Unmaskable, match=re.escape(refusal)):
            check(value, schema)


@pytest.mark.parametrize("uri", ["crm://{}", "crm://ann@a.{}/b", "crm://a/{}", "crm://a:{}@b"])
def test_a_uri_keeps_a_host_that_clients_can_read(uri):
    link = {"content": [{"type": "resource_link", "uri": uri.format(CARD)}]}
    if uri.endswith(("/a/{}", "@b")):
        assert check_masked(link, mask(link), None) is None
    else:
        with pytest.raises(Unmaskable, match="host"):
            check_masked(link, mask(link), None)


def test_base64_is_not_broken():
    image = {"content": [{"type": "image", "data": "AAAA+E12/AAA"}]}
    with pytest.raises(Unmaskable, match="base64"):
        check_masked(image, mask(image, staff=r"E\d+"), None)
