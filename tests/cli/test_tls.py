"""Serving over TLS, and behind a proxy."""

import ssl
import subprocess
import sys

import httpx2
import pytest

from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import free_port, needs, wait_for


def certificate_in(folder, *more):
    folder.mkdir()
    flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout key.pem -out cert.pem"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
    command = [needs("openssl"), "req", *flags.split(), *names.split(), *(more or ["-nodes"])]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"tls_cert_file": folder / "cert.pem", "tls_key_file": folder / "key.pem"}


def test_calls_and_commands_over_tls(make_gateway, make_server, tmp_path):
    files, port = certificate_in(tmp_path / "tls"), free_port()
    gateway = make_gateway(public_url=f" https://localhost:{port}/")
    gateway.start().apply_policy(ALLOW_ALL)
    name = gateway.add_server(make_server(tool("echo")))
    gateway.settings |= files
    gateway.restart("--port", port)
    assert gateway.url.startswith("https://")
    created = gateway.cli_json("sandbox", "create", "box", "--static-mcp", name)
    assert created["url"] == f"https://localhost:{port}/mcp"

    client, trusting = gateway.client(created["token"]), ssl.create_default_context()
    trusting.load_verify_locations(files["tls_cert_file"])
    client.url = created["url"]
    client.http = httpx2.Client(headers=client.http.headers, verify=trusting, trust_env=False)
    assert "x" * 300_000 in client.open().call("echo", {"text": "x" * 300_000}).text
    with http_client() as plain, pytest.raises(httpx2.TransportError):
        plain.get(f"http://127.0.0.1:{port}/healthz")

    # As a remote server, to another gateway. That one must check the certificate.
    headers = {"Authorization": f"Bearer {created['token']}"}
    spec = {"name": "first", "url": created["url"], "headers": headers}
    second = make_gateway()
    assert "certificate" in second.start().admin.post("/servers", json=spec).text
    second.extra_environment = gateway.extra_environment = {
        "SSL_CERT_FILE": str(files["tls_cert_file"])
    }
    second.restart().apply_policy(ALLOW_ALL)
    assert second.create_sandbox(second.add_server(**spec)).client().call("echo").text == "{}"
    agent = "import os, httpx2; print(httpx2.get(os.environ['MCP_GATEWAY_URL']).status_code)"
    assert gateway.cli("run", "--proxy", "--", sys.executable, "-c", agent).stdout == "400\n"


def test_unusable_files_are_named(make_gateway, tmp_path):
    one = certificate_in(tmp_path / "one")
    other = certificate_in(tmp_path / "other")
    for settings, cause in (
        ({"tls_key_file": one["tls_key_file"]}, "go together"),
        (one | {"tls_key_file": tmp_path / "absent"}, "absent: No such file"),
        (one | {"tls_key_file": other["tls_key_file"]}, "is not the key of"),
        (one | {"tls_cert_file": one["tls_key_file"]}, "in PEM"),
        (certificate_in(tmp_path / "locked", "-passout", "pass:word"), "is encrypted"),
    ):
        assert cause in make_gateway(**settings).cli("serve", "--port", 0, status=1).stderr


@pytest.mark.parametrize(
    ("trusted", "address"), [("", "127.0.0.1"), ("127.0.0.0/8, ", "192.0.2.7")]
)
def test_only_a_trusted_proxy_names_the_client(make_gateway, trusted, address):
    gateway = make_gateway(trusted_proxies=trusted).start()
    gateway.client("wrong").request("ping", headers={"X-Forwarded-For": "192.0.2.7"})
    (record,) = wait_for(lambda: gateway.records("authentication"), "the refusal's record")
    assert record["authentication"]["addresses"] == [address]
