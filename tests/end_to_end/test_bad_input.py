import json

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo"}}


@pytest.fixture(scope="module")
def server(make_server):
    return make_server(tool("echo"))


@pytest.fixture(scope="module")
def sandbox(gateway, server):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.create_sandbox(gateway.add_server(server))


@pytest.fixture
def _nothing_is_forwarded(server):
    before = server.calls()
    yield
    assert server.calls() == before


def failed_authentications(gateway):
    entries = [entry for entry in gateway.records() if entry["action_type"] == "authentication"]
    return sum(entry["authentication"]["count"] for entry in entries)


@pytest.mark.usefixtures("_nothing_is_forwarded")
def test_a_token_that_is_not_a_sandboxs_gets_401_and_is_recorded(gateway, sandbox):
    removed = gateway.create_sandbox()
    gateway.api("DELETE", f"/sandboxes/{removed.name}")
    wrong = [sandbox.token[:-4] + "AAAA", gateway.owner_token, removed.token]
    before = failed_authentications(gateway)

    for token in [None, *wrong]:
        for era in ERAS:
            reply = gateway.client(token, era).call("echo")
            assert reply.status == 401
            assert reply.headers["www-authenticate"].startswith("Bearer")

    wait_for(lambda: failed_authentications(gateway) == before + 8, "the refusals' records")
    kept = gateway.export().decode() + gateway.output()
    assert not [token for token in wrong if token in kept]


def test_a_sandboxs_token_does_not_open_the_admin_api(gateway, sandbox):
    headers = {"Authorization": f"Bearer {sandbox.token}"}
    assert gateway.admin.get("/servers", headers=headers).status_code == 401


@pytest.mark.usefixtures("_nothing_is_forwarded")
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (json.dumps(CALL).encode()[:-1], -32700),
        (json.dumps(CALL).encode().replace(b"echo", b"\xff"), -32700),
        (b"5", -32600),
        (b"[]", -32600),
        (b"{}", -32600),
        (CALL | {"jsonrpc": "1.0"}, -32600),
        (CALL | {"method": 5}, -32600),
        (CALL | {"id": {"a": 1}}, -32600),
        (CALL | {"id": True}, -32600),
    ],
)
def test_what_is_not_json_rpc_gets_the_matching_error(sandbox, era, body, code):
    reply = sandbox.client(era).post(body if isinstance(body, bytes) else json.dumps(body).encode())
    assert (reply.status, reply.error["code"]) == (400, code)


@pytest.mark.usefixtures("_nothing_is_forwarded")
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("tools/invent", {}, -32601),
        ("tools/call", {"name": "no-such-tool"}, -32602),
        ("tools/call", {"name": "echo", "arguments": [1]}, -32602),
        ("tools/call", {"name": "echo", "arguments": "{}"}, -32602),
    ],
)
def test_a_request_that_cannot_be_served_gets_the_matching_error(
    sandbox, era, method, params, code
):
    reply = sandbox.client(era).request(method, params, id="mine")
    assert (reply.message["id"], reply.error["code"]) == ("mine", code)


def test_a_policy_that_does_not_parse_is_refused_and_the_old_one_stays(gateway, sandbox):
    text = "forbid (principal, action, resource);\npermit (principal action, resource);"
    response = gateway.admin.put("/policy", json={"files": {"policies/typo.cedar": text}})
    assert response.status_code == 422
    assert "policies/typo.cedar" in response.text
    assert sandbox.client().call("echo").text == "{}"


def test_a_server_that_does_not_start_is_not_registered(gateway, make_server):
    name, broken = unique("server"), make_server(stderr="no such database\n", exit=3)
    response = gateway.admin.post("/servers", json={"name": name, **broken.spec()})
    assert response.status_code == 502
    assert "exited with status 3" in response.json()["detail"]
    assert response.json()["stderr"] == ["no such database"]
    assert gateway.admin.get(f"/servers/{name}").status_code == 404
