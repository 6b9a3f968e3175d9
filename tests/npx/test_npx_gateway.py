from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import is_running, needs, wait_for


def test_an_install_dies_with_a_killed_gateway_and_is_done_again(make_gateway, registry, tmp_path):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    spec = {"command": needs("npx"), "args": ["-y", "@demo/tool@1.0.0"], "dir": str(tmp_path)}
    # The script runs when the files and links are all in place, so only the mark is missing.
    pid_file = tmp_path / "pid"
    script = f"echo $$ > '{pid_file}'; sleep 60"
    registry.publish("@demo/tool", "1.0.0", scripts={"postinstall": script})
    with ThreadPoolExecutor() as threads:
        threads.submit(gateway.add_server, name="cut", **spec)
        pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text(), "the script"))
        npm = psutil.Process(pid).ppid()
        [install] = gateway.api("GET", "/installs")["installs"]
        gateway.kill()
    assert (install["packages"], install["servers"]) == (["@demo/tool@1.0.0"], ["cut"])
    assert install["requests"] > 0
    wait_for(lambda: not is_running(pid) and not is_running(npm), "the install to end")

    registry.publish("@demo/tool", "1.0.0", scripts={"postinstall": "sleep 0.7"})
    gateway.start()
    added = gateway.cli("mcp", "add", "a", "--dir", tmp_path, "--", spec["command"], *spec["args"])
    assert "Installing @demo/tool@1.0.0 (" in added.stderr
    assert "\x1b" not in added.stderr
    assert "installed @demo/tool@1.0.0 in" in gateway.output()
    assert registry.downloads == 2
    assert len(list(gateway.home.path.glob("npx/installs/*"))) == 1

    registry.requests.clear()
    second = gateway.add_server(**spec)
    assert [tool["name"] for tool in gateway.api("GET", f"/servers/{second}")["tools"]] == ["hello"]
    assert registry.requests == []
    assert gateway.api("GET", "/installs") == {"installs": []}


def test_a_failed_install_masks_no_plain_variable(make_gateway, registry, tmp_path):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    script = 'echo "saw [$npm_config_open] [$npm_config_sealed]"; exit 3'
    registry.publish("flaky", "1.0.0", scripts={"postinstall": script})
    spec = {"name": "a", "command": needs("npx"), "args": ["flaky@1.0.0"], "dir": str(tmp_path)}
    spec |= {"plain_env": {"npm_config_open": "billing-service"}}
    failure = gateway.admin.post("/servers", json=spec | {"env": {"npm_config_sealed": "marker"}})
    assert "saw [billing-service] [[masked]]" in failure.text
