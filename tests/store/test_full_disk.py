"""The way out of a full disk, on a small file system that is really full."""

import shutil
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gateway.home import Home
from tests.audit.support import verify_both
from tests.harness.databases import only_sqlite
from tests.harness.gateway import ALLOW_ALL, Gateway
from tests.harness.scripted import tool
from tests.harness.support import needs, wait_for

pytestmark = only_sqlite
# A record holds the keys of its arguments, so these fill the disk in few calls.
ARGUMENTS = {f"{number}-{'k' * 60}": 1 for number in range(60)}


@pytest.fixture
def gateway_on_a_small_disk(tmp_path):
    """Its home is a tmpfs of 16 MiB. Each process that it starts joins that mount's namespace."""
    (disk := tmp_path / "home").mkdir()
    script = 'mount -t tmpfs -o size=16m,mode=700 small "$0" && echo mounted && read _'
    command = [needs("unshare"), "--map-root-user", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("it needs a mount namespace of its own")
        with closing(GatewayInNamespace(tmp_path, holder.pid)) as gateway:
            yield gateway


class GatewayInNamespace(Gateway):
    def __init__(self, folder, pid):
        super().__init__(folder, home=folder / "home", disk_reserve_bytes=32 << 20)
        self.home = Home(Path(f"/proc/{pid}/root{folder}/home"))  # As it is seen from outside.
        enter = needs("nsenter"), f"--target={pid}", "--user", "--mount", "--preserve-credentials"
        self.command = (*enter, sys.executable, "-m", "gateway")

    def start(self):
        return super().start(cold=True)

    def fill_disk(self):
        with suppress(OSError), (self.home.path / "filler").open("ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 16))
        assert shutil.disk_usage(self.home.path).free == 0


def call_until_refused(client):
    for _ in range(20_000):
        if "error" in (reply := client.call("echo", ARGUMENTS)).message:
            return reply.error["message"]
    raise AssertionError("the disk never filled")


@pytest.mark.parametrize("is_serving", [True, False])
def test_commands_work_on_a_full_disk_and_a_prune_lets_calls_go_on(
    gateway_on_a_small_disk, make_server, tmp_path, is_serving
):
    gateway, server = gateway_on_a_small_disk.start(), make_server(tool("echo"))
    gateway.apply_policy(ALLOW_ALL)
    name = gateway.add_server(server)
    client, unwanted = gateway.create_sandbox(name).client(), gateway.create_sandbox(name)
    assert "cedargate audit prune" in call_until_refused(client)
    gateway.fill_disk()  # Another program takes what the gateway had left.
    assert "disk is full" in call_until_refused(client)
    assert not gateway.is_ready()
    if not is_serving:
        assert gateway.stop() == 0
        gateway.fill_disk()

    export, backup, archive = (tmp_path / name for name in ("export", "backup", "archive"))
    gateway.cli("sandbox", "rm", unwanted.name, "--force")
    gateway.cli("audit", "export", "-o", export)
    gateway.cli("backup", backup)
    pem = gateway.cli("audit", "key").stdout.encode()
    assert verify_both(export.read_bytes().splitlines(), pem).ok
    assert export.read_text().count('"action_type":"tool_invocation"') == len(server.calls())
    assert '"change":"removed"' in export.read_text()
    assert '"seal"' in backup.read_text().splitlines()[-1]

    gateway.fill_disk()
    gateway.cli("audit", "prune", "--before", "0s", "--archive", archive, "--force")
    if not is_serving:
        gateway.start()
    wait_for(gateway.is_ready, "it to take calls again")
    assert all(client.call("echo", ARGUMENTS).text for _ in range(300))
    assert gateway.client(unwanted.token).initialize().status == 401
    assert bool(gateway.records("log_outage", type="log_outage")) == is_serving
    assert verify_both((archive.read_bytes() + gateway.export()).splitlines(), pem).ok

    # The reserve is whole again once there is space.
    (gateway.home.path / "filler").unlink()
    gateway.api("POST", "/audit/checkpoint")
    assert (gateway.home.path / "cedargate.reserve").stat().st_size == 4 << 20


def test_a_disk_that_fills_at_once_leaves_a_way_out_after_a_crash(
    gateway_on_a_small_disk, make_server, tmp_path
):
    gateway, server = gateway_on_a_small_disk.start(), make_server(tool("echo"))
    gateway.apply_policy(ALLOW_ALL)
    client = gateway.create_sandbox(gateway.add_server(server)).client()
    assert all(client.call("echo", ARGUMENTS).text for _ in range(100))
    gateway.kill()  # Its records are still in the write-ahead log.
    gateway.fill_disk()
    gateway.start().cli("audit", "export", "-o", export := tmp_path / "export")
    assert export.read_text().count('"action_type":"tool_invocation"') == 100
    assert gateway.verify()["ok"]
