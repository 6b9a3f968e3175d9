from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.console.support import (
    CREDENTIAL,
    MARKUP,
    POLICY,
    Visitor,
    new_token,
    running_browser,
    sign_in_link,
)
from tests.harness.scripted import tool
from tests.policy.support import forbid, track

REFUSALS = (403, 404, 409, 422, 502)
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with running_browser() as running:
        yield running


@pytest.fixture
def open_page(browser, gateway):
    """Opens a browser of its own, signed in as the owner or with `token`."""
    errors = []

    def note(message):  # A CSP violation is logged as an error. So is a refused form's status.
        if message.type == "error" and not any(f"status of {n}" in message.text for n in REFUSALS):
            errors.append(message.text)

    with ExitStack() as made:

        def make(token=None, **options):
            context = made.enter_context(browser.new_context(base_url=gateway.url, **options))
            page = context.new_page()
            page.on("console", note)
            page.on("pageerror", lambda error: errors.append(error.message))
            if token:
                context.request.post("/sign-in", form={"token": token})
            page.goto("/" if token else sign_in_link(gateway))
            return page

        yield make
    assert not errors


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def visitor(gateway):
    """`visitor("auditor")` is signed in with a new token of that role, and `visitor()` is not."""
    with ExitStack() as made:

        def make(role=None):
            one = Visitor(gateway)
            made.enter_context(closing(one.http))
            if role:
                assert one.sign_in(new_token(gateway, role)["token"]).status_code == 303
            return one

        yield make


@pytest.fixture(scope="module")
def world(gateway, make_server):
    """One of everything, with markup and long words wherever a server or an agent writes."""
    profiles = {"entities/profiles.yaml": "default: {mode: dynamic, record_arguments: true}"}
    tracker = track('@track("calls") @per("user") @within("24h")')
    gateway.apply_policy(POLICY + tracker + forbid("context.past.calls.count > 999"), profiles)
    text = f"{MARKUP} {'long' * 40}"
    refund = tool(f"refund{MARKUP}{'long' * 15}", description=text)
    script = make_server(refund, stderr=text)
    server = gateway.add_server(script, description=text, env={"KEY": CREDENTIAL})
    remote = make_server(tool("search"), http=True)
    remote = gateway.add_server(remote, headers={"Authorization": f"Bearer {CREDENTIAL}"})
    sandbox = gateway.create_sandbox(server)
    client = sandbox.client()
    (name,) = (name for name in client.tools() if name.startswith("refund"))
    gateway.api("POST", f"/approvals/{client.call(name).denial['approval_id']}/approve")
    client.call(name)  # So that a tracker has counted one.
    approval = client.call(name, {MARKUP: text}).denial["approval_id"]
    script.configure(tools=[refund, tool(f"new{MARKUP}", description=text)])
    gateway.api("GET", f"/servers/{server}/changes", fresh=True)
    # It points at the gateway itself, which refuses a message, and takes only a rare event.
    webhook = {"name": "pager", "url": f"{gateway.url}/{CREDENTIAL}", "events": ["log"]}
    gateway.api("POST", "/webhooks", webhook)
    granted = {"user": text, "team": text, "for": "1d", "reason": text}
    return SimpleNamespace(
        freeze=gateway.api("POST", "/freezes", {"user": text, "reason": text})["id"],
        grant=gateway.api("POST", "/grants", granted)["id"],
        server=server,
        remote=remote,
        sandbox=sandbox,
        tool=refund["name"],
        approval=approval,
        record=sandbox.records("tool_invocation")[-1]["audit_event_id"],
        revision=gateway.api("GET", "/policy")["revision"],
    )
