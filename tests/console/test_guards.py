"""What holds on every page. The routes are walked, so a new one is covered too."""

import html

import pytest

from tests.console.support import CREDENTIAL, MARKUP, POLICY, paths, value_of

CHANGE_NOTHING = {"/sign-out", "/policy/explain", "/audit/verify"}


def changes(gateway):
    bystanders = ("authorization", "authentication", "checkpoint")
    return [one for one in gateway.records() if one["action_type"] not in bystanders]


def every_page(admin, world):
    found = {path: admin.get(path, follow_redirects=True) for path in paths("GET", world)}
    for path in (f"/servers/{world.remote}", f"/servers/{world.remote}/edit"):
        found[path] = admin.get(path)
    call = {"sandbox": world.sandbox.name, "tool": f"{world.server}/{world.tool}"}
    found["explained"] = admin.post("/policy/explain", arguments=f'{{"a": "{MARKUP[1:]}"}}', **call)
    stricter = POLICY + 'forbid (principal, action == MCP::Action::"invokeTool", resource);'
    found["previewed"] = admin.post(
        "/policy/edit", revision=world.revision, since="1d", path="policies/a.cedar", text=stricter
    )
    assert all(page.is_success for path, page in found.items() if "/authorized" not in path)
    return found


def test_markup_shows_as_text(visitor, world):
    pages = {path: page.text for path, page in every_page(visitor("admin"), world).items()}
    del pages["/audit/export"], pages["/export-servers"]  # JSON and YAML, and not pages.

    assert [path for path, text in pages.items() if "<img src=x" in text] == []
    assert {path for path, text in pages.items() if MARKUP[1:] in html.unescape(text)} >= {
        "/servers",
        f"/servers/{world.server}",
        f"/sandboxes/{world.sandbox.name}",
        "/policy/matrix",
        "/approvals",
        "/audit",
        f"/audit/records/{world.record}",
        "explained",
        "previewed",
    }


def test_every_page_has_the_policy_and_no_credential(gateway, visitor, world):
    for path, page in every_page(visitor("admin"), world).items():
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy, path
        assert page.headers["cache-control"] == "no-store", path
        for secret in (CREDENTIAL, world.sandbox.token, gateway.owner_token):
            assert secret not in page.text, path


def test_an_auditor_can_change_nothing(gateway, visitor, world):
    auditor = visitor("auditor")
    before = changes(gateway)
    for path in set(paths("POST", world)) - CHANGE_NOTHING:
        refusal = auditor.post(path, answer="approve", name="new", enabled="false")
        assert refusal.status_code == 403 and "needs the permission" in refusal.text, path
    for path in paths("GET", world):
        page = auditor.get(path).text
        offered = {one for one in paths("POST", world) if f'method="post" action="{one}"' in page}
        assert offered <= CHANGE_NOTHING, path
    assert changes(gateway) == before


def test_nothing_works_without_a_session(visitor, world):
    nobody = visitor()
    for verb in ("GET", "POST"):
        for path in paths(verb, world):
            assert nobody.http.request(verb, path).headers["location"].startswith("/sign-in"), path


@pytest.mark.parametrize("fault", ["no token", "another's token", "another origin", "null origin"])
def test_a_form_from_elsewhere_is_refused(gateway, visitor, world, fault):
    admin, other = visitor("admin"), visitor("admin")
    own, others = (value_of("csrf", one.read("/")) for one in (admin, other))
    csrf, origin = {
        "no token": ("", gateway.url),
        "another's token": (others, gateway.url),
        "another origin": (own, "http://127.0.0.1:1"),
        "null origin": (own, "null"),
    }[fault]
    before = changes(gateway)
    for path in paths("POST", world):
        refusal = admin.http.post(path, data={"csrf": csrf}, headers={"Origin": origin})
        assert refusal.status_code == 403 and "reload the page" in refusal.text, path
    assert changes(gateway) == before


def test_an_operator_cannot_add_or_edit_a_local_server(gateway, visitor, world, make_server):
    operator, script = visitor("operator"), make_server()
    spec = script.spec()
    local = {"kind": "local", "command": " ".join([spec["command"], *spec["args"]]), "revision": 1}
    refusals = [
        operator.post("/add-server", name="mine", **local),
        operator.post(f"/servers/{world.server}/edit", **local),
        operator.post(f"/servers/{world.remote}/edit", **local),
        operator.post(f"/servers/{world.server}/secret", secret="env.KEY", value="x"),
        operator.get(f"/servers/{world.server}/edit"),
    ]
    assert all(one.status_code == 403 and "run_local" in one.text for one in refusals)
    assert script.starts() == []
    assert 'value="local"' not in operator.read("/add-server")
