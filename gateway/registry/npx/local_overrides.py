"""Finds what would make npx run something other than an install made elsewhere."""

import json
import os
import shutil
from pathlib import Path

from gateway.registry.npx.command import NpxCommand
from gateway.upstream.target import Local


def has_local_overrides(command: NpxCommand, local: Local) -> bool:
    if local.env.keys() & {"HOME", "PATH"}:  # They choose another .npmrc, or another Node.
        return True
    word = command.bin or str(command.packages[0])
    beside_npx = Path(local.executable).parent
    search_path = os.pathsep.join([str(beside_npx), *os.get_exec_path()])
    if not command.bin and "/" not in word and shutil.which(word, path=search_path):
        return True  # It may be installed globally.
    try:
        start = Path(local.dir or ".").resolve()
        return not (beside_npx / "npm").exists() or any(
            _has_a_say(folder, command, word) for folder in (start, *start.parents)
        )
    except (OSError, ValueError):
        return True


def _has_a_say(folder: Path, command: NpxCommand, word: str) -> bool:
    provided = (f".bin/{word}", *(package.name for package in command.packages))
    if any((folder / "node_modules" / name).exists() for name in provided):
        return True
    if (folder / ".npmrc").exists() and folder != Path.home().resolve():
        return True  # It may name a private registry, where the same name is another package.
    path = folder / "package.json"
    match json.loads(path.read_bytes()) if path.exists() else None:
        case {"bin": dict(bins)}:
            return word in bins
        case {"bin": str(), "name": str(name)}:
            return word == name.rpartition("/")[2]
    return False
