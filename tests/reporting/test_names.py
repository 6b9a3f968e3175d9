"""Prompts and resources have no column for their names, and are still found and counted by them."""

import html

import pytest

from gateway.audit import queries, records
from gateway.audit.queries import Filters
from gateway.audit.verify import Verdict
from gateway.reporting import report
from tests.harness.databases import only_sqlite
from tests.reporting.support import append, call

ODD = 'docs://a\\",\u2028é\\'
USES = [
    ("prompt", "shop", "greet"),
    ("prompt", "shop", "greeting"),
    ("prompt", "other", "greet"),
    ("resource_read", "shop", "docs://a"),
    ("resource_read", "shop", ODD),
    ("subscription", "shop", "urn:b"),
]


def use(action_type, server, name):
    entry = call(server=server, tool=name, action_type=action_type)
    # An argument of this name must not pass for the record's own field.
    return entry | {action_type: {"server": server, "arguments": {"resource_id": "shop:greet"}}}


@pytest.mark.parametrize("page", [2, 2000], ids=["by kind", "in order"])
def test_a_search_takes_the_name_that_a_row_prints(store, monkeypatch, page):
    monkeypatch.setattr(queries, "_PAGE", page)
    append(store, [*(use(*one) for one in USES * 2), call(server="shop", tool="greet")])
    expected = {
        "shop/greet": [1, 7, 13],
        "shop:greet": [1, 7, 13],
        "greet": [1, 3, 7, 9, 13],
        "shop/docs://a": [4, 10],
        "docs://a": [4, 10],
        f"shop/{ODD}": [5, 11],
        "shop/urn:b": [6, 12],
        "shop/gree": [],
        "shop": [],
    }
    with store.database.reading() as connection:
        for name, seqs in expected.items():
            for limit in (1, 2, 9):
                for newest, wanted in ((True, seqs[-limit:]), (False, seqs[:limit])):
                    found = queries.search(connection, Filters(tool=name), limit, newest=newest)
                    assert [one["seq"] for one in found] == wanted, name


@only_sqlite
@pytest.mark.parametrize("name", ["shop/pay", "shop:pay", "pay", "typo"])
def test_a_search_for_a_tool_does_not_read_the_records_of_resources(store, name):
    ended = records.record("EXECUTION", "request_execution", {"server": "shop"}, {})
    append(store, [call(server="shop", tool="pay"), *[use(*USES[3]), ended] * 2000])
    steps = []
    with store.database.reading() as connection:
        driver = connection.connection.driver_connection
        driver.set_progress_handler(lambda: steps.append(1), 1000)
        found = queries.search(connection, Filters(tool=name), 10, newest=True)
        driver.set_progress_handler(None, 0)
    assert len(found) == (name != "typo") and len(steps) < 5


def test_the_report_counts_each_under_its_own_name(store):
    append(store, [use(*one) for one in USES])
    with store.database.reading() as connection:
        page = html.unescape(report.render(connection, Filters(), Verdict(True, "")))
    by_tool = page.partition("<h3>By tool")[2].partition("<h3>")[0]
    for _, server, name in USES:
        assert f">{server}/{name}<".replace("\u2028", "\\u2028") in by_tool
    assert ">shop<" not in by_tool
