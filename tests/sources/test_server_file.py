"""Manifests and images in the file of `mcp apply`."""

from tests.registry.test_server_file import apply, exported
from tests.sources.site import package


def test_a_package_is_edited_only_when_its_manifest_changes(gateway, site):
    variables = {"environmentVariables": [{"name": "MODE", "default": "quick"}]}
    url = site.put(package(**variables), "/tools/server.json")
    servers = {"run": {"url": url, "local": True}, "image": {"url": url}}
    assert [apply(gateway, servers) for _ in range(2)] == [{"run": "add", "image": "add"}, {}]
    text = exported(gateway)

    site.put(package(identifier="example.com/tools:2", **variables), "/tools/server.json")

    assert apply(gateway, text) == {}
    assert apply(gateway, servers) == {"run": ["env", "url"], "image": ["url"]}
    assert gateway.api("GET", "/servers/run")["command"][-1] == "example.com/tools:2"
    assert apply(gateway, servers) == {}
