"""A generated test case marks a missing value with a tag, which no real value can be taken for."""

import pytest

from gateway.policy.compile.findings import Rejected
from gateway.policy.testing.cases import parse_cases


def case(keys):
    return parse_cases("a.yaml", f"cases:\n  - {{tool: s/t, expect: allow, {keys}}}")[0]


@pytest.mark.parametrize("text", ["<fill in>", "!fill-in"])
def test_any_text_is_a_value(text):
    found = case(f'args: {{a: "{text}"}}, result: "{text}"')
    assert (found.arguments, found.result) == ({"a": text}, text)


@pytest.mark.parametrize("keys", ['args: {a: [!fill-in ""]}', 'result: !fill-in "x"'])
def test_the_tag_is_refused(keys):
    with pytest.raises(Rejected, match="write a value in place of"):
        case(keys)
