"""The access matrix in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.support import scrolls_sideways, sign_in_link
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool


@pytest.mark.parametrize("width", [1280, 400])
def test_the_header_stays_over_a_hundred_tools(gateway, make_server, page, width):
    gateway.apply_policy(ALLOW_ALL)
    server = gateway.add_server(make_server(*(tool(f"tool{n:03}") for n in range(100))))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(sign_in_link(gateway))
    page.wait_for_url("**/")
    page.goto(f"/policy/matrix?tool={server}")
    for name in ("tool050", "tool099"):
        page.get_by_role("link", name=name).scroll_into_view_if_needed()
        expect(page.get_by_role("columnheader", name="default")).to_be_in_viewport()
    assert not scrolls_sideways(page)
