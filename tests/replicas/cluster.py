"""Two real replicas on one PostgreSQL database, behind nginx with the config from deploy/."""

import json
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness.client import HANDSHAKE, McpClient
from tests.harness.gateway import Gateway
from tests.harness.support import free_port, needs, wait_for

CONFIG = Path(__file__).parents[2] / "deploy/nginx/nginx.conf"
LISTENERS = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"


@dataclass
class Cluster:
    url: str
    replicas: list[Gateway]
    log: Path
    _closing: ExitStack

    def client(self, sandbox, version=HANDSHAKE, **options):
        """A client that goes through nginx."""
        client = McpClient(f"{self.url}/mcp", sandbox.token, version, **options)
        return self._closing.enter_context(closing(client)).open()

    def sandbox_on(self, replica, *servers, **fields):
        """A sandbox whose token nginx sends to this replica."""
        for _ in range(50):
            sandbox = replica.create_sandbox(*servers, **fields)
            if self.replica_of(sandbox) is replica:
                return sandbox
        raise AssertionError("nginx sent 50 tokens to the other replica")

    def replica_of(self, sandbox):
        """As nginx's own log tells it."""
        path, client = f"/{sandbox.name}/{len(self.requests())}", self.client(sandbox)
        client.http.get(self.url + path)
        (logged,) = wait_for(lambda: [r for r in self.requests() if r["path"] == path], "its line")
        return next(one for one in self.replicas if logged["replica"].endswith(one.url[7:]))

    def requests(self):
        return [json.loads(line) for line in self.log.read_text().split("\n")[:-1]]


@contextmanager
def running_cluster(folder, database_url, **more_settings):
    port = free_port()
    settings = {
        "database_url": database_url,
        "keys_dir": folder / "keys",
        "public_url": f"http://127.0.0.1:{port}",
        "trusted_proxies": "127.0.0.1",
    } | more_settings
    with ExitStack() as stack:
        replicas = []
        for name in ("one", "two"):
            (folder / name).mkdir()
            replicas.append(stack.enter_context(closing(Gateway(folder / name, **settings))))
        with ThreadPoolExecutor() as pool:  # Together, on an empty database and with no keys yet.
            list(pool.map(Gateway.start, replicas))
        stack.enter_context(_nginx(folder, port, replicas))
        yield Cluster(settings["public_url"], replicas, folder / "access.log", stack)


@contextmanager
def _nginx(folder, port, replicas):
    def accepts():
        assert process.poll() is None, "nginx exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    config = shutil.copy(CONFIG, folder)
    (folder / "listen.conf").write_text(f"listen 127.0.0.1:{port};")
    servers = (f"server {one.url.removeprefix('http://')};" for one in replicas)
    (folder / "replicas.conf").write_text("\n".join(servers))
    command = [needs("nginx", "/usr/sbin"), "-e", "stderr", "-p", folder, "-c", config]
    with (
        (folder / "access.log").open("ab") as log,
        subprocess.Popen(command, stdout=log) as process,
    ):
        try:
            wait_for(accepts, "nginx to listen")
            yield
        finally:
            process.terminate()
