"""The servers' pages in Chromium."""

import psutil
from playwright.sync_api import expect

from tests.console.support import POLICY, press, scrolls_sideways
from tests.harness.scripted import tool
from tests.harness.support import unique

PEM = "-----BEGIN KEY-----\nmarker-one\nmarker-two\n-----END KEY-----\n"


def test_a_pasted_key_survives_a_conflict_and_a_refusal(page, gateway, make_server):
    gateway.apply_policy(POLICY)
    name = gateway.add_server(make_server(tool("pid", "pid")), env={"GONE": "1", "KEPT": "2"})
    page.goto(f"/servers/{name}/edit")
    command, values = page.locator("#command"), page.get_by_label("Variable value")
    command.fill(command.input_value().replace(" -I", " -B -I"))
    press(page, "Add variable")
    page.get_by_label("Variable name").last.fill("PEM")
    values.last.focus()
    page.keyboard.insert_text(PEM)
    gateway.api("PATCH", f"/servers/{name}", {"description": "theirs", "env": {"GONE": None}})

    press(page, "Save")
    expect(page.locator("#merged")).to_contain_text("description: theirs")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("give these again: KEPT")
    expect(page.get_by_placeholder("Give the value again")).to_be_focused()
    page.keyboard.insert_text("again")
    press(page, "Save")

    expect(page.get_by_role("status")).to_contain_text("is saved")
    found = psutil.Process(int(gateway.create_sandbox(name).client().call("pid").text)).environ()
    assert (found["PEM"], found["KEPT"], found.get("GONE")) == (PEM, "again", None)
    assert gateway.api("GET", f"/servers/{name}")["description"] == "theirs"


def test_a_hundred_tools_with_long_names_fit(page, gateway, make_server):
    gateway.apply_policy(POLICY)
    schema = {"properties": {"a" * 64: {"type": "string", "description": "Which one"}}}
    tools = (
        tool(f"{n:02}".rjust(64, "t"), description="Long words. " * 200, inputSchema=schema)
        for n in range(100)
    )
    name = gateway.add_server(make_server(*tools), name=unique("s").rjust(64, "s"))
    page.goto(f"/servers/{name}")
    page.locator(".tool summary").first.press("Enter")
    expect(page.get_by_text("Which one").first).to_be_visible()
    for width in (400, 1280):
        page.set_viewport_size({"width": width, "height": 700})
        assert not scrolls_sideways(page)
    assert page.locator(".tool").last.bounding_box()["height"] < 100

    page.get_by_label("Find a tool").fill("t42")
    page.keyboard.press("Enter")

    expect(page.locator(".tool")).to_have_count(1)
    expect(page.get_by_text("Which one")).to_be_visible()
