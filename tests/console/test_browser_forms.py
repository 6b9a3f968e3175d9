"""In Chromium, a form loses nothing and acts once: on a double click, Back, or an ended session."""

import pytest
from playwright.sync_api import expect

from tests.console.support import POLICY, editor_of, new_token, press, write
from tests.harness.scripted import tool
from tests.harness.support import unique


@pytest.fixture(autouse=True)
def _policy(gateway):
    gateway.apply_policy(POLICY)


def click_twice_on_a_slow_line(page, name):
    network = page.context.new_cdp_session(page)
    slow = {"offline": False, "latency": 250, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.enable")
    network.send("Network.emulateNetworkConditions", slow)
    button = page.get_by_role("button", name=name, exact=True)
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    page.mouse.dblclick(box["x"] + 5, box["y"] + 5, delay=60)


@pytest.mark.parametrize("scripts", [True, False])
def test_a_double_click_and_a_reload_leave_one_working_token(open_page, gateway, scripts):
    page = open_page(java_script_enabled=scripts)
    page.goto("/create-sandbox")
    page.get_by_label("Name").fill(unique("twice"))
    click_twice_on_a_slow_line(page, "Create sandbox")
    token = page.get_by_label("token", exact=True).inner_text()
    page.reload()

    expect(page.get_by_label("token", exact=True)).to_have_text(token)
    assert gateway.client(token).initialize().status == 200


def test_a_double_click_on_apply_applies_once(page, gateway):
    page.goto("/policy/edit")
    write(page, POLICY + "// once")
    press(page, "Check and preview")
    click_twice_on_a_slow_line(page, "Apply")
    expect(page.locator("p[role=status]")).to_contain_text("is in force")


def test_back_after_a_refusal_shows_the_form_and_what_was_typed(page):
    page.goto("/create-sandbox")
    page.get_by_label("Name").fill("two words")
    page.get_by_label("A fixed set").check()
    press(page, "Create sandbox")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_role("link", name="Freezes").click()
    page.go_back()

    expect(page.get_by_label("Name")).to_have_value("two words")
    expect(page.get_by_label("A fixed set")).to_be_checked()
    page.get_by_role("link", name="Cancel").click()
    page.goto("/create-sandbox")
    expect(page.get_by_label("Name")).to_have_value("")


def test_a_draft_has_its_rows_and_no_secret(page):
    page.goto("/add-server")
    page.get_by_label("Command").fill("wiki-server")
    for name in ("FIRST", "SECOND"):
        page.get_by_label("Variable name").last.fill(name)
        page.get_by_label("Variable value").last.fill("marker")
        press(page, "Add variable")
    page.get_by_label("Name of plain variable").fill("SORT_KEY")
    page.get_by_label("Value of plain variable").fill("date")
    page.goto("/webhooks")
    page.get_by_label("URL").fill("https://hooks.example/marker")
    page.goto("/add-server")

    expect(page.get_by_label("Command")).to_have_value("wiki-server")
    assert [f.input_value() for f in page.get_by_label("Variable name").all()][:2] == [
        "FIRST",
        "SECOND",
    ]
    stored = page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}])")
    assert "FIRST" in stored and "marker" not in stored
    expect(page.get_by_label("Value of plain variable")).to_have_value("date")


def test_a_servers_draft_ends_with_cancel_and_is_not_for_its_namesake(page, gateway, make_server):
    def edit(text):
        page.goto(f"/servers/{name}/edit")
        expect(page.get_by_label("Description")).to_have_value("")
        page.get_by_label("Description").fill(text)

    name = gateway.add_server(script := make_server(tool("a"), http=True))
    edit("cancelled")
    page.get_by_role("link", name="Cancel").click()
    edit("for the first")
    gateway.api("DELETE", f"/servers/{name}")
    gateway.add_server(script, name=name)
    edit("for the second")


def test_a_second_click_spares_the_item_that_moves_under_the_pointer(page, gateway):
    for user in "abcd":
        gateway.api("POST", "/freezes", {"user": user, "reason": "A test"})
    page.goto("/freezes")
    lift = page.get_by_role("button", name="Lift")
    lift.last.press("Enter")  # From now on a notice is there, so the rows keep their places.
    expect(lift).to_have_count(3)
    page.clock.set_fixed_time(1_800_000_000)  # However slow the gateway is, no time passes.
    lift.first.click()
    expect(lift).to_have_count(2)
    page.wait_for_load_state()
    lift.first.click()
    assert page.locator("[aria-busy]").count() == 0

    page.clock.set_fixed_time(1_800_000_005)
    lift.first.click()
    expect(lift).to_have_count(1)
    lift.press("Enter")
    expect(lift).to_have_count(0)


def test_an_ended_session_loses_no_draft(page, gateway):
    page.goto("/policy/edit")
    write(page, POLICY + "// an hour's work")
    page.context.clear_cookies()
    press(page, "Check and preview")

    expect(page.get_by_role("status")).to_contain_text("Your session has ended")
    page.get_by_label("Operator's token").fill(gateway.owner_token)
    press(page, "Sign in")
    expect(editor_of(page)).to_contain_text("an hour's work")


def test_another_operator_does_not_get_the_draft(page, gateway):
    page.goto("/policy/edit")
    write(page, "// private")
    page.context.request.post("/sign-in", form={"token": new_token(gateway, "admin")["token"]})
    page.reload()
    expect(editor_of(page)).to_contain_text("it moves money")


def test_a_comment_on_an_approval_outlasts_the_session(page, gateway, make_server):
    client = gateway.create_sandbox(gateway.add_server(make_server(tool("refund")))).client()
    card = page.locator(f"#approval-{client.call('refund').denial['approval_id']}")
    page.goto("/approvals")
    card.get_by_label("Comment").fill("ticket 12")
    page.context.clear_cookies()
    page.get_by_label("Operator's token").fill(gateway.owner_token)  # The live update leads here.
    press(page, "Sign in")
    expect(card.get_by_label("Comment")).to_have_value("ticket 12")


def test_a_page_says_when_it_gets_no_answer_and_keeps_the_form(browser, gateway):
    with browser.new_context(base_url=gateway.url) as context:
        context.request.post("/sign-in", form={"token": gateway.owner_token})
        live, page = context.new_page(), context.new_page()
        live.goto("/approvals")
        page.goto("/create-sandbox")
        page.get_by_label("Name").fill(name := unique("late"))
        context.set_offline(True)
        press(page, "Create sandbox")
        expect(page.get_by_role("alert")).to_contain_text("did not answer")
        expect(live.get_by_text("may be out of date")).to_be_visible()

        context.set_offline(False)
        press(page, "Create sandbox")
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Connect {name}")
        expect(live.get_by_text("may be out of date")).to_be_hidden()
