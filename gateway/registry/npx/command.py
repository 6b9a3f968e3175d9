"""Parses an npx command line. One that it does not fully understand is left for npx to run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

_SPEC = re.compile(
    r"(?P<name>(?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:@(?P<version>[\w^~*<>=][\w.^~*<>=|+ -]*))?",
    re.ASCII | re.IGNORECASE,
)
_EXACT = re.compile(r"[=v]?\d+\.\d+\.\d+(?:-[\w.-]+)?(?:\+[\w.-]+)?")
_PLAIN_COMMAND = re.compile(r"\w[\w.-]*", re.ASCII)
_ARCHIVES = (".tgz", ".tar", ".tar.gz")  # npm takes such a name for a file.


@dataclass(frozen=True)
class NpmPackage:
    """A package on an npm registry, with the version that was asked for."""

    name: str
    version: str = ""  # Or a tag, or a range.

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def is_exact(self) -> bool:
        return bool(_EXACT.fullmatch(self.version))


@dataclass(frozen=True)
class NpxCommand:
    """The packages that an npx command installs, and the program that it runs."""

    packages: tuple[NpmPackage, ...]
    bin: str | None  # None if the only package's manifest decides.
    args: tuple[str, ...]


def parse(executable: str, args: Sequence[str]) -> NpxCommand | None:
    if PurePath(executable).name != "npx":
        return None
    rest, specs = list(args), []
    while rest and rest[0].startswith("-"):
        option = rest.pop(0)
        if option == "--":
            break
        if option in ("-p", "--package") and rest:
            specs.append(rest.pop(0))
        elif option.startswith(("-p=", "--package=")):
            specs.append(option.partition("=")[2])
        elif option not in ("-y", "--yes"):
            return None
    if not rest or (specs and not _PLAIN_COMMAND.fullmatch(rest[0])):
        return None
    wanted = dict.fromkeys(specs or rest[:1])
    packages = {package.name: package for package in map(_package, wanted) if package}
    if len(packages) < len(wanted):  # One is not from a registry, or is named twice.
        return None
    return NpxCommand(tuple(packages.values()), rest[0] if specs else None, tuple(rest[1:]))


def default_bin(package_name: str, bins: Mapping[str, str]) -> str | None:
    """npm's rule: the only program, under whichever alias, or else the one named as the package."""
    if len(set(bins.values())) == 1:
        return next(iter(bins))
    unscoped = package_name.rpartition("/")[2]
    return unscoped if unscoped in bins else None


def _package(spec: str) -> NpmPackage | None:
    found = _SPEC.fullmatch(spec)
    if not found or spec.lower().endswith(_ARCHIVES):
        return None
    return NpmPackage(found["name"], found["version"] or "")
