"""Splits a confined server's `npm install` in two, so that no script sees npm's credentials."""

import os
from contextlib import suppress
from dataclasses import replace

import httpx2

from gateway.errors import InvalidInput
from gateway.protocol import Json
from gateway.upstream.confinement.bubblewrap import PROXY_URL
from gateway.upstream.confinement.hosts import Host, host_of
from gateway.upstream.confinement.programs import links_in, outermost, program_paths
from gateway.upstream.target import Confinement, Local

_FILE_SETTINGS = ("userconfig", "globalconfig", "cafile")


def confined_steps(install: Local, server: Confinement, config: Json) -> list[Local]:
    """Download with no scripts, then run the scripts. Neither step gets the server's folders.

    `config` is what `npm config list` prints outside the confinement.
    """
    folder = os.path.realpath(install.dir or "")
    npm = program_paths(install.executable)
    scripts = replace(server, read=(), write=(folder,), program=outermost(npm), links=links_in(npm))

    files = {name: os.path.realpath(config[name]) for name in _FILE_SETTINGS if config.get(name)}
    download = replace(
        scripts,
        program=(*scripts.program, *files.values()),
        hosts=(*server.hosts, *_registries(config)),
    )
    settings = {
        **files,
        **{"proxy": PROXY_URL, "https_proxy": PROXY_URL, "cache": f"{folder}/downloads"},
        "ignore_scripts": "true",
        "git": "/bin/false",  # A dependency from Git runs its scripts even so.
    }
    # npm takes https-proxy and https_proxy for one setting.
    variables = {k: v for k, v in install.env.items() if _setting(k) not in {*settings, "noproxy"}}
    variables |= {f"npm_config_{name}": value for name, value in settings.items()}
    steps = [replace(install, dir=folder, env=variables, confinement=download)]
    if not config.get("ignore-scripts"):
        plain = {"PATH": install.env["PATH"]}
        arguments = ("rebuild", "--no-update-notifier", "--color=false")
        steps.append(Local(install.executable, arguments, folder, plain, confinement=scripts))
    return steps


def _setting(variable: str) -> str:
    return variable.removeprefix("npm_config_").replace("-", "_")


def _registries(config: Json) -> list[Host]:
    hosts = []
    for name, url in config.items():
        if name.rpartition(":")[2] == "registry":  # Also a scope's, as in @acme:registry.
            with suppress(httpx2.InvalidURL, InvalidInput):
                hosts.append(host_of(httpx2.URL(str(url))))
    return hosts
