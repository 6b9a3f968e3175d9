"""No damage to one line breaks a reader of the log."""

import json

import pytest

from gateway.audit import queries, records
from gateway.audit.queries import Filters
from gateway.audit.reading import Row, Unreadable
from gateway.audit.verify import Verdict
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
        list(queries.pages_in_period(store.database, Filters()))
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
