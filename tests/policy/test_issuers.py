"""entities/issuers.yaml, as it is read and as it matches claims."""

import pytest

from gateway.identity.claims import unmatched_claim
from gateway.policy.compile.revision import compile_revision
from tests.policy.support import policy_from

FILE = "entities/issuers.yaml"
GITHUB = "token.actions.githubusercontent.com"
ENTRY = """\
- issuer: https://issuer.example.com
  audience: https://gateway.example.com/mcp
  match: {owner: acme}
  sandbox: {key: "{run}"}
"""


def entries(text):
    return policy_from({FILE: text}).issuers


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("{owner: acme}", "{}", 3, "at least one claim"),
        ("  match: {owner: acme}\n", "", 1, "at least one claim"),
        ("{owner: acme}", "{owner: []}", 3, "has no value"),
        ("{owner: acme}", "{a.b: x, a: {b: y}}", 3, "given twice"),
        ("https://issuer", "http://issuer", 1, "must be an https URL"),
        ("audience", "audiense", 2, 'did you mean "audience"'),
        ('"{run}"', "{run}", 4, "put quotes around it"),
        ('"{run}"', '"{{ run }}"', 4, "one pair of braces"),
        ('"{run}"', '"${run}"', 4, 'no spaces or "$"'),
        ('"{run}"', '"{run}", repos: [shop]', 4, "must give owner/name"),
        ('"{run}"', '"{run}", repos: "https://example.com/{repo}"', 4, "must give owner/name"),
        ("https://gateway.example.com/mcp", '""', 2, "has no value"),
        ('key: "{run}"', "user: ann", 4, "needs `key`"),
        ('"{run}"', '"{run}", profile: nowhere', 4, 'no profile "nowhere"'),
        ('"{run}"', '"{run}", profile: "{ref}"', 4, "write an entry for each"),
        ("  match", "  jwks: {keys: [{kty: oct, k: YQ}]}\n  match", 3, "private or shared key"),
        ("  match", "  jwks: nonsense\n  match", 3, "must be a key set"),
        ("- issuer", "  issuer", 1, "must be a list"),
        ("- issuer", ENTRY + "- issuer", 5, "already at line 1"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, line, cause):
    (error,) = compile_revision({FILE: ENTRY.replace(old, new)}).errors
    assert (error.file, error.line) == (FILE, line)
    assert cause in error.message


@pytest.mark.parametrize(
    ("issuer", "match", "is_open"),
    [
        ("issuer.example.com", '{owner: "*"}', True),
        ("issuer.example.com", "{aud: anything}", True),
        (GITHUB, "{ref: refs/heads/main}", True),
        (GITHUB, '{sub: "repo:*"}', True),
        (GITHUB, '{repository: "*/shop"}', True),
        (GITHUB, '{repository_owner: [acme, "acme*"]}', True),
        (GITHUB, '{sub: "repo:acme/*"}', False),
        (GITHUB, '{repository_owner_id: 65, ref: "*"}', False),
        ("gitlab.com", "{ref_protected: true}", True),
        ("gitlab.com", '{namespace_path: [acme, "acme/*"]}', False),
    ],
)
def test_an_entry_that_admits_strangers_gets_a_warning(issuer, match, is_open):
    text = ENTRY.replace("{owner: acme}", match).replace("issuer.example.com", issuer)
    findings = compile_revision({FILE: text}).findings
    assert ["admits others" in one.message for one in findings] == [True] * is_open


def test_a_key_with_no_claim_gets_a_warning():
    (warning,) = compile_revision({FILE: ENTRY.replace('"{run}"', "run")}).findings
    assert "share one sandbox" in warning.message


@pytest.mark.parametrize(
    ("pattern", "claim", "matches"),
    [
        ("acme", "acme", True),
        ("acme", "Acme", False),
        ("acme", "acme-evil", False),
        ("[a, b]", "b", True),
        ("b", ["a", "b"], True),
        ("b", {"b": "b"}, False),
        ('"acme/*"', "acme/a/b", True),
        ('"acme/*"', "x/acme/a", False),
        ('"v[12]?*"', "v1a", False),
        ('"*"', None, False),
        ("true", True, True),
        ("65", 65, True),
        ("065", "065", True),
    ],
)
def test_matching(pattern, claim, matches):
    (entry,) = entries(ENTRY.replace("acme", pattern))
    assert (unmatched_claim(entry, {"owner": claim}) is None) == matches


def test_layout_and_order_do_not_change_an_entry():
    other = ENTRY.replace("acme", "partner")
    reworded = "\ufeff# Our jobs.\r\n" + ENTRY.replace("{owner: acme}", "\n    owner: [acme]")
    assert entries(other + ENTRY)[1].version == entries(reworded)[0].version


def test_a_name_keeps_the_identity_when_the_match_changes():
    before, after = (entries(f"{ENTRY.replace('acme', m)}  name: ci")[0] for m in ("a", "[a, b]"))
    assert before.id == after.id
    assert before.version != after.version
