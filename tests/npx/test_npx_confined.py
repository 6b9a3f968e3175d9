"""A confined server that npx starts, and its install scripts."""

import json
from contextlib import closing

from tests.confinement.support import Site
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import needs, wait_for


def npx(tmp_path, package, **fields):
    needs("bwrap")
    spec = {"command": needs("npx"), "args": ["-y", f"{package}@1.0.0"], "dir": str(tmp_path)}
    return spec | fields


def test_a_script_runs_confined_and_without_npms_credentials(
    make_gateway, registry, tmp_path, monkeypatch
):
    (npmrc := tmp_path / "npmrc").write_text(f"registry={registry.url}\n")
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(npmrc))
    monkeypatch.delenv("NPM_CONFIG_REGISTRY")
    monkeypatch.setenv("NPM_CONFIG_TOKEN", "a-made-up-token")
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    (given := tmp_path / "given").mkdir()
    attempts = {
        "keys": f"cat {gateway.home.owner_token}",
        "npmrc": f"cat {npmrc}",
        "variable": "env | grep 'made-u[p]'",
        "folder": f"test -d {given}",
        "own": "cat main.js",
    }
    script = "; ".join(f"{line} && echo {name} >> worked" for name, line in attempts.items())
    registry.publish("curious", "1.0.0", scripts={"postinstall": script})

    def worked():
        newest = max(gateway.home.path.glob("npx/installs/*"), key=lambda path: path.name[33:])
        return (newest / "node_modules/curious/worked").read_text().split()

    gateway.add_server(**npx(tmp_path, "curious"))
    assert worked() == list(attempts)
    # It reads the folder that the home is in, and of the home gets only its own install.
    read = [str(gateway.home.path.parent)]
    server = gateway.add_server(
        **npx(tmp_path, "curious", write_folders=[str(given)], read_folders=read)
    )
    assert worked() == ["own"]
    assert [tool["name"] for tool in gateway.api("GET", f"/servers/{server}")["tools"]] == ["hello"]


def test_a_script_reaches_only_the_servers_hosts(make_gateway, registry, tmp_path):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    with closing(Site()) as site:
        fetch = f"fetch('http://{site.host}/binary').then((answer) => process.exit(+!answer.ok))"
        registry.publish("fetching", "1.0.0", scripts={"install": f"node -e {json.dumps(fetch)}"})
        spec = npx(tmp_path, "fetching", name="a", confine=True)
        failure = gateway.admin.post("/servers", json=spec).json()
        assert failure["stderr"][-1] == f"[confined] refused {site.host}; --allow-host allows it"
        [record, *_] = wait_for(lambda: gateway.records("host_refusal"), "the record")
        assert (record["host_refusal"]["host"], site.requests) == (site.host, [])

        gateway.add_server(**spec, allowed_hosts=[site.host])
        assert [path for path, _ in site.requests] == ["/binary"]


def test_a_script_that_replaces_the_lock_file_fails_its_install(make_gateway, registry, tmp_path):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    script = "cd ../..; rm package-lock.json; mkfifo package-lock.json"
    registry.publish("odd", "1.0.0", scripts={"postinstall": script})
    failure = gateway.admin.post("/servers", json=npx(tmp_path, "odd", name="a", confine=True))
    assert "has damaged package-lock.json" in failure.text
