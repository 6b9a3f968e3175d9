"""A server's questions, in each pairing of a client's era and a server's."""

import json

import pytest

from tests.gate.support import (
    ACCEPTED,
    CAPABLE,
    FORM,
    OWN_ROOTS,
    ROOTS,
    SAMPLE,
    SAMPLED,
    answers_to,
    call_to_end,
    forbid,
)
from tests.harness.client import ERAS, HANDSHAKE, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES, official_client
from tests.harness.scripted import tool

POLICY = (
    ALLOW_ALL
    + forbid("sample", 'principal.name like "strict*"')
    + forbid("listRoots", 'principal.name like "strict*"')
)
ONE_FORM = {"questions": [FORM]}


@pytest.fixture(scope="module")
def servers(gateway, make_server):
    gateway.apply_policy(POLICY)
    tools = (
        tool("ask", "question"),
        tool("refuse", "refuse"),
        tool("give", "give"),
        tool("write", "write"),
    )
    made = {era: make_server(*tools, versions=[era]) for era in ERAS}
    return {era: (gateway.add_server(server), server) for era, server in made.items()}


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("client_era", ERAS)
def test_every_kind_of_question_reaches_the_caller(gateway, servers, client_era, server_era):
    sandbox = gateway.create_sandbox(servers[server_era][0])
    client = sandbox.client(client_era, **CAPABLE)

    reply = call_to_end(client, "ask", {"questions": [FORM, SAMPLE, ROOTS]})

    assert json.loads(reply.text) == [ACCEPTED, SAMPLED, OWN_ROOTS]
    assert [question["params"] for question in client.questions[:2]] == [
        FORM["params"],
        SAMPLE["params"],
    ]
    assert ("resultType" in reply.result) == (client_era == STATELESS)
    for action_type in ("sampling", "roots_listing"):
        assert {r["decision"] for r in sandbox.records(action_type)} == {"AUDIT_DECISION_ALLOW"}


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("client_era", ERAS)
def test_denied_questions_never_reach_the_caller(gateway, servers, client_era, server_era):
    name = f"strict-{client_era}-{server_era}"
    sandbox = gateway.create_sandbox(servers[server_era][0], name=name)
    client = sandbox.client(client_era, **CAPABLE)

    roots = call_to_end(client, "ask", {"questions": [ROOTS]})
    sample = call_to_end(client, "ask", {"questions": [SAMPLE]})

    assert json.loads(roots.text) == [{"roots": []}]
    assert f"policy denied {servers[server_era][0]}/sample" in sample.text
    assert client.questions == []
    assert [r["decision"] for r in sandbox.records("sampling")] == ["AUDIT_DECISION_DENY"]


def test_roots_that_nobody_asked_for_are_emptied(gateway, servers):
    client = gateway.create_sandbox(servers[STATELESS][0], name="strict-pushy").client(STATELESS)
    arguments = {"questions": [ROOTS]}

    for key in ("roots", "Roots"):
        reply = client.call("ask", arguments, inputResponses={"next": {key: OWN_ROOTS["roots"]}})
        assert json.loads(reply.text) == [{"roots": []}]
    assert client.call("ask", arguments, inputResponses={"next": SAMPLED}).denial


def test_an_older_server_cannot_put_questions_in_a_result(gateway, servers):
    client = gateway.create_sandbox(servers[HANDSHAKE][0]).client(STATELESS, **CAPABLE)
    reply = client.call("give", {"resultType": "input_required", "inputRequests": {"a": SAMPLE}})
    assert reply.result["resultType"] == "complete"


def test_a_parked_call_is_resumed_once_and_never_sent_again(gateway, servers):
    name, server = servers[HANDSHAKE]
    sandbox = gateway.create_sandbox(name)
    client, before = sandbox.client(STATELESS, **CAPABLE), len(server.calls())
    answers = answers_to(client, client.call("ask", ONE_FORM))

    assert json.loads(client.call("ask", ONE_FORM, **answers).text) == [ACCEPTED]
    assert "used already" in client.call("ask", ONE_FORM, **answers).error["message"]
    assert len(server.calls()) == before + 1
    assert [r["tool_execution"]["status"] for r in sandbox.records("tool_execution")] == ["ok"] * 2


@pytest.mark.parametrize("server_era", ERAS)
def test_request_state_is_bound_to_its_sandbox_and_call(gateway, servers, server_era):
    name, server = servers[server_era]
    client = gateway.create_sandbox(name).client(STATELESS, **CAPABLE)
    stranger = gateway.create_sandbox(name).client(STATELESS, **CAPABLE)
    answers = answers_to(client, client.call("ask", ONE_FORM))
    changed = answers | {"requestState": answers["requestState"][:-2] + "zz"}
    sent = len(server.calls())

    for reply in (
        stranger.call("ask", ONE_FORM, **answers),
        client.call("ask", ONE_FORM | {"other": 1}, **answers),
        client.call("give", ONE_FORM, **answers),
        client.call("ask", ONE_FORM, **changed),
    ):
        assert reply.error["code"] == -32602
    assert len(server.calls()) == sent
    assert json.loads(client.call("ask", ONE_FORM, **answers).text) == [ACCEPTED]


@pytest.mark.parametrize("server_era", ERAS)
def test_a_call_is_decided_again_when_it_continues(gateway, servers, server_era):
    sandbox = gateway.create_sandbox(servers[server_era][0])
    client = sandbox.client(STATELESS, **CAPABLE)
    answers = answers_to(client, client.call("ask", ONE_FORM))

    gateway.apply_policy(POLICY + forbid("invokeTool", f'principal.name == "{sandbox.name}"'))

    assert client.call("ask", ONE_FORM, **answers).denial["outcome"] == "deny"


@pytest.mark.parametrize("client_era", ERAS)
def test_a_client_is_not_asked_what_it_cannot_answer(gateway, servers, client_era):
    client = gateway.create_sandbox(servers[HANDSHAKE][0]).client(client_era)
    answers = json.loads(client.call("ask", {"questions": [FORM, ROOTS]}).text)
    assert (answers[0]["code"], answers[1]) == (-32601, {"roots": []})
    assert client.questions == []


def test_url_visits_are_translated_between_eras(gateway, servers):
    visit = {"mode": "url", "message": "Sign in", "url": "https://example.com/in"}
    older = gateway.create_sandbox(servers[STATELESS][0]).client(HANDSHAKE, **CAPABLE)
    older.call("ask", {"questions": [{"method": "elicitation/create", "params": visit}]})
    assert older.questions[0]["params"].keys() == visit.keys() | {"elicitationId"}

    newer = gateway.create_sandbox(servers[HANDSHAKE][0]).client(STATELESS, **CAPABLE)
    error = {"code": -32042, "data": {"elicitations": [visit | {"elicitationId": "1"}]}}
    (question,) = newer.call("refuse", error).result["inputRequests"].values()
    assert question == {"method": "elicitation/create", "params": visit}


def test_fields_of_the_newer_era_are_translated_for_an_older_client(gateway, servers):
    client = gateway.create_sandbox(servers[STATELESS][0]).client(HANDSHAKE)
    meta = {"io.modelcontextprotocol/serverInfo": {}, "cedargate/decision": {}, "own": 1}
    reply = client.call("give", {"content": [], "structuredContent": [1], "_meta": meta})
    assert reply.result == {
        "content": [],
        "structuredContent": {"result": [1]},
        "_meta": {"own": 1},
    }


@pytest.mark.anyio
@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("mode", MODES)
async def test_the_official_client_is_asked_in_every_pairing(gateway, servers, mode, server_era):
    from mcp.types import ElicitResult

    async def accept(_context, _params):
        return ElicitResult(**ACCEPTED)

    sandbox = gateway.create_sandbox(servers[server_era][0])
    async with official_client(sandbox, mode, elicitation_callback=accept) as client:
        result = await client.call_tool("ask", {"questions": [FORM, FORM]})
    assert json.loads(result.content[0].text) == [ACCEPTED, ACCEPTED]


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ('{"_meta": {"a": 1e999}}', "JSON that cannot be read"),
        ('{"resultType": "input_required", "inputRequests": {"a": 3}}', "not valid"),
        (
            json.dumps({"resultType": "input_required", "inputRequests": {"a": FORM}}),
            "cannot answer",
        ),
    ],
)
def test_a_result_that_cannot_be_acted_on_is_the_servers_fault(gateway, servers, result, cause):
    client = gateway.create_sandbox(servers[STATELESS][0]).client(STATELESS)
    error = client.call("write", {"text": f'{{"jsonrpc":"2.0","id":$ID,"result":{result}}}'}).error
    assert error["code"] == -32603
    assert cause in error["message"]
