"""Installs npx packages beforehand."""

from pathlib import Path

from gateway.registry.server import Definition
from gateway.settings import Settings
from gateway.upstream.processes import Processes
from gateway.upstream.target import Local


class NpxCache:
    def __init__(self, folder: Path, processes: Processes, settings: Settings) -> None:
        pass

    async def prepare(self, server: str, local: Local) -> Local:
        """What to start in place of this command."""
        return local

    async def close(self) -> None:
        """End the installs that are under way."""


def npx_advice(definition: Definition) -> list[str]:
    return []
