import asyncio
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.audit import queries, records, signatures
from gateway.audit.chain import HeadTampered
from gateway.audit.verify import verify_lines
from gateway.errors import Unavailable
from tests.audit.support import Store, fill, line_hash, note, rechained


@pytest.fixture
def lines(store):
    """Twelve records, of which the fourth, eighth and twelfth are checkpoints."""
    asyncio.run(fill(store))
    return store.lines()


def edited(lines):
    return [*lines[:5], lines[5].replace(b'"ann"', b'"bob"'), *lines[6:]]


DAMAGE = {
    "edited": edited,
    "inserted": lambda lines: [*lines[:5], lines[0], *lines[5:]],
    "removed": lambda lines: lines[:5] + lines[6:],
    "reordered": lambda lines: [*lines[:4], lines[5], lines[4], *lines[6:]],
    "last removed": lambda lines: lines[:-1],
}
damages = pytest.mark.parametrize("damage", DAMAGE)
relinks = pytest.mark.parametrize("relink", [list, rechained])


def replace_stored(store, lines):
    store.sql("DELETE FROM audit_records")
    for seq, line in enumerate(lines, 1):
        row = records.search_columns(json.loads(line)) | {"seq": seq, "line": line.decode()}
        marks = ", ".join("?" * len(row))
        store.sql(f"INSERT INTO audit_records ({', '.join(row)}) VALUES ({marks})", *row.values())


def test_an_intact_log_verifies_also_after_the_forgers_tools_changed_nothing(store, lines):
    replace_stored(store, rechained(lines))
    for verdict in (verify_lines(rechained(lines), store.public), store.verify()):
        assert (verdict.ok, verdict.first_seq, verdict.last_seq) == (True, 1, 12)


def test_an_export_verifies_as_an_editor_saves_it(store, lines):
    saved = b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r\n\r\n"
    keys = signatures.from_pem(signatures.to_pem(store.public).replace("\n", "\r\n").encode())
    assert verify_lines(saved.splitlines(keepends=True), keys).records == 12


@damages
@relinks
def test_damage_fails_in_an_export_and_in_the_database(store, lines, damage, relink):
    forged = relink(DAMAGE[damage](lines))
    assert not verify_lines(forged, store.public).ok
    replace_stored(store, forged)
    assert not store.verify().ok


def test_a_failure_names_the_place(store, lines):
    verdict = verify_lines(edited(lines), store.public)
    assert verdict.bad_line == 7
    assert "record 6 or this one was edited" in verdict.message


@pytest.mark.parametrize("junk", [[], [b"{"], [b"[]"], [b"\xff"], [b'{"schema_version":"1"}']])
def test_a_file_that_is_no_log_fails(store, lines, junk):
    assert not verify_lines(junk, store.public).ok


def test_another_key_fails(lines):
    other = signatures.Signer(Ed25519PrivateKey.generate().public_key())
    assert "another key" in verify_lines(lines, [other]).message


@pytest.mark.parametrize(
    ("field", "unsigned"),
    [("hostname", True), ("audit_event_id", True), ("timestamp", False), ("username", False)],
)
def test_what_the_last_checkpoint_leaves_unsigned(store, lines, field, unsigned):
    last = json.dumps(json.loads(lines[-1]) | {field: "x"}).encode()
    assert verify_lines([*lines[:-1], last], store.public).ok == unsigned


def test_an_end_cut_at_a_checkpoint_shows_in_the_database_only(store, lines):
    assert verify_lines(lines[:8], store.public).last_seq == 8
    replace_stored(store, lines[:8])
    assert "end of the log was removed" in store.verify().message


def test_every_search_column_is_checked(store, lines):
    for column in records.search_columns(json.loads(lines[0])).keys() - {"seq"}:
        store.sql(f"UPDATE audit_records SET {column} = 'x' WHERE seq = 2")
        assert f'column "{column}"' in store.verify().message
        replace_stored(store, lines)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE audit_head SET mac = 'x'",
        "UPDATE audit_head SET log_id = 'x'",
        "UPDATE audit_head SET seq = 8",
        "UPDATE audit_head SET pruned_seq = 4",
        "UPDATE audit_head SET public_keys = '[]'",
        "DELETE FROM audit_head",
    ],
)
def test_the_head_is_checked(store, lines, statement):
    store.sql(statement)
    assert "head fails" in store.verify().message


@pytest.mark.parametrize("move_head", [True, False])
def test_a_rechained_database_is_never_appended_to_or_signed(store, lines, tmp_path, move_head):
    # Without its checkpoints, the forgery needs only one new signature to pass.
    forged = rechained(line for line in edited(lines) if b'"checkpoint"' not in line)
    replace_stored(store, forged)
    if move_head:
        store.sql("UPDATE audit_head SET seq = ?, hash = ?", len(forged), line_hash(forged[-1]))

    async def restart():
        restarted = Store(tmp_path)
        with pytest.raises(Unavailable, match="integrity check"):
            await restarted.log.commit(note())
        with pytest.raises(HeadTampered):
            await restarted.log.change(lambda connection: [note()])
        with pytest.raises(HeadTampered):
            await restarted.log.checkpoint()
        await restarted.log.close()
        restarted.database.close()

    asyncio.run(restart())
    assert store.lines() == forged
    assert not store.verify().ok


def export(store, filters):
    with store.database.reading() as connection:
        span = queries.export_range(connection, filters, 12)
    return [
        line.encode() for page in queries.pages(store.database, filters, *span) for line in page
    ]


def test_a_range_verifies_and_says_what_it_proves(store, lines):
    assert export(store, queries.Filters()) == lines
    assert export(store, queries.Filters(since="1h")) == lines
    assert export(store, queries.Filters(until="1h")) == []
    verdict = verify_lines(export(store, queries.Filters(from_seq=3, to_seq=6)), store.public)
    assert verdict.ok
    assert "records 3 to 8 are intact" in verdict.message
    assert "proves nothing about records before 3" in verdict.message


def test_a_filtered_export_is_no_proof(store, lines):
    report = export(store, queries.Filters(user="ann"))
    assert len(report) == 9
    assert not verify_lines(report, store.public).ok
