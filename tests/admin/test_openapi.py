"""Schemathesis against the OpenAPI document: no server error, and every answer as described."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", "8"))
MODES = list(schemathesis.GenerationMode)


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    return make_server(tool("a"), http=True)


def tamed(case, server, number):
    """A made-up address is never contacted, nor a made-up command run."""
    is_server = case.path.startswith("/api/v1/servers")
    if isinstance(case.body, dict):
        for key in case.body.keys() & {"url", "oauth_authorization_server"}:
            if isinstance(case.body[key], str):
                case.body[key] = server.url if key == "url" and is_server else "not a URL"
        if isinstance(case.body.get("command"), str):
            case.body["command"] = "/no/such/program"
    if number % 2:  # Made-up names alone would get nothing but 404.
        case.path_parameters |= dict.fromkeys(
            case.path_parameters.keys() & {"name", "server"}, "known"
        )
    return case


def test_every_operation(gateway, server):
    document = schemathesis.openapi.from_dict(
        gateway.admin.get(f"{gateway.url}/openapi.json").json()
    )
    headers = {"Authorization": f"Bearer {gateway.owner_token}"}
    statuses = []

    for operation in (found.ok() for found in document.get_all_operations()):
        gateway.admin.post("/servers", json={"name": "known", "url": server.url})
        gateway.admin.post("/sandboxes", json={"name": "known", "static_mcp": ["known"]})
        valid, invalid = (operation.as_strategy(generation_mode=mode) for mode in MODES)

        @seed(7)
        @settings(
            max_examples=EXAMPLES,
            phases=[Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(valid | invalid)
        def run(case):
            case = tamed(case, server, len(statuses))
            response = case.call(base_url=gateway.url, headers=headers)
            case.validate_response(response, checks=CHECKS)
            statuses.append(response.status_code)

        run()

    assert {200, 204, 404, 422} <= set(statuses)
