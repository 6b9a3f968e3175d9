"""`SERVER-authorize`: a sandbox's user gets tokens of their own."""

import httpx2

from tests.harness.gateway import ALLOW_ALL
from tests.oauth.provider import consent
from tests.oauth.test_flow import authorize, status


def test_each_sandbox_uses_its_own_users_tokens_or_the_fallback(gateway, provider):
    gateway.apply_policy(ALLOW_ALL)
    name = gateway.add_server(url=provider.url)
    tool, built_in = f"{name}-authorize", ["code-mode", "mcp-exec"]
    ada, adas_other, bob = (
        gateway.create_sandbox(name, user=u).client() for u in ("ada", "ada", "bob")
    )
    nameless = gateway.create_sandbox(name)

    def sign_in(client, user):
        provider.user = user
        url = client.call(tool).result["structuredContent"]["url"]
        assert httpx2.get(consent(url), trust_env=False, verify=False).is_success

    assert list(ada.tools()) == [tool, *built_in]
    ada.listen()
    sign_in(ada, "ada")
    ada.wait_for("notifications/tools/list_changed")
    assert ada.call("whoami").text == adas_other.call("whoami").text == "ada"
    assert list(bob.tools()) == [tool, *built_in]
    assert bob.call("whoami").error["code"] == -32602
    assert status(gateway, name) == "needs-auth"

    provider.user = "olga"
    authorize(gateway, name)
    client = nameless.client()
    assert client.call("whoami").text == "olga"
    sign_in(client, "robot")
    assert [one.call("whoami").text for one in (ada, bob, client)] == ["ada", "olga", "robot"]

    gateway.api("DELETE", f"/sandboxes/{nameless.name}")
    assert gateway.create_sandbox(name, name=nameless.name).client().call("whoami").text == "olga"
