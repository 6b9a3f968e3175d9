"""A real PostgreSQL server on loopback, in a folder of its own."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.harness.support import free_port, needs, unique, wait_for

PASSWORD = "marker-of-the-database"


class Postgres:
    def __init__(self, primary=None, *, syncs=False):
        """With `primary`, it is a standby of that server."""
        # No test cuts the power, and a killed server's writes are still in the kernel's cache.
        self._fsync = "on" if syncs else "off"
        # Debian keeps the server's programs off the PATH.
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        self._programs = Path(needs("initdb", *debian)).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="cedargate-postgres-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(self._folder, "nobody")
            self._options["user"] = "nobody"
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        flags = "-D data -U gate -A scram-sha-256 --pwfile password -E UTF8 --locale C --no-sync"
        if primary:
            flags = f"-D data -d {primary._url('postgres')} -R -c fast --no-sync"
        program = self._programs / ("pg_basebackup" if primary else "initdb")
        subprocess.run([program, *flags.split()], check=True, **self._options)
        self._port = free_port()
        self.start()

    def start(self):
        flags = f"-D data -h 127.0.0.1 -p {self._port} -c unix_socket_directories="
        flags += f" -c fsync={self._fsync}"
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / "postgres", *flags.split()]
            self._process = subprocess.Popen(command, stderr=log, **self._options)
        wait_for(self._answers, "PostgreSQL to start", 60)

    def stop(self):
        """As in a crash: every connection is cut, and the next start has to recover."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(30)

    def restart_as_standby(self):
        self.stop()
        (self._folder / "data/standby.signal").touch()
        self.start()

    @contextmanager
    def frozen(self):
        """Connections stay open, and nothing answers on them."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        children = server.children()
        for child in children:
            child.suspend()
        try:
            yield
        finally:
            for process in (*children, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @property
    def address(self):
        return f"127.0.0.1:{self._port}"

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        name = unique("gate").replace("-", "_")
        self.sql(f"CREATE DATABASE {name}")
        return self._url(name)

    def sql(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _url(self, name):
        return f"postgresql://gate:{PASSWORD}@{self.address}/{name}"

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(psycopg.OperationalError):
            return self.sql("SELECT 1")
        return False
