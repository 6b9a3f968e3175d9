"""`mcp import`."""

import json

import pytest

from gateway.registry.sources.configs import read_config
from tests.sources.site import echoes

MARKER = "marker-value-0123456789"
VS_CODE = """\ufeff{\r
  // A comment, with a "quote\r
  "inputs": [{"type": "promptString", "id": "api-key", "password": true},],\r
  "servers": {"a": {"type": "stdio", "command": "run", /* here */\r
    "args": ["${workspaceFolder}/x", "http://a/*,]"],\r
    "env": {"KEY": "${input:api-key}", "OTHER": "${env:X}", "PORT": 80, "GONE": null},},},\r
}"""


def test_vs_code():
    [spec] = read_config(VS_CODE, "/project")
    assert (spec.command, spec.args, spec.dir) == (
        "run",
        ["/project/x", "http://a/*,]"],
        "/project",
    )
    assert spec.env == {"KEY": "${api-key}", "OTHER": "${X}", "PORT": "80"}


@pytest.mark.parametrize("version", [1, 2])
def test_opencode(version):
    off = {"enabled": False} if version == 1 else {"disabled": True}
    variables = {"A": "{env:X}", "B": "${text}"}
    servers = {
        "a": {"type": "local", "command": ["run", "it"], "environment": variables} | off,
        "b": {"type": "remote", "url": "https://a.test", "oauth": {"clientId": "id"}},
    }
    config = {"mcp": servers if version == 1 else {"servers": servers}}
    local, remote = read_config(json.dumps(config), None)
    assert (local.command, local.args, local.disabled) == ("run", ["it"], True)
    assert local.env == {"A": "${X}", "B": "$${text}"}
    assert (remote.client_id, remote.disabled) == ("id", False)


def test_a_file_is_imported_and_its_values_are_sealed(gateway, remote, tmp_path):
    servers = {
        "plain": {"url": remote.url, "headers": {"X-Key": MARKER}, "autoApprove": []},
        "waiting": {"command": "uvx", "env": {"KEY": "${TOKEN}"}},
        "off": {"command": "uvx", "disabled": True},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    done = gateway.cli("mcp", "import", file)
    assert "cedargate secret set mcp:waiting:TOKEN" in done.stdout
    assert "not imported: autoapprove" in done.stderr
    statuses = [gateway.api("GET", f"/servers/{name}")["status"] for name in servers]
    assert statuses == ["ready", "needs-secret", "disabled"]
    assert echoes(gateway, "plain")
    assert MARKER in remote.journal()[-1]["headers"].values()
    stored = b"".join(path.read_bytes() for path in gateway.home.path.glob("*.db*"))
    assert b"waiting" in stored
    assert MARKER.encode() not in stored


def test_a_bundle_by_url(gateway, site):
    url = site.put([{"name": "bundled", "command": "uvx", "args": ["tools"]}])
    gateway.api("POST", "/server-imports", {"url": url})
    assert echoes(gateway, "bundled")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": f"KEY={MARKER} run"}, "not a program"),
        ({"command": "uvx", "args": [MARKER, "${input:key}"]}, "takes no secret"),
        ({"command": "uvx", "env": {"A": [MARKER]}}, "env.A"),
        ({"command": "uvx", "env": {"A": "${config:x}" + MARKER}}, "only its editor"),
        ({"url": "https://a.test", "headers": {"A": f"{MARKER}\nb"}}, "line break"),
        ({"url": "https://a.test", "headers": {"Host": MARKER}}, "transport owns"),
        ({"url": f"example.com/{MARKER}:1"}, "other image reference"),
        ({}, "either a command or a URL"),
        (MARKER, "must be an object"),
    ],
)
def test_one_bad_entry_stores_nothing(gateway, entry, cause):
    servers = {"good": {"command": "uvx", "env": {"A": MARKER}}, "bad": entry}
    before = gateway.api("GET", "/servers"), gateway.api("GET", "/secrets")
    response = gateway.admin.post(
        "/server-imports", json={"text": json.dumps({"servers": servers})}
    )
    detail = response.json()["detail"]
    assert detail.startswith('entry "bad": ')
    assert cause in detail
    assert MARKER not in response.text
    assert (gateway.api("GET", "/servers"), gateway.api("GET", "/secrets")) == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"servers": {"a": {}, "a": {}}}', '"a" is given twice'),
        ('[{"name": "a", "command": "x"}, {"name": "a"}]', "given twice"),
        ('/*\n*/{"servers": nonsense}', "line 2"),
        ('{"mcpServers": {}}', "no servers"),
        ('{"tools": {}}', "mcpServers"),
        ('[{"url": "x"}]', "entry 1"),
        ('["\\ud800"]', "half a character"),
    ],
)
def test_a_bad_config(gateway, text, cause):
    assert cause in gateway.admin.post("/server-imports", json={"text": text}).json()["detail"]
