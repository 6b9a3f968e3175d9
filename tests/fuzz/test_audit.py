"""Damaged exports, given to the gateway's verifier and to the standalone one."""

import asyncio
import json

import pytest
from hypothesis import strategies as st

from tests.audit.support import Store, fill, rechained, verify_both
from tests.fuzz.support import edited, edits, fuzz, one_of, values

places = st.integers(0, 11)
FIELDS = one_of(
    *("seq", "prev_hash", "timestamp", "action_type", "schema_version", "category", "checkpoint"),
    *("key_rotation", "log_prune", "log_id", "key_id", "signature"),
)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Twelve lines, of which every fourth is a checkpoint, and the public key."""
    store = Store(tmp_path_factory.mktemp("log"))
    asyncio.run(fill(store))
    yield store.lines(), store.pem()
    store.database.close()


def signed_part(line):
    """A signature covers these fields of its own line, and the bytes of the lines before it."""
    entry = json.loads(line.strip().decode("utf-8-sig"))
    return [entry[name] for name in ("seq", "prev_hash", "timestamp", "checkpoint")]


def check(lines, log):
    original, pem = log
    verdict = verify_both(lines, pem)
    if verdict.ok:
        *records, last = filter(None, (one.removeprefix(b"\xef\xbb\xbf").strip() for one in lines))
        assert records == original[verdict.first_seq - 1 : verdict.last_seq - 1]
        assert signed_part(last) == signed_part(original[verdict.last_seq - 1])
    return verdict


@fuzz(places, edits)
def test_no_change_of_bytes_passes(log, place, damage):
    lines = list(log[0])
    lines[place] = edited(lines[place], damage)
    assert check(lines, log).ok or lines != log[0]


@fuzz(places, FIELDS, values | one_of("checkpoint", "log_prune", "key_rotation"), st.booleans())
def test_no_change_of_a_field_passes_even_if_the_lines_are_linked_again(
    log, place, field, value, relink
):
    lines, entry = list(log[0]), json.loads(log[0][place])
    (claim if field in (claim := entry.get("checkpoint", {})) else entry)[field] = value
    lines[place] = json.dumps(entry, separators=(",", ":")).encode()
    check(rechained(lines) if relink else lines, log)


@fuzz(st.lists(st.tuples(places, st.integers(1, 12)), min_size=1, max_size=3))
def test_only_an_unbroken_run_up_to_a_checkpoint_passes(log, runs):
    order = [place for start, length in runs for place in range(12)[start : start + length]]
    is_sound = order == list(range(order[0], order[-1] + 1)) and order[-1] % 4 == 3
    assert check([log[0][place] for place in order], log).ok == is_sound
