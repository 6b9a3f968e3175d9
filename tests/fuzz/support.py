"""What the fuzzers share. FUZZ_EXAMPLES raises the examples of each, and FUZZ_SEED picks others."""

import os

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st


def fuzz(*strategies):
    configured = settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", "60")),
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    seeded = seed(int(os.environ.get("FUZZ_SEED", "1")))
    return lambda test: seeded(configured(given(*strategies)(test)))


def one_of(*values):
    return st.sampled_from(values)


def joined(*pieces, most=8):
    """Text of the pieces that matter to a parser, which random characters would seldom form."""
    return st.lists(one_of(*pieces), max_size=most).map(pieces[0][:0].join)


texts = st.text(max_size=6) | joined('"', "\\", "[", "]", "{", ",", "\n", "\0", "é", "😀", "ud83d")
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
scalars = st.none() | st.booleans() | numbers | texts


def json_values(keys=texts, leaves=scalars):
    def nest(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)

    return st.recursive(leaves, nest, max_leaves=6)


values = json_values()
_INSERTS = one_of(
    *(b"", b'"', b"\\", b",", b"{", b"]", b"0", b"-", b" ", b"\0", b"\xff", b"\xef\xbb\xbf"),
    *(b"\\ud83d", b"\\u0000", b"1e999", b"9" * 5000, b"NaN", b"null", b"[" * 3000),
)
edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), _INSERTS), max_size=2)


def edited(content, changes):
    """Applies a draw of `edits`: at each place, some bytes give way to others."""
    for place, removed, inserted in changes:
        start = place % (len(content) + 1)
        content = content[:start] + inserted + content[start + removed :]
    return content
