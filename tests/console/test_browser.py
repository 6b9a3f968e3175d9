"""The console in Chromium."""

import shlex

import psutil
import pytest
from playwright.sync_api import expect

from tests.console.support import (
    DOWNLOADS,
    MARKUP,
    POLICY,
    paths,
    press,
    scrolls_sideways,
)
from tests.harness.scripted import tool
from tests.harness.support import unique


@pytest.fixture
def shop(gateway, make_server):
    gateway.apply_policy(POLICY)
    return gateway.add_server(make_server(tool("refund"), tool("search")))


def test_add_a_server_after_a_mistake(page, gateway, make_server, tmp_path):
    gateway.apply_policy(POLICY)
    script, name = make_server(tool("pid", "pid")), unique("wiki")
    *args, folder = script.spec()["args"]
    (spaced := tmp_path / "team wiki").symlink_to(folder)
    line = f'{shlex.join([script.spec()["command"], *args])} \\\n  "{spaced}'
    variables = {"FIRST": "marker one", "SECOND": "marker-two"}
    page.get_by_role("link", name="MCP servers").first.click()
    page.get_by_role("link", name="Add Server").click()
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("Command").fill(line)
    for key, value in variables.items():
        page.get_by_label("Variable name").last.fill(key)
        page.get_by_label("Variable value").last.fill(value)
        press(page, "Add variable")
    page.get_by_role("button", name="Remove this variable").last.click()
    with page.expect_response("**/add-server") as refusal:
        press(page, "Add Server")

    assert "marker" not in refusal.value.text()
    expect(page.locator("#command[aria-invalid]")).to_be_focused()
    expect(page.locator("#command")).to_have_value(line)
    assert [f.input_value() for f in page.get_by_label("Variable value").all()] == [
        *variables.values()
    ]
    page.locator("#command").fill(line + '"')
    press(page, "Add Server")

    expect(page.get_by_role("status")).to_contain_text(f"{name} is added")
    assert gateway.api("GET", f"/servers/{name}")["command"][-1] == str(spaced)
    process = psutil.Process(int(gateway.create_sandbox(name).client().call("pid").text))
    assert variables.items() <= process.environ().items()


def test_edit_plain_variables(page, gateway, make_server):
    gateway.apply_policy(POLICY)
    kept = {"MARKUP": MARKUP, "LINES": "\none\r\ntwo\n", "SPACED": " a ", "EMPTY": ""}
    plain = kept | {"CHANGED": "old", "REMOVED": "x"}
    name = gateway.add_server(make_server(tool("a")), env={"SEALED": "marker"}, plain_env=plain)
    page.goto(f"/servers/{name}/edit")
    page.get_by_role("button", name="Remove this plain variable").last.click()
    page.get_by_label("Value of plain variable").last.fill("new")
    press(page, "Add plain variable")
    page.get_by_label("Name of plain variable").last.fill("SEALED")
    page.get_by_label("Value of plain variable").last.fill("open")
    press(page, "Save")

    expect(page.locator(".facts")).to_contain_text(f"MARKUP={MARKUP}")
    saved = gateway.api("GET", f"/servers/{name}")
    assert saved["plain_env"] == kept | {"CHANGED": "new", "SEALED": "open"}
    assert saved["env_names"] == list(saved["plain_env"])


def test_a_stale_edit_of_a_server_overwrites_nothing(page, gateway, shop):
    page.goto(f"/servers/{shop}/edit")
    gateway.api("PATCH", f"/servers/{shop}", {"description": "theirs"})
    page.get_by_label("Description").fill("mine")
    press(page, "Save")

    expect(page.get_by_role("alert")).to_contain_text("was changed meanwhile")
    expect(page.get_by_label("Description")).to_have_value("mine")
    assert gateway.api("GET", f"/servers/{shop}")["description"] == "theirs"


def test_create_a_sandbox_and_copy_its_token(page, gateway, shop):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto("/create-sandbox")
    page.get_by_label("Name").fill(unique("builder"))
    page.get_by_label("Agent").select_option("codex")
    page.get_by_label("A fixed set").check()
    page.get_by_label(shop, exact=True).check()
    page.get_by_label("Token lasts").fill("soon")
    press(page, "Create sandbox")
    expect(page.locator("#ttl[aria-invalid]")).to_have_value("soon")
    page.get_by_label("Token lasts").fill("1h")
    press(page, "Create sandbox")
    press(page, "Copy token")

    expect(page.get_by_text("Copied")).to_be_visible()
    token = page.evaluate("navigator.clipboard.readText()")
    assert {"refund", "search"} <= gateway.client(token).open().tools().keys()
    expect(page.get_by_label("config for codex", exact=True)).to_contain_text(token)
    page.get_by_role("link", name="Go to the sandbox").click()
    expect(page.get_by_role("row", name="refund")).to_contain_text("listed")
    assert token not in page.content()


def test_approve_a_call_and_find_it_in_the_audit_page(page, gateway, shop):
    sandbox = gateway.create_sandbox(shop)
    client = sandbox.client()
    page.goto("/approvals")
    approval = client.call("refund", {"cents": 4500}).denial["approval_id"]
    card = page.locator(f"#approval-{approval}")
    expect(card).to_contain_text('"cents": 4500')
    expect(card).to_contain_text("it moves money")
    card.get_by_label("Comment").fill("ticket 12")
    later = client.call("refund", {"cents": 1}).denial["approval_id"]
    expect(page.locator(f"#approval-{later}")).to_be_visible()  # The update keeps what is typed.
    card.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_contain_text("is approved")
    assert gateway.api("GET", f"/approvals/{approval}")["comment"] == "ticket 12"

    page.goto(f"/audit?sandbox={sandbox.name}")
    assert client.call("refund", {"cents": 4500}).denial is None
    allowed = sandbox.records("tool_invocation")[-1]["seq"]
    page.locator(f'a[href="/audit/records/{allowed}"]').click()  # The live tail brings it.
    expect(page.get_by_role("heading", level=1)).to_contain_text("approval allow")
    expect(page.locator("dl").first).to_contain_text("owner (operator)")


@pytest.fixture(scope="module")
def long_names(gateway, make_server, world):
    name = "w" * 64
    server = gateway.add_server(make_server(tool(name)), name=name, description=name)
    gateway.create_sandbox(server, name=name, user=name).client().call(name)
    gateway.api("POST", "/webhooks", {"name": name, "url": gateway.url, "events": ["log"]})
    return [f"/servers/{name}", f"/sandboxes/{name}"]


@pytest.mark.parametrize("width", [400, 800, 1280])
def test_every_page_fits_long_names_and_labels_its_fields(page, world, long_names, width):
    page.set_viewport_size({"width": width, "height": 700})
    unnamed = """[...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
        .filter((field) => !field.hidden && !field.labels.length && !field.ariaLabel)
        .map((field) => field.name)"""
    for path in paths("GET", world) + long_names:
        if "/authorized" not in path and path not in DOWNLOADS:
            page.goto(path)
            assert not scrolls_sideways(page), path
            assert page.evaluate(unnamed) == [], path
