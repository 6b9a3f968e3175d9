"""Builds the bubblewrap command that starts a process in its confinement.

The process gets its own namespaces for mounts, processes, the network and users, and no
capabilities. Its root is empty, but for what is mounted here.
"""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Literal

from gateway.errors import GatewayError
from gateway.upstream.confinement.programs import (
    SYSTEM,
    is_within,
    links_in,
    outermost,
    program_paths,
)
from gateway.upstream.process.supervisor import CERTIFICATE_VARIABLES, environment
from gateway.upstream.target import Confinement, Local

PROXY_PORT = 3128  # In the process's own network namespace, so it is always free.
PROXY_URL = f"http://127.0.0.1:{PROXY_PORT}"
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent"),
)
# Under a folder that no host has, so that no given folder covers them.
_HOME, _TEMPORARY, _ENTRY = "/confined/home", "/confined/tmp", "/confined/entry.py"
_PRIVATE_FILES = (
    *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
    *("--tmpfs", _HOME, "--tmpfs", _TEMPORARY),
    *("--ro-bind", str(Path(__file__).with_name("entry.py")), _ENTRY),
)
_VARIABLES = {
    "HOME": _HOME,
    "TMPDIR": _TEMPORARY,
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), PROXY_URL),
    **dict.fromkeys(("ALL_PROXY", "NO_PROXY", "all_proxy", "no_proxy"), ""),
    "NODE_USE_ENV_PROXY": "1",  # Without it, Node's fetch ignores the others.
}

_Mode = Literal["read", "write", "hidden"]


class CannotConfine(GatewayError):
    """The process cannot be confined. The message is to follow the process's name."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"could not be confined, so it was not started: {cause}")


def command(
    local: Local, confinement: Confinement, channel: int, stack: ExitStack
) -> tuple[list[str], list[int]]:
    """The command line, and the descriptors that it needs, which `stack` closes.

    Run it with no environment: a variable such as LD_PRELOAD would act on bubblewrap itself.
    """
    if (bwrap := shutil.which("bwrap")) is None:
        raise CannotConfine(
            "bubblewrap is not installed on the gateway's host; install it, as with "
            "`apt install bubblewrap` (it needs Linux)"
        )
    options, descriptors = [*_ISOLATION, *_PRIVATE_FILES], []
    mounts = _mounts(confinement)
    for path, mode in mounts.items():
        if mode == "hidden":
            options += (
                ["--tmpfs", path] if Path(path).is_dir() else ["--ro-bind", "/dev/null", path]
            )
        else:
            descriptors.append(_open(path, stack))
            options += [
                "--bind-fd" if mode == "write" else "--ro-bind-fd",
                str(descriptors[-1]),
                path,
            ]
    for place, text in (_common_files()[1] | dict(confinement.links)).items():
        if _mode_at(place, mounts) == "hidden":
            options += ["--symlink", text, place]
    folder = os.path.realpath(local.dir) if local.dir else _HOME
    options += ["--dir", folder, "--chdir", folder]
    for path in ("/", *(path for path, mode in mounts.items() if mode == "hidden")):
        options += ["--remount-ro", path]
    for name, value in environment(_VARIABLES | dict(local.env)).items():
        options += ["--setenv", name, value]
    if any("\0" in option for option in options):
        raise CannotConfine("a folder or variable holds a NUL character")
    # In a file, since other users of the host can read a command line.
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (the stack closes it)
    file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
    file.seek(0)
    entry = [_python(), "-I", "-S", _ENTRY, str(channel), str(PROXY_PORT)]
    line = [bwrap, "--args", str(file.fileno()), "--", *entry, local.executable, *local.args]
    return line, [file.fileno(), channel, *descriptors]


def _mounts(confinement: Confinement) -> dict[str, _Mode]:
    """What is mounted where. Outer paths come first, so that an inner one has its own mode."""
    given: dict[str, _Mode] = dict.fromkeys(confinement.read, "read")
    given |= dict.fromkeys(confinement.write, "write")
    # Connecting to a socket needs no write access to its folder.
    sockets = (path for path in _sockets(confinement.read) if _mode_at(path, given) == "read")
    hidden = {*filter(os.path.exists, confinement.hidden), *sockets}
    own = filter(_is_unchanged, (*SYSTEM, *_common_files()[0], *confinement.program))
    mounts: dict[str, _Mode] = {}
    for path in sorted({*given, *hidden, *own}):
        is_visible = _mode_at(path, mounts) != "hidden"
        if path in hidden:
            mounts |= {path: "hidden"} if is_visible else {}
        elif path in given or not is_visible:
            mounts[path] = given.get(path, "read")
    return mounts


def _mode_at(path: str, mounts: Mapping[str, _Mode]) -> _Mode:
    places = map(str, (Path(path), *Path(path).parents))
    return next((mounts[place] for place in places if place in mounts), "hidden")


def _open(path: str, stack: ExitStack) -> int:
    """A path is mounted by descriptor, so that no link can take its place after this check."""
    try:
        descriptor = os.open(path, os.O_PATH)
    except OSError as error:
        raise CannotConfine(f"{path} cannot be opened: {error.strerror}") from None
    stack.callback(os.close, descriptor)
    if Path(f"/proc/self/fd/{descriptor}").readlink() != Path(path):
        raise CannotConfine(f"{path} has become a link to another place")
    return descriptor


def _python() -> str:
    """The gateway's interpreter, outside its virtual environment."""
    return os.path.realpath(sys.executable)


@cache
def _common_files() -> tuple[tuple[str, ...], dict[str, str]]:
    """What every process gets besides SYSTEM, and the links that lead to all of that."""
    named = [*SYSTEM, *(os.environ.get(name, "") for name in CERTIFICATE_VARIABLES)]
    paths = program_paths(_python()) | {
        Path(one).absolute() for one in filter(os.path.exists, named)
    }
    return outermost(paths), links_in(paths)


def _is_unchanged(path: str) -> bool:
    """Whether it is still there, and no link has been put in its way."""
    return os.path.realpath(path) == path and os.path.exists(path)  # noqa: PTH110


def _sockets(folders: tuple[str, ...]) -> Iterator[str]:
    """The Unix sockets that are bound now within these folders."""
    lines = Path("/proc/net/unix").read_bytes().splitlines() if folders else ()
    for name in {line.partition(b" /")[2] for line in lines} - {b""}:
        path = os.path.realpath("/" + os.fsdecode(name))
        with suppress(OSError):
            if is_within(path, folders) and stat.S_ISSOCK(Path(path).stat().st_mode):
                yield path
