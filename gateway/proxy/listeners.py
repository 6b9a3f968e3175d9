"""Turns `--listen` into a socket that only this host can reach."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gateway.errors import InvalidInput
from gateway.proxy.forwarder import PATH

Listening = tuple[socket.socket, str]


def listen(address: str) -> AbstractContextManager[Listening]:
    """The socket, and the address to tell its clients."""
    kind, _, path = address.strip().partition(":")
    if kind.lower() == "unix" and path:
        return _on_path(Path(path).expanduser().absolute())
    found = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", address.strip())
    if not found or int(found[2]) > 65535:
        raise InvalidInput(f'--listen takes 127.0.0.1:PORT, unix:PATH or stdio, not "{address}"')
    host = "127.0.0.1" if found[1].lower() == "localhost" else found[1]
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return _on_port(host, int(found[2]))
    raise InvalidInput(
        f'"{host}" is not a loopback address, and whoever reaches the proxy acts as the sandbox; '
        "listen on 127.0.0.1:PORT or unix:PATH"
    )


@contextmanager
def _on_port(host: str, port: int) -> Iterator[Listening]:
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise _cannot_listen(f"{shown}:{port}", error) from None
    with listener:
        yield listener, f"http://{shown}:{listener.getsockname()[1]}{PATH}"


@contextmanager
def _on_path(path: Path) -> Iterator[Listening]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            _remove_if_abandoned(path)
            listener.bind(str(path))
        except OSError as error:
            raise _cannot_listen(str(path), error) from None
        try:
            path.chmod(0o600)  # Nobody can connect before listen(), so this leaves no gap.
            listener.listen()
            yield listener, f"unix:{path}"
        finally:
            path.unlink(missing_ok=True)


def _remove_if_abandoned(path: Path) -> None:
    """A proxy that was killed leaves its socket behind."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()


def _cannot_listen(place: str, error: OSError) -> InvalidInput:
    cause = os.strerror(error.errno).lower() if error.errno else error
    return InvalidInput(f"cannot listen on {place}: {cause}; choose another --listen")
