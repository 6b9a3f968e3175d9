"""The audit page in Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.console.support import POLICY
from tests.harness.scripted import tool
from tests.policy.support import forbid


@pytest.fixture
def sandbox(gateway, make_server):
    gateway.apply_policy(POLICY + forbid('resource.name == "drop"'))
    return gateway.create_sandbox(gateway.add_server(make_server(tool("drop"), tool("read"))))


def test_paging_from_a_live_page_shows_each_record_once(page, sandbox):
    client, numbers = sandbox.client(), page.locator("#records tbody th")

    def deny(times):
        for _ in range(times):
            client.call("drop")
        return [str(one["seq"]) for one in sandbox.records("tool_invocation")][::-1]

    deny(60)
    page.goto(f"/audit?sandbox={sandbox.name}&decision=deny&since=1h")
    expected = deny(45)
    expect(numbers.first).to_have_text(expected[0])  # The live update has brought them.
    seen = numbers.all_inner_texts()
    while (older := page.get_by_role("link", name="Older")).count():
        with page.expect_navigation():
            older.click()
        deny(5)
        seen += numbers.all_inner_texts()
    assert seen == expected


def test_a_download_uses_the_filters_as_typed(page, sandbox):
    client = sandbox.client()
    for name in ("read", "drop"):
        client.call(name)
    page.goto("/audit")
    page.get_by_label("Sandbox").fill(sandbox.name)
    page.get_by_label("Decision").select_option("deny")
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    _header, row = Path(download.value.path()).read_text().splitlines()
    assert ":drop" in row

    page.get_by_label("Sandbox").press("Enter")
    expect(page.locator("#records tbody tr")).to_have_count(1)
    page.get_by_role("button", name="Verify now").click()
    expect(page.get_by_text("verified", exact=True)).to_be_visible()
    expect(page.get_by_label("Sandbox")).to_have_value(sandbox.name)


def test_a_row_keeps_the_focus_while_new_ones_arrive(page, sandbox):
    client = sandbox.client()
    client.call("drop")
    page.goto(f"/audit?sandbox={sandbox.name}&decision=deny")
    rows = page.locator("#records tbody tr")
    rows.get_by_role("link").first.focus()
    client.call("drop")

    expect(rows).to_have_count(2)
    expect(rows.last.get_by_role("link").first).to_be_focused()
