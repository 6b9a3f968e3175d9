"""No damage to one line breaks a reader of the log."""

import json

import pytest

from gateway.audit import queries, records
from gateway.audit.queries import Filters
from gateway.audit.reading import Row, Unreadable
from gateway.audit.verify import Verdict, verify_lines
from gateway.cli.audit.layout import record_table
from gateway.reporting import exports, report
from gateway.reporting.feed import Feed
from tests.harness.databases import only_sqlite
from tests.reporting.support import append, call

OTHER_VALUES = (None, 7, "x", [7], {"x": None})


def variants(value):
    """With one key left out, or holding something else, at any depth."""
    for key, inner in value.items():
        yield {name: one for name, one in value.items() if name != key}
        deeper = variants(inner) if isinstance(inner, dict) else ()
        yield from (value | {key: other} for other in (*OTHER_VALUES, *deeper))


def test_any_field_may_be_missing_or_of_another_type(store):
    approval = {"approval_request_id": "a", "method": "operator", "decided_by": "ann"}
    denied = call("APPROVAL_DENY", deny_reason=["no"], approval=approval, policy_rule="r")
    denied["tool_invocation"] |= {"found": {"card": 1}, "past": {"t": {"count": 1}}}
    ended = {"status": "ok", "duration_ms": 1, "size_bytes": 1}
    granted = {"change": "created", "user": "u", "team": "t", "expires_at": "2030", "cause": "c"}
    entries = [
        denied,
        records.record("EXECUTION", "tool_execution", ended, {"parent_event_id": "p"}),
        records.management("grant_change", "ann", "u", **granted),
        records.management("policy_sync", "ann", "r", status="applied", rules=1),
    ]
    append(store, entries)
    lines = [
        (entry, json.dumps(one))
        for entry in map(json.loads, store.lines())
        for one in variants(entry)
    ]
    rows = [Row(e["seq"], line, e["timestamp"], "id", e["action_type"]) for e, line in lines]

    for form in ("csv", "ocsf", "jsonl"):
        assert len(exports.converted(rows, form).splitlines()) == len(rows)
    found = {"records": [row.record() for row in rows], "outcomes": {}}
    assert len(record_table(found)) == len(rows) + 1
    for row in rows[::7]:
        store.sql("UPDATE audit_records SET line = ? WHERE seq = ?", row.line, row.seq)
        with store.database.reading() as connection:
            assert "Audit report" in report.render(connection, Filters(), Verdict(False, ""))


def test_an_analysis_stops_at_an_unreadable_record_and_names_it(store):
    append(store, [call(), call()])
    store.sql("UPDATE audit_records SET line = '{}' WHERE seq = 2")
    with pytest.raises(Unreadable, match="record 2 "):
        list(*queries.records_in_period(store.database, Filters()))
    with store.database.reading() as connection, pytest.raises(Unreadable, match="record 2 "):
        queries.of_types(connection, ["tool_invocation"])


def test_the_feed_copies_an_unreadable_line_and_goes_on(store, tmp_path):
    feed = Feed(store.database, folder := tmp_path / "feed", 1 << 20)
    append(store, [call()])
    assert feed.advance()
    append(store, [call(), call()])
    store.sql("UPDATE audit_records SET line = '[' WHERE seq = 2")
    assert feed.advance()
    (file,) = folder.glob("audit-*")
    assert file.read_bytes().splitlines() == store.lines()


@only_sqlite
def test_a_line_that_was_made_a_blob_is_damage(store):
    append(store, [call(), call()])
    store.sql("UPDATE audit_records SET line = CAST(line AS BLOB) WHERE seq = 1")
    assert store.verify().bad_seq == 1


def test_an_edited_column_is_put_down_to_its_own_record(store):
    append(store, [call(), call(), call()])
    store.sql("UPDATE audit_records SET sandbox = 'other' WHERE seq = 2")
    assert store.verify().bad_seq == 2


@only_sqlite
@pytest.mark.parametrize("written", [rb"\xff", "\ufffd".encode(), b"?"])
def test_a_bad_byte_never_passes_for_the_text_that_it_replaced(store, written):
    append(store, [call(), call(note=written.decode()), call()])
    line = store.lines()[1].replace(written, b"\xff")
    store.sql("UPDATE audit_records SET line = CAST(? AS TEXT) WHERE seq = 2", line)
    assert store.verify().message.startswith("record 2 is unreadable")
    (page,) = queries.pages(store.database, Filters(), 1, 3)
    assert "record 2 is unreadable" in verify_lines(map(str.encode, page), []).message


@pytest.mark.parametrize("padded", ["{} ", "\t{}", "\ufeff{}", "{}\n", "{}\r"])
def test_padding_a_stored_line_spoils_its_export_too(store, padded):
    append(store, [call(), call(), call()])
    line = padded.format(store.lines()[1].decode())
    store.sql("UPDATE audit_records SET line = ? WHERE seq = 2", line)
    (page,) = queries.pages(store.database, Filters(), 1, 3)
    for verdict in (store.verify(), verify_lines("\n".join(page).encode().splitlines(), [])):
        assert "record 2 is unreadable" in verdict.message


def test_a_report_outlasts_a_time_that_is_no_date(store):
    append(store, [call(tool="kept"), call()])
    store.sql("UPDATE audit_records SET timestamp = '2000-99-99T00:00:00.000Z' WHERE seq = 2")
    with store.database.reading() as connection:
        assert "s/kept" in report.render(connection, Filters(), store.verify())
