"""Installs npx packages beforehand, so that a server starts without npx and without the network."""

import asyncio
import gc
import logging
import math
import os
import shutil
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

from gateway.errors import GatewayError
from gateway.registry.npx.command import parse
from gateway.registry.npx.folders import Folders, Install
from gateway.registry.npx.local_overrides import has_local_overrides
from gateway.registry.npx.npm import NpmRun
from gateway.registry.server import Definition
from gateway.settings import Settings
from gateway.tasks import Tasks
from gateway.upstream.confinement.programs import links_in
from gateway.upstream.failures import ServerFailure
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import Local

logger = logging.getLogger(__name__)
logger.setLevel(logging.INFO)  # An install is rare and slow, so `serve` always logs it.

_INSTALLS_AT_ONCE = 4
_REFRESH_RETRY_SECONDS = 300  # While a registry is down, not every start should wait for it.


@dataclass(frozen=True, repr=False)
class _Installed(Local):
    """An address that holds its install, so the files stay locked while a connection uses it."""

    install: Install = field(kw_only=True)


class NpxCache:
    """Replaces an `npx` command by the program of a cached install."""

    def __init__(self, folder: Path, processes: Processes, settings: Settings) -> None:
        self._folders = Folders(folder)
        self._processes = processes
        self._settings = settings
        self._tasks = Tasks()
        self._slots = asyncio.Semaphore(_INSTALLS_AT_ONCE)
        self._under_way: dict[str, tuple[NpmRun, asyncio.Task[Install]]] = {}
        self._refresh_at: dict[str, float] = {}
        self._closed = False

    async def prepare(self, server: str, local: Local, unmasked: Collection[str] = ()) -> Local:
        """What to start in place of this command. `unmasked` names variables with no secret."""
        command = parse(local.executable, local.args)
        if command is None or has_local_overrides(command, local):
            return local
        run = NpmRun(command.packages, local, unmasked)
        install = self._reusable(run) or await self._wait_for_install(server, run)
        name = command.bin or install.default_bin
        if name is None:
            advice = "name one, as in `npx -p PACKAGE PROGRAM`"
            raise ServerFailure(server, f"has no single program to run in {run.label}; {advice}")
        search_path = os.pathsep.join([str(install.bins), *os.get_exec_path()])
        program = shutil.which(name, path=search_path)
        if program is None:
            raise ServerFailure(server, f'has no program "{name}" in {run.label} or on the PATH')
        variables = {**local.env, "PATH": search_path}
        if confinement := local.confinement:
            own = (*confinement.program, os.path.realpath(install.path))
            links = {**confinement.links, **links_in([install.path])}
            confinement = replace(confinement, program=own, links=links)
        return _Installed(
            program, command.args, local.dir, variables, confinement=confinement, install=install
        )

    def under_way(self) -> list[NpmRun]:
        return [run for run, _ in self._under_way.values()]

    async def close(self) -> None:
        """Cancel the installs that are under way."""
        self._closed = True
        await self._tasks.cancel()

    def _reusable(self, run: NpmRun) -> Install | None:
        if _is_pinned(run) or time.monotonic() < self._refresh_at.get(run.key, -math.inf):
            return self._folders.intact(run.key)
        return None

    async def _wait_for_install(self, server: str, run: NpmRun) -> Install:
        """Start or join the install. It is a separate task, so it survives a cancelled waiter."""
        stopping = ServerFailure(server, f"could not install {run.label}: the gateway is stopping")
        if self._closed:
            raise stopping
        if run.key not in self._under_way:
            self._under_way[run.key] = run, self._tasks.start(self._install_or_fall_back(run))
        run, task = self._under_way[run.key]
        run.servers.add(server)
        await asyncio.wait([task])
        if task.cancelled():
            raise stopping
        try:
            return task.result()
        except GatewayError as error:
            problem = f"could not install {run.label}: {error.message}"
            raise ServerFailure(server, problem, run.last_lines()) from None

    async def _install_or_fall_back(self, run: NpmRun) -> Install:
        try:
            install = await self._install_with_timeout(run)
        except GatewayError as error:
            older = self._folders.intact(run.key)
            outcome = "; using the earlier install" if older else ""
            logger.warning("could not install %s: %s%s", run.label, error.message, outcome)
            if older is None:
                raise
            self._refresh_at[run.key] = time.monotonic() + _REFRESH_RETRY_SECONDS
            return older
        else:
            if not _is_pinned(run):
                self._refresh_at[run.key] = math.inf
            await self._prune(install)
            return install
        finally:
            del self._under_way[run.key]

    async def _install_with_timeout(self, run: NpmRun) -> Install:
        try:
            async with (
                asyncio.timeout(self._settings.install_timeout),
                self._folders.lock(run.key),
                self._slots,
            ):
                # Another process may have installed it while this one waited for the lock.
                return self._reusable(run) or await self._install(run)
        except TimeoutError:
            raise self._settings.exceeded("install_timeout", "npm took too many seconds") from None
        except OSError as error:
            raise GatewayError(error.strerror or type(error).__name__) from None

    async def _install(self, run: NpmRun) -> Install:
        logger.info("installing %s for %s", run.label, ", ".join(sorted(run.servers)))
        install = self._folders.create(run.key)
        try:
            if status := await run.install_into(install.path, self._processes):
                raise GatewayError(f"npm exited with status {status}")
            install.finish(run.default_bin(install.path))
        except BaseException:
            await asyncio.to_thread(install.discard)
            raise
        logger.info("installed %s in %.1f s", run.label, time.monotonic() - run.started)
        return install

    async def _prune(self, newest: Install) -> None:
        keep = self._settings.max_npx_installs
        if self._folders.count() > keep:
            gc.collect()  # A closed connection holds its install until it is collected.
        await asyncio.to_thread(self._folders.prune, newest, keep)


def _is_pinned(run: NpmRun) -> bool:
    return all(package.is_exact for package in run.packages)


def npx_advice(definition: Definition) -> list[str]:
    command = parse(definition.executable, definition.filled_args({}))
    return [
        f"{package} is not an exact version, so it can change whenever the gateway starts; "
        f"pin it as {package.name}@VERSION"
        for package in (command.packages if command else ())
        if not package.is_exact
    ]
