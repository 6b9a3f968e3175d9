"""`cedargate run`: a sandbox that lasts as long as one command."""

import os
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gateway.cli.client import Api, connect
from gateway.cli.commands import with_flags
from gateway.cli.output import note
from gateway.cli.sandbox import sandbox_flags, sandbox_path
from gateway.errors import GatewayError, NotFound

_SENTINEL_VARIABLE = "MCP_SENTINEL_TOKEN_NAME"
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_RETRY_SECONDS = 1
# The exit statuses that shells use.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


@with_flags("spec", sandbox_flags)
def run(
    command: Annotated[list[str], Argument(metavar="-- CMD...", help="The agent's command line.")],
    spec: dict[str, Any],
    proxy: Annotated[
        bool, Option("--proxy", help="Hide the token from CMD. A local proxy adds it.")
    ] = False,
    lease: Annotated[
        str, Option(help="If `run` is killed, the token stops working within this time.")
    ] = "3m",
) -> None:
    """Run CMD with the URL and token of a temporary sandbox, which is removed when CMD exits.

    With --agent claude, codex, gemini or opencode, the agent also gets its MCP config.

    This isolates nothing: CMD has your files and your network.
    """
    from gateway.cli.launch import Launch, configure_agent
    from gateway.home import Home
    from gateway.proxy.link import TOKEN_VARIABLE, URL_VARIABLE, Link
    from gateway.settings import load_settings

    settings = load_settings()
    withheld = (TOKEN_VARIABLE, _SENTINEL_VARIABLE)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("CEDARGATE_") and name not in withheld
    }
    with ExitStack() as stack:
        api = stack.enter_context(connect(settings))
        signals = stack.enter_context(_deferred_signals())
        sandbox = stack.enter_context(_temporary_sandbox(api, spec | {"lease": lease}))
        stack.enter_context(_renewing(api, sandbox["lease_token"], sandbox["lease_seconds"]))
        # The TLS certificate is for the public address, not for the local one in the home.
        is_local_tls = api.is_local and api.url.startswith("https:")
        direct_url = sandbox["url"] if is_local_tls else f"{api.url}/mcp"
        if proxy:
            from gateway.proxy.server import in_background

            url = stack.enter_context(in_background(Link(direct_url, sandbox["token"])))
            environment |= {URL_VARIABLE: url, _SENTINEL_VARIABLE: "proxy-managed"}
        else:
            # A gateway in this process advertises the address that `serve` would take.
            is_in_process = api.is_local and api.url != Home(settings.home).serving_url()
            url = direct_url if is_in_process else sandbox["url"]
            environment |= {URL_VARIABLE: url, TOKEN_VARIABLE: sandbox["token"]}
        note(f'Running in sandbox "{sandbox["name"]}"')
        launch = Launch(command, environment, stack)
        # The proxy drops the header. Sending one overrides the token in the user's own config.
        token_variable = _SENTINEL_VARIABLE if proxy else TOKEN_VARIABLE
        is_configured = configure_agent(launch, spec["agent"], url, token_variable)
        if signals:
            raise typer.Exit(_SIGNALLED + signals[0])
        status = _run_child(launch.command, launch.environment, signals)
        if is_configured and status not in (_CANNOT_RUN, _NOT_FOUND):
            _warn_if_unused(api, sandbox["name"])
    raise typer.Exit(status)


def _warn_if_unused(api: Api, sandbox: str) -> None:
    """A wrapper or one of the agent's own settings can lose the config, and only this shows it."""
    with suppress(GatewayError):  # Not every role may read the log.
        if not api.get("/audit/records", sandbox=sandbox, type="tool_listing", limit=1)["records"]:
            note("warning: the agent never listed the gateway's tools, so it ran without them")


@contextmanager
def _temporary_sandbox(api: Api, spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    name = f"run-{secrets.token_hex(4)}"
    sandbox = api.post("/sandboxes", {"name": name, **spec})
    try:
        yield sandbox
    finally:
        try:
            api.delete(sandbox_path(name))
        except GatewayError as error:
            if error.details.get("status") != NotFound.status:
                note(f"warning: {error.message}", f"Run: cedargate sandbox rm {name}")


@contextmanager
def _renewing(api: Api, lease_token: str, seconds: float) -> Iterator[None]:
    """Renews the lease after each third of it, and keeps trying while the gateway is away."""
    is_over = threading.Event()

    def keep_renewing() -> None:
        # The wall clock, since the monotonic one stands still while the machine sleeps.
        renewed_at, has_warned = time.time(), False
        while not is_over.wait(min(_RETRY_SECONDS, seconds / 6)):
            if (age := abs(time.time() - renewed_at)) < seconds / 3:
                continue
            try:
                if not api.renew_lease(lease_token):
                    return
                renewed_at, has_warned = time.time(), False
            except GatewayError as error:
                if age > seconds and not has_warned:
                    has_warned = True
                    note(f"warning: the sandbox's lease has lapsed, for now: {error.message}")

    thread = threading.Thread(target=keep_renewing, name="lease")
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Queue signals instead of exiting on them, so that the sandbox is always removed."""
    received: list[int] = []
    with ExitStack() as handlers:
        for number in _FORWARDED:
            if signal.getsignal(number) != signal.SIG_IGN:  # Under nohup, CMD must ignore it too.
                former = signal.signal(number, lambda caught, _: received.append(caught))
                handlers.callback(signal.signal, number, former)
        yield received


def _run_child(command: list[str], environment: dict[str, str], signals: list[int]) -> int:
    try:
        # Our descriptors close on exec. Those from the shell, as for <(...), are meant for CMD.
        child = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        note(f"error: cannot run {command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    while child.returncode is None:
        while signals:
            number = signals.pop(0)
            # The terminal sends Ctrl-C to CMD too, and many agents quit on a second one.
            if not (number in _FROM_KEYBOARD and _is_in_foreground(child)):
                child.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.1)
    return child.returncode if child.returncode >= 0 else _SIGNALLED - child.returncode


def _is_in_foreground(child: subprocess.Popen[bytes]) -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgid(child.pid)
    return False
