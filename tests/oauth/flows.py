"""The three ways to authorize, each as a function of (gateway, server name)."""

import html
import re
import shlex
import subprocess
from contextlib import closing

import httpx2

from tests.console.support import Visitor
from tests.harness.support import unique
from tests.oauth.provider import consent
from tests.oauth.test_flow import authorize, start_command


def behind_front(gateway, url):
    """Where a proxy in front of the gateway would send a request for its public URL."""
    return url.replace(gateway.settings.get("public_url", gateway.url), gateway.url)


def browse(url):
    return httpx2.get(url, trust_env=False, verify=False)


def signed_in(gateway):
    visitor = Visitor(gateway)
    cookie = visitor.sign_in(gateway.owner_token).headers["set-cookie"]
    visitor.http.headers["Cookie"] = cookie.partition(";")[0]  # It may be for https alone.
    return visitor


def by_operator(gateway, name):
    authorize(gateway, name)
    return gateway.create_sandbox(name).client()


def by_console(gateway, name):
    with closing((admin := signed_in(gateway)).http):
        offer = admin.read(admin.post(f"/servers/{name}/authorize").headers["location"])
        callback = consent(html.unescape(re.search(r'href="(http[^"]+)"', offer)[1]))
        assert admin.get(behind_front(gateway, callback)).is_redirect
    return gateway.create_sandbox(name).client()


def by_user(gateway, name, client=None):
    client = client or gateway.create_sandbox(name, user=unique("user")).client()
    url = client.call(f"{name}-authorize").result["structuredContent"]["url"]
    page = browse(behind_front(gateway, consent(url)))
    assert page.is_success, page.text
    return client


FLOWS = [by_operator, by_console, by_user]


def run_auth(gateway, *args, visit=browse):
    """Run `mcp auth` to its end, and give what it wrote to stderr after the URL."""
    process, url = start_command(gateway, *args, stdin=subprocess.DEVNULL)
    with process:
        try:
            visit(consent(url))
            notes = process.stderr.read()
            assert process.wait(30) == 0, notes
        finally:
            process.kill()
    return notes


def advised(message):
    """The arguments of the command that a message ends with."""
    return shlex.split(message.rpartition("run: cedargate ")[2])
