"""Every form, by keyboard alone."""

import re
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.console.support import POLICY, editor_of, routes
from tests.harness.scripted import tool
from tests.oauth.provider import Provider
from tests.policy.support import forbid, track


class Keys:
    """Reaches each control with Tab, and notes the forms that were sent."""

    def __init__(self, page):
        self.page, self.posted = page, set()
        page.on("request", self._note)

    def _note(self, request):
        if request.method == "POST":
            self.posted.add(urlsplit(request.url).path)

    def to(self, target):
        expect(target).to_be_visible()
        self.page.wait_for_load_state()
        element = target.element_handle()
        for _ in range(150):
            if element.evaluate("one => one.matches(':focus-visible')"):
                return self.page.keyboard
            self.page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    def type(self, label, text):
        self.to(self.page.get_by_label(label, exact=True)).insert_text(text)

    def press(self, name, role="button", then=None):
        self.to(self.page.get_by_role(role, name=name, exact=True).first).press("Enter")
        if then:
            expect(self.page.get_by_role("main")).to_contain_text(then)

    def follow(self, name):
        with self.page.expect_navigation():
            self.press(name, "link")


def test_every_form_works_by_keyboard(page, gateway, make_server):
    keys = Keys(page)
    rules = POLICY + track('@track("calls")') + forbid("context.past.calls.count > 99")
    first = gateway.apply_policy(rules)["revision"]
    script = make_server(tool("refund"), tool("search", description="Monday"), http=True)

    for steps in (servers, sandboxes, policy, on_call, audit, removals):
        steps(keys, page, gateway, script, first)

    missed = [
        route
        for route in routes("POST")
        if not any(re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", route), one) for one in keys.posted)
    ]
    assert missed == []


def servers(keys, page, gateway, script, _):
    keys.follow("MCP servers")
    keys.follow("Add Server")
    keys.type("Name", "shop")
    keys.to(page.get_by_label("Local")).press("ArrowRight")
    keys.type("URL", script.url)
    keys.type("Header name", "Key")
    keys.type("Header value", "one")
    keys.press("Add Server", then="shop is added")
    keys.follow("Edit")
    keys.type("Description", "The shop")
    keys.press("Save", then="shop is saved")
    keys.type("New value of header.Key", "two")
    keys.press("Set", then="is set")
    script.configure(tools=[tool("refund"), tool("search", description="Tuesday")])
    keys.press("Check now", then="Its status is changed")
    for notice in ("is exempt", "is not exempt"):
        keys.to(page.locator("form[action$='/exemptions'] button")).press("Enter")
        expect(page.get_by_role("status")).to_contain_text(notice)
    keys.to(page.locator("form[action$=accept] button")).press("Enter")
    expect(page.get_by_role("status")).to_contain_text("accepted")
    with closing(Provider()) as provider:
        page.goto(f"/servers/{gateway.add_server(url=provider.url)}")
        with page.expect_navigation(url="**?link=*"):
            keys.press("Authorize")


def sandboxes(keys, page, *_):
    keys.follow("Sandboxes")
    keys.follow("Create sandbox")
    keys.type("Name", "bot")
    keys.press("Create sandbox", then="Connect bot")
    keys.follow("Go to the sandbox")
    keys.to(page.get_by_label("Server to load")).type("shop")
    keys.press("Load", then="shop is loaded")
    keys.press("Unload", then="shop is unloaded")
    keys.follow("New token")
    keys.press("Replace token", then="Connect bot")


def policy(keys, page, gateway, _, first):
    gateway.create_sandbox("shop", name="caller").client().call("search")
    keys.follow("Policy")
    keys.follow("Editor")
    keys.to(editor_of(page)).press("Control+End")
    page.keyboard.type("// typed")
    expect(page.locator("#count")).to_contain_text("0 errors")
    keys.press("Check and preview", then="What this would change")
    keys.type("Why", "A comment")
    keys.press("Apply", then="is in force.")
    keys.follow(f"Compare {first[:12]} with the revision in force")
    keys.press("Compare", then="// typed")
    page.wait_for_url("**&new=*")
    keys.follow(first[:12])
    keys.follow("Roll back to this")
    keys.press("Roll back", then="in force again")
    keys.follow("Suggest")
    keys.press("Draft a policy", then="Download as ZIP")
    keys.press("Preview in the editor", then="What this would change")
    keys.follow("Access matrix")
    keys.type("Part of a server's or tool's name", "shop/search")
    keys.press("Show", then="1 tool.")
    keys.follow("shop/search")
    keys.type("Sandbox", "caller")
    keys.press("Explain", then="Decided by")
    keys.follow("Trackers")
    keys.type("Or sandbox", "caller")
    with page.expect_navigation():
        keys.press("Show")
    keys.follow("Reset")
    keys.type("Reason", "A test")
    keys.press("Reset", then="calls is reset")
    keys.follow("Grants")
    for label, text in {"User": "ann", "Team": "ops", "For": "1h", "Reason": "A test"}.items():
        keys.type(label, text)
    keys.press("Grant", then="ann is in the team ops")
    keys.press("End now", then="has ended")


def on_call(keys, page, gateway, *_):
    gateway.create_sandbox("shop").client().call("refund")
    keys.follow("Approvals")
    keys.type("Comment", "No")
    keys.press("Deny", then="is denied")
    keys.follow("Freezes")
    keys.to(page.get_by_label("What")).type("sandbox")
    keys.type("Name", "bot")
    keys.type("Reason", "It loops")
    keys.press("Freeze", then="You have frozen")
    keys.press("Lift", then="is lifted")
    keys.follow("Webhooks")
    keys.type("Name", "pager")
    keys.type("URL", f"{gateway.url}/hook")  # The gateway itself, which refuses the message.
    keys.press("Add", then="whsec_")
    keys.press("Test")
    expect(page.get_by_role("alert")).to_contain_text("404")
    keys.follow("Remove")
    keys.press("Remove", then="pager is removed")


def audit(keys, page, *_):
    keys.follow("Audit")
    keys.type("Tool", "shop/search")
    with page.expect_navigation():
        keys.press("Search")
    with page.expect_navigation():
        keys.press("Verify now")
    with page.expect_download():
        keys.press("CSV")
    keys.type("A record's number, event id or approval id", "1")
    with page.expect_navigation(url="**/records/1"):
        keys.press("Open record")


def removals(keys, page, gateway, *_):
    keys.follow("Sandboxes")
    keys.follow("bot")
    keys.follow("Revoke")
    keys.press("Revoke", then="bot is revoked")
    keys.follow("MCP servers")
    keys.to(page.get_by_role("switch", name="shop")).press("Space")
    expect(page.get_by_role("status")).to_contain_text("shop is disabled")
    keys.follow("shop")
    keys.follow("Delete")
    keys.press("Delete", then="shop is deleted")
    keys.press("Sign out", then="You are signed out")
    keys.type("Operator's token", gateway.owner_token)
    keys.press("Sign in", then="Overview")
