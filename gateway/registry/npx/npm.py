"""One install of npm packages. That of a confined server is confined too."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import signal
import stat
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from gateway.errors import GatewayError
from gateway.protocol import Json, as_object, canonical
from gateway.registry.npx.command import NpmPackage, default_bin
from gateway.registry.npx.confined import confined_steps
from gateway.secrets.masking import Masker
from gateway.text import printable
from gateway.upstream.process.launch import Launch
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import Local

# Not --prefix, which would also change where npm looks for the global npmrc.
_OPTIONS = (
    *("--global=false", "--location=project", "--workspaces=false", "--dry-run=false"),
    *("--save", "--package-lock", "--package-lock-only=false", "--bin-links", "--prefer-online"),
    *("--no-audit", "--no-fund", "--no-update-notifier", "--color=false", "--loglevel=http"),
)
_OUTPUT_BYTES = 16 << 10
_OUTPUT_LINES = 20
_CREDENTIAL = re.compile("auth|password|key|otp", re.IGNORECASE)
_PART_OF_VALUE = re.compile(r"[^\s:/@=?&]{8,}")


class NpmRun:
    """An `npm install` of some packages, with its progress and its last output."""

    def __init__(
        self, packages: tuple[NpmPackage, ...], local: Local, unmasked: Collection[str] = ()
    ) -> None:
        self.packages = packages
        self.label = ", ".join(map(str, packages))
        self.servers: set[str] = set()
        self.requests = 0
        self.started = time.monotonic()
        self._npm = Path(local.executable).with_name("npm")
        self._own_settings = _npm_settings(local.env)
        self._secret_settings = _npm_settings(
            {name: value for name, value in local.env.items() if name not in unmasked}
        )
        self._confinement = local.confinement
        self._output = b""
        self._refusals: list[str] = []

    @property
    def key(self) -> str:
        """Runs with the same key can share their result."""
        what = [os.path.realpath(self._npm), sorted(map(str, self.packages)), self._own_settings]
        if self._confinement:  # Its scripts may leave out what they cannot fetch.
            what.append(sorted(map(str, self._confinement.hosts)))
        return hashlib.sha256(canonical(what)).hexdigest()[:32]

    async def install_into(self, folder: Path, processes: Processes) -> int:
        """Returns npm's exit status."""
        (folder / "package.json").write_text('{"private": true}\n')
        downloads = folder / "downloads"  # npm's usual cache would grow without a bound.
        variables = {"npm_config_cache": str(downloads)} | _npm_settings(os.environ)
        variables |= self._own_settings
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(), str(self._npm.parent)])
        specs = (f"{package.name}@{package.version or '*'}" for package in self.packages)
        npm = Local(str(self._npm), ("install", *_OPTIONS, "--", *specs), str(folder), variables)
        steps = [npm]
        if self._confinement:
            steps = confined_steps(npm, self._confinement, await _config_of(npm, processes))
        for step in steps:
            if status := await self._run(step, processes):
                return status
        await asyncio.to_thread(shutil.rmtree, downloads, ignore_errors=True)
        return 0

    def default_bin(self, folder: Path) -> str | None:
        """The package's default program. Read from the lock file, where npm normalizes `bin`."""
        name = self.packages[0].name
        lock_file = folder / "package-lock.json"
        with suppress(ValueError, AttributeError, TypeError):
            # An install script may have put a link or a pipe there.
            if stat.S_ISREG(lock_file.lstat().st_mode):
                installed = json.loads(lock_file.read_bytes()).get("packages", {})
                return default_bin(name, installed.get(f"node_modules/{name}", {}).get("bin", {}))
        raise GatewayError("an install script has damaged package-lock.json")

    def last_lines(self) -> list[str]:
        own = self._secret_settings.values()
        # A secret may be only a part of its variable, such as a token in a URL.
        parts = [part for value in own for part in _PART_OF_VALUE.findall(value)]
        inherited = [v for name, v in _npm_settings(os.environ).items() if _CREDENTIAL.search(name)]
        text = Masker([*own, *parts, *inherited]).text(self._output.decode(errors="replace"))
        lines = text.splitlines()
        if len(self._output) == _OUTPUT_BYTES:
            lines = lines[1:]  # It was cut, perhaps through the middle of a secret.
        # npm's log is deleted with the folder, so the line that points to it would mislead.
        useful = [line for line in lines if line.strip() and "A complete log" not in line]
        return [printable(line[:500]) for line in (useful + self._refusals)[-_OUTPUT_LINES:]]

    async def _run(self, npm: Local, processes: Processes) -> int:
        async with _running(npm, processes, stderr=PIPE) as (process, launch):
            while process.stderr and (data := await process.stderr.read(_OUTPUT_BYTES)):
                self.requests += data.count(b"npm http fetch ")
                self._output = (self._output + data)[-_OUTPUT_BYTES:]
            status = await process.wait()
        self._refusals += launch.refusals()
        if status and npm.confinement:
            problem = launch.explain(f"exited with status {status}", self.last_lines())
            raise GatewayError(f"npm {problem}")
        return status


async def _config_of(npm: Local, processes: Processes) -> Json:
    """npm's settings, without its credentials. No package is there yet, so only npm runs."""
    listing = replace(npm, args=("config", "list", "--json"))
    async with _running(listing, processes, stdout=PIPE) as (process, _):
        output, _errors = await process.communicate()
    with suppress(ValueError):
        if process.returncode == 0:
            return as_object(json.loads(output))
    raise GatewayError(f"`npm config list` exited with status {process.returncode}")


@asynccontextmanager
async def _running(
    npm: Local, processes: Processes, stdout: int = DEVNULL, stderr: int = DEVNULL
) -> AsyncIterator[tuple[Process, Launch]]:
    launch, process = Launch(npm), None
    spawn = partial(asyncio.create_subprocess_exec, stdin=DEVNULL, stdout=stdout, stderr=stderr)
    await processes.acquire()
    try:
        process = await launch.start(spawn)
        processes.watch(process.pid)
        yield process, launch
    finally:
        launch.close()
        processes.release(process.pid if process else None)
        if process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # Also what install scripts forked.
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 1)


def _npm_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """The npm_config_* variables, in lower case. Only `//HOST/:NAME` ones are case-sensitive."""
    return {
        name if "//" in name else name.lower(): value
        for name, value in variables.items()
        if name.lower().startswith("npm_config_")
    }
