"""Finds the files that a program needs to run: itself, its interpreter and their packages."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

# Not all of /etc, which holds other programs' credentials.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/etc/mime.types", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts", "/etc/localtime"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/ca-certificates"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust", "/etc/crypto-policies"),
)
# Not the whole folder above `bin`, which may be a user's home.
_INSTALLATION = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg", "ssl/cacert.pem", "ssl/cert.pem")
_INTERPRETER = re.compile(r"(?:python|node|bun|ruby|perl|php|(?:ba|da|z)?sh)[\d.]*")
_SHEBANG = re.compile(rb"#! *(?:/usr/bin/env +(?:-S +)?)?([^\s\0]+)")


def program_paths(
    executable: str, args: Sequence[str] = (), folder: str | None = None
) -> set[Path]:
    """The paths as they are used, so with their links. An interpreter's script is among them."""
    pending, programs = [Path(executable)], set()
    if _INTERPRETER.fullmatch(pending[0].name):
        script = next((arg for arg in args if not arg.startswith("-")), "")
        if os.path.isfile(path := Path(folder or ".", script).absolute()):  # noqa: PTH113 (long)
            pending.append(path)
    while pending:
        if (path := pending.pop()) not in programs and path.is_file():
            programs.add(path)
            pending += _needed_by(path)
    return programs | {one for path in programs for one in _packages_of(path) if one.exists()}


def links_in(paths: Iterable[str | Path]) -> dict[str, str]:
    """Each symbolic link that is followed on the way to these paths, with its text."""
    pending, links = list(map(Path, paths)), {}
    while pending:
        path = pending.pop()
        for step in filter(Path.is_symlink, (path, *path.parents)):
            place = step.parent.resolve() / step.name
            if str(place) not in links:
                links[str(place)] = str(step.readlink())
                pending.append(place.parent / step.readlink())
    return links


def outermost(paths: Iterable[str | Path]) -> tuple[str, ...]:
    """The real paths, without those that lie inside another or among the system's files."""
    real = {os.path.realpath(path) for path in paths}
    return tuple(sorted(one for one in real if not is_within(one, {*real - {one}, *SYSTEM})))


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in folders)


def _needed_by(program: Path) -> Iterator[Path]:
    yield program.resolve()
    if (program.parent.parent / "pyvenv.cfg").is_file():
        yield program.with_name("python")  # A script there may start it through sh.
    with suppress(OSError), program.open("rb") as file:
        if (line := _SHEBANG.match(file.read(256))) and (found := shutil.which(line[1])):
            yield Path(os.fsdecode(found)).absolute()


def _packages_of(program: Path) -> Iterator[Path]:
    if program.parent.name == "bin":
        yield from (program.parent.parent / part for part in _INSTALLATION)
    yield from (folder for folder in program.parents if folder.name == "node_modules")
