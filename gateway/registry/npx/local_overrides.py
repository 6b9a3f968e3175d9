"""Detects local packages and settings that could make npx run something other than our install."""

import json
import os
import shutil
from pathlib import Path

from gateway.registry.npx.command import NpxCommand
from gateway.upstream.target import Local


def has_local_overrides(command: NpxCommand, local: Local) -> bool:
    if local.env.keys() & {"HOME", "PATH"}:  # They choose another .npmrc, or another Node.
        return True
    program = command.bin or str(command.packages[0])
    beside_npx = Path(local.executable).parent
    search_path = os.pathsep.join([str(beside_npx), *os.get_exec_path()])
    if not command.bin and "/" not in program and shutil.which(program, path=search_path):
        return True  # It may be installed globally.
    try:
        start = Path(local.dir or ".").resolve()
        return not (beside_npx / "npm").exists() or any(
            _overrides_in(folder, command, program) for folder in (start, *start.parents)
        )
    except (OSError, ValueError):
        return True


def _overrides_in(folder: Path, command: NpxCommand, program: str) -> bool:
    provided = (f".bin/{program}", *(package.name for package in command.packages))
    if any((folder / "node_modules" / name).exists() for name in provided):
        return True
    if (folder / ".npmrc").exists() and folder != Path.home().resolve():
        return True  # It may name a private registry, where the same name is another package.
    path = folder / "package.json"
    match json.loads(path.read_bytes()) if path.exists() else None:
        case {"bin": dict(bins)}:
            return program in bins
        case {"bin": str(), "name": str(name)}:
            return program == name.rpartition("/")[2]
    return False
