"""A form acts once, and only on what its page showed."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.console.support import POLICY, Visitor, fields_of, new_token, paths
from tests.harness.support import unique


@pytest.fixture
def admin(gateway, visitor):
    gateway.apply_policy(POLICY)
    return visitor("admin")


def token_at(visitor, response):
    assert response.status_code == 303
    return re.search(r'aria-label="token">([^<]+)', visitor.read(response.headers["location"]))[1]


def twice(send):
    with ThreadPoolExecutor() as threads:
        return [one.result() for one in (threads.submit(send), threads.submit(send))]


def test_two_clicks_make_one_sandbox_and_both_lead_to_its_token(gateway, admin):
    page, name = admin.read("/create-sandbox"), unique("twice")
    answers = twice(lambda: admin.submit(page, "/create-sandbox", name=name))

    (token,) = {token_at(admin, one) for one in answers}
    assert gateway.client(token).initialize().status == 200


def test_a_new_token_is_made_once_and_shown_only_to_its_session(gateway, admin, visitor):
    path = f"/sandboxes/{gateway.create_sandbox().name}"
    page = admin.read(f"{path}/token")
    token = token_at(admin, admin.submit(page, f"{path}/token"))

    assert token_at(admin, admin.submit(page, f"{path}/token")) == token
    assert gateway.client(token).initialize().status == 200
    other = visitor("admin")
    other.http.cookies.set("cedargate_shown", admin.http.cookies["cedargate_shown"])
    assert "can no longer be shown" in other.get(f"{path}/connect", follow_redirects=True).text
    gateway.api("POST", f"{path}/token", {})
    assert token not in admin.get(f"{path}/connect", follow_redirects=True).text


def test_two_clicks_add_one_webhook_and_show_its_secret(gateway, admin):
    page, typed = admin.read("/webhooks"), {"name": unique("w"), "format": "standard"}
    typed |= {"url": f"{gateway.url}/hook", "events": "log"}
    (location,) = {
        one.headers["location"] for one in twice(lambda: admin.submit(page, "/webhooks", **typed))
    }
    assert "whsec_" in admin.read(location) and "whsec_" not in admin.read("/webhooks")


def test_two_clicks_on_apply_are_no_conflict(gateway, admin):
    preview = admin.submit(admin.read("/policy/edit"), "/policy/edit", text=POLICY + "// new").text
    candidate = re.search(r'name="apply" value="(\w+)"', preview)[1]
    answers = twice(lambda: admin.submit(preview, "/policy/edit", apply=candidate))

    assert [one.status_code for one in answers] == [303, 303]
    assert gateway.api("GET", "/policy")["revision"] == candidate


def test_a_refused_form_can_be_sent_again(gateway, admin):
    page, name = admin.read("/create-sandbox"), gateway.create_sandbox().name
    assert admin.submit(page, "/create-sandbox", name=name).status_code == 409
    gateway.api("DELETE", f"/sandboxes/{name}")
    assert admin.submit(page, "/create-sandbox", name=name).status_code == 303


def test_a_form_acts_once_also_after_a_restart(make_gateway):
    gateway = make_gateway().start()
    path, admin = f"/sandboxes/{gateway.create_sandbox().name}/token", Visitor(gateway)
    with closing(admin.http):
        admin.sign_in(gateway.owner_token)
        page = admin.read(path)
        token = token_at(admin, admin.submit(page, path))
        gateway.restart()
        repeat = admin.http.post(gateway.url + path, data=fields_of(page, path))

    assert repeat.status_code == 409 and "was sent before" in repeat.text
    assert gateway.client(token).initialize().status == 200


@pytest.mark.parametrize("action", ["revoke", "token"])
def test_a_form_spares_a_later_sandbox_of_the_same_name(gateway, admin, action):
    name = gateway.create_sandbox().name
    page = admin.read(path := f"/sandboxes/{name}/{action}")
    gateway.api("DELETE", f"/sandboxes/{name}")
    later = gateway.create_sandbox(name=name)

    refusal = admin.submit(page, path)
    assert refusal.status_code == 409 and "replaced by another of that name" in refusal.text
    assert gateway.client(later.token).initialize().status == 200


def test_a_form_spares_a_later_webhook_of_the_same_name(gateway, admin):
    webhook = {"name": unique("w"), "url": f"{gateway.url}/hook", "events": ["log"]}
    gateway.api("POST", "/webhooks", webhook)
    page = admin.read(path := f"/webhooks/{webhook['name']}/remove")
    gateway.api("DELETE", f"/webhooks/{webhook['name']}")
    gateway.api("POST", "/webhooks", webhook)

    assert admin.submit(page, path).status_code == 409
    assert webhook["name"] in admin.read("/webhooks")


def test_an_ended_session_is_explained_and_leads_back_to_the_form(gateway, visitor):
    user, token = visitor(), new_token(gateway, "admin")
    user.sign_in(token["token"])
    fields = fields_of(user.read("/policy/grants"), "/policy/grants")
    gateway.api("DELETE", f"/tokens/{token['name']}")
    referer = {"Referer": f"{gateway.url}/policy/grants"}
    page = user.http.post("/policy/grants", data=fields, headers=referer, follow_redirects=True)

    assert "Your session has ended, so nothing was changed" in page.text
    back = user.submit(page.text, "/sign-in", token=new_token(gateway, "admin")["token"])
    assert back.headers["location"] == "/policy/grants"
    assert user.get(page.url).headers["location"] == "/policy/grants"  # As from another tab.


def test_a_monitor_is_told_why_there_is_no_page_and_can_sign_out(visitor):
    monitor = visitor("monitor")
    page = monitor.get("/").text
    assert "opens no page of the console" in page
    assert monitor.submit(page, "/sign-out").headers["location"] == "/sign-in"
    assert monitor.get("/").status_code == 303


@pytest.mark.parametrize("path", ["/no/such/page", "/sign-out"])
def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(admin, visitor, path):
    page = admin.get(path, headers={"Accept": "text/html"})
    assert page.status_code == 404 and "no page at this address" in page.text
    assert "Sign out" in page.text
    assert "/mcp" in visitor().get(path).json()["detail"]


def test_a_validators_complaint_is_in_plain_words(gateway, admin):
    typed = {"name": "w", "url": f"{gateway.url}/hook", "events": "log", "format": "teams"}
    page = admin.post("/webhooks", **typed).text
    assert "The field &#34;format&#34; must be" in page and "Input should" not in page


def test_every_form_can_act_once(visitor, world):
    admin = visitor("admin")
    pages = (admin.get(path).text for path in paths("GET", world))
    forms = [one for page in pages for one in re.findall(r'(?s)method="post".*?</form>', page)]
    assert len(forms) > 40
    assert [form for form in forms if 'name="once"' not in form] == []
