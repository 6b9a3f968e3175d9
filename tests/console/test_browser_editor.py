"""The policy editor in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.support import POLICY, editor_of, new_token, press, write
from tests.harness.scripted import tool

RULE = '@id("no-search") forbid (principal, action, resource == MCP::Tool::"search");'


@pytest.fixture
def shop(gateway, make_server):
    gateway.apply_policy(POLICY)
    return gateway.add_server(make_server(tool("search")))


def text_in_force(gateway, path="policies/test.cedar"):
    return gateway.api("GET", "/policy")["files"][path]


def test_change_the_policy(page, gateway, shop):
    sandbox = gateway.create_sandbox(shop)
    client = sandbox.client()
    client.call("search")
    page.goto("/policy/edit")
    write(page, POLICY + RULE)
    press(page, "Check and preview")
    expect(page.locator("#preview")).to_contain_text("rule no-search: forbid added")
    expect(page.get_by_role("row", name=sandbox.name)).to_contain_text("no-search")
    page.get_by_label("Why").fill("Search leaks")
    with page.expect_response("**/policy/edit"):
        page.get_by_label("Why").press("Enter")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    assert "search" in client.tools()
    press(page, "Apply")

    expect(page.locator("p[role=status]")).to_contain_text("is in force")
    expect(page.get_by_role("main")).to_contain_text("Search leaks")
    assert client.call("search").denial["rule"] == "no-search"

    page.goto("/policy/edit")
    expect(page.locator(".draft")).to_have_count(0)
    write(page, POLICY)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("row", name="deny by no-search")).to_contain_text("/search")


def test_findings_stand_on_their_lines_while_one_types(page, shop):
    page.goto("/policy/edit")
    mistake = RULE.replace("forbid", "forbid forbid")
    write(page, POLICY + mistake)

    expect(page.locator("#count")).to_contain_text("1 error")
    expect(page.locator(".cm-line.error")).to_have_text(mistake)
    expect(page.locator(".cm-line.error + .finding")).to_be_visible()
    expect(page.locator(".cm-lineNumbers .cm-gutterElement").last).to_have_text("5")
    colours = page.locator(".cm-line.error span").evaluate_all(
        "spans => spans.map((span) => getComputedStyle(span).color)"
    )
    assert len(set(colours)) >= 4
    press(page, "policies/test.cedar:5")
    page.keyboard.insert_text(RULE)
    expect(page.locator("#count")).to_contain_text("0 errors")
    expect(page.locator(".cm-line.error")).to_have_count(0)


def test_a_warning_is_in_view_beside_apply(page, gateway, make_server):
    gateway.apply_policy(POLICY + "// filler\n" * 300)
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    gateway.add_server(make_server(tool("pay") | {"inputSchema": schema}))
    rule = """forbid (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"pay")
when { context.args has amout && context.args.amout > 5 };"""
    page.goto("/policy/edit")
    write(page, POLICY + "// filler\n" * 300 + rule)
    press(page, "Check and preview")

    expect(page.get_by_role("button", name="Apply")).to_be_in_viewport()
    expect(page.locator("#count")).to_be_in_viewport()
    expect(page.locator("#findings li", has_text="amout")).to_be_in_viewport()


def test_back_restores_a_draft_with_its_revision_so_a_colleagues_change_clashes(
    page, open_page, gateway, shop
):
    colleague = new_token(gateway, "security")
    other = open_page(colleague["token"])
    page.goto("/policy/edit")
    write(page, POLICY + "// mine")
    page.get_by_role("link", name="Sandboxes").click()
    other.goto("/policy/edit")
    write(other, POLICY + "// theirs")
    press(other, "Add file")
    other.get_by_label("File name").last.fill("policies/first.cedar")
    write(other, "// added", "policies/first.cedar")
    press(other, "Check and preview")
    press(other, "Apply")
    expect(other.locator("p[role=status]")).to_contain_text("is in force")

    page.go_back()
    expect(page.locator(".draft")).to_contain_text("Someone has made a change")
    expect(editor_of(page)).to_contain_text("// mine")
    press(page, "Check and preview")
    expect(page.locator("#clashes")).to_contain_text(colleague["name"])
    expect(page.locator("#clashes .added")).to_contain_text(["// theirs", "// mine"])
    assert text_in_force(gateway).endswith("// theirs")
    page.get_by_label("Use my text").check()
    press(page, "Merge and preview")
    press(page, "Apply")
    expect(page.locator("p[role=status]")).to_contain_text("is in force")
    assert text_in_force(gateway).endswith("// mine")
    assert text_in_force(gateway, "policies/first.cedar") == "// added"


def test_a_preview_keeps_the_undo_history_and_takes_no_typing_that_it_would_lose(page, shop):
    def look_while_it_waits(route):
        inert.append(page.locator("form[inert]").count())
        route.continue_()

    inert = []
    page.goto("/policy/edit")
    editor_of(page).press("Control+End")
    page.keyboard.insert_text("// typed")
    page.route("**/policy/edit", look_while_it_waits)
    page.keyboard.press("Control+Enter")

    expect(page.locator("#preview")).to_be_visible()
    assert inert == [1]
    editor_of(page).press("Control+z")
    expect(editor_of(page)).not_to_contain_text("// typed")
    expect(page.get_by_text("changed the text since this preview")).to_be_visible()


def test_each_tab_has_its_own_draft_and_is_offered_the_others(page, shop):
    page.goto("/policy/edit")
    press(page, "Add file")
    page.get_by_label("File name").last.fill("policies/new.cedar")
    write(page, "// new", "policies/new.cedar")
    page.goto("/sandboxes")
    tab = page.context.new_page()
    tab.goto("/policy/edit")
    write(tab, POLICY + "// hotfix")
    press(tab, "Check and preview")
    press(tab, "Apply")
    expect(tab.locator("p[role=status]")).to_contain_text("is in force")

    page.go_back()
    expect(editor_of(page, "policies/new.cedar")).to_have_text("// new")
    page.close()
    tab.goto("/policy/edit")
    press(tab, "Open that one")
    expect(editor_of(tab, "policies/new.cedar")).to_have_text("// new")
    press(tab, "Discard it")
    expect(tab.get_by_label("File name")).to_have_count(1)


def test_only_a_change_makes_a_draft_and_signing_out_ends_all(page, shop):
    page.goto("/policy/edit")
    press(page, "Check and preview")
    expect(page.locator("#preview")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0

    write(page, "// changed")
    tab = page.context.new_page()
    tab.goto("/policy/explain")
    tab.get_by_label("Arguments").fill('{"password": "marker"}')
    assert page.evaluate("localStorage.length") == tab.evaluate("sessionStorage.length") == 1
    with page.expect_navigation():
        press(page, "Sign out")
    expect(page.get_by_role("status")).to_contain_text("signed out")
    assert page.evaluate("localStorage.length") == 0
    with tab.expect_console_message():  # The page's policy forbids `wait_for_function`.
        tab.evaluate("setInterval(() => sessionStorage.length || console.log('empty'), 50)")


def test_a_suggestion_opens_as_a_draft_of_its_own(page, gateway, shop):
    gateway.create_sandbox(shop).client().call("search")
    page.goto("/policy/edit")
    write(page, POLICY + "// mine")
    page.goto("/policy/suggest?since=1h")
    press(page, "Preview in the editor")
    expect(page.locator("#preview")).to_be_visible()
    write(page, "// reviewed", "policies/suggested.cedar")
    page.go_back()
    expect(page.get_by_role("link", name="Download as ZIP")).to_be_visible()
    page.go_forward()

    expect(editor_of(page, "policies/suggested.cedar")).to_have_text("// reviewed")
    press(page, "Open that one")
    expect(editor_of(page)).to_contain_text("// mine")


def test_without_scripts_the_plain_box_works_and_back_restores_no_old_text(
    open_page, gateway, shop
):
    page = open_page(java_script_enabled=False)
    page.goto("/policy/edit")
    box = page.get_by_label("Text of policies/test.cedar")
    box.fill(POLICY + "// mine")
    page.get_by_role("link", name="Sandboxes").click()
    gateway.apply_policy(POLICY + "// theirs")
    page.go_back()
    expect(box).to_have_value(POLICY + "// theirs")

    box.fill(POLICY + RULE)
    page.get_by_label("File name").last.fill("policies/new.cedar")
    page.get_by_label("Text of the new file").fill("// new")
    press(page, "Check and preview")
    press(page, "Apply")
    expect(page.locator("p[role=status]")).to_contain_text("is in force")
    assert text_in_force(gateway) == POLICY + RULE
    assert text_in_force(gateway, "policies/new.cedar") == "// new"
