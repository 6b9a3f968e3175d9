"""What an operator asks for, and the checks that turn it into a definition."""

import os
import shutil
from pathlib import Path

import httpx2
from pydantic import BaseModel, ConfigDict, Field

from gateway.errors import InvalidInput
from gateway.registry.server import Definition
from gateway.text import check_name


class ServerSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = Field("", max_length=2000)
    shared: bool = False
    timeout: float | None = Field(None, gt=0, le=86400)

    url: str | None = None
    disable_http2: bool = False

    command: str | None = None
    args: list[str] = []
    dir: str | None = None


def define(spec: ServerSpec) -> Definition:
    check_name("server", spec.name)
    if bool(spec.url) == bool(spec.command):
        raise InvalidInput("give either a command or a URL", field="url")
    if spec.url:
        if spec.args or spec.dir:
            raise InvalidInput("arguments and a folder go with a command, not a URL", field="args")
        url = parse_url(spec.url)
        return Definition(
            name=spec.name,
            identity_url=str(url),
            description=spec.description,
            shared=spec.shared,
            timeout=spec.timeout,
            url=str(url),
            http2=not spec.disable_http2,
        )
    executable = find_executable(spec.command or "", spec.args, spec.dir)
    return Definition(
        name=spec.name,
        identity_url=os.path.realpath(executable),
        description=spec.description,
        shared=spec.shared,
        timeout=spec.timeout,
        command=spec.command or "",
        executable=executable,
        args=tuple(spec.args),
        dir=spec.dir,
    )


def parse_url(text: str) -> httpx2.URL:
    """The URL with its scheme and host in lower case, and no default port or fragment."""
    try:
        url = httpx2.URL(str(httpx2.URL(text.strip()).copy_with(fragment=None)))
    except (httpx2.InvalidURL, UnicodeError):
        raise InvalidInput("the URL is not valid", field="url") from None
    if url.scheme not in ("http", "https") or not url.raw_host or (url.port or 0) > 65535:
        raise InvalidInput("the URL must be like https://HOST/PATH", field="url")
    if url.userinfo:
        problem = "the URL holds a user name or password, which would be shown and recorded"
        raise InvalidInput(f"{problem}; put credentials in --header", field="url")
    return url


def find_executable(command: str, args: list[str], folder: str | None) -> str:
    """Its absolute path. Links are kept: a virtual environment's Python depends on its own."""
    if any("\0" in text for text in (command, *args, folder or "")):
        raise InvalidInput("a command line cannot hold a NUL character", field="command")
    if folder and not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a long name)
        raise InvalidInput(f"{folder} is not a folder on the gateway's host", field="dir")
    found = shutil.which(
        str(Path(folder or ".", command).absolute()) if "/" in command else command
    )
    if found is None:
        advice = "; give the program alone, and its arguments apart" if " " in command else ""
        problem = f'"{command}" is not an executable program on the gateway\'s host{advice}'
        raise InvalidInput(problem, field="command")
    return str(Path(found).absolute())
