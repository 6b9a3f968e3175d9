"""Two ways to use the console: a real browser, and plain HTTP with cookies."""

import html
import re
from contextlib import contextmanager
from unittest.mock import MagicMock

from fastapi import FastAPI
from playwright.sync_api import sync_playwright

from gateway.console.routing import Pages
from gateway.console.wiring import install_console
from gateway.settings import Settings
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import needs, unique

MARKUP = '"><img src=x onerror=alert(1)>'
CREDENTIAL = "marker-credential"
DOWNLOADS = {"/audit/export", "/audit/report", "/audit/key", "/export-servers"}
POLICY = (
    ALLOW_ALL
    + """@id("refunds") @requireApproval("it moves money") @approver("operator")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name like "refund*" };
"""
)


@contextmanager
def running_browser():
    program = needs("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


def routes(verb):
    """The pattern of every route that needs a session."""
    app = FastAPI()
    install_console(app, MagicMock(settings=Settings()), MagicMock())  # Only to list the routes.
    found = [
        route.path
        for route in app.routes
        if getattr(getattr(route, "endpoint", None), "__module__", "") == Pages.__module__
        and verb in route.methods
        and not route.path.startswith("/sign-in")
    ]
    assert "/add-server" in found
    return found


def paths(verb, world):
    """Every route that needs a session, aimed at the things in `world`."""
    subjects = {
        "/servers/": world.server,
        "/sandboxes/": world.sandbox.name,
        "/approvals/": world.approval,
        "/policy/trackers/": "calls",
        "/policy/grants/": world.grant,
        "/freezes/": world.freeze,
        "/webhooks/": "pager",
        "/policy/": world.revision,
        "/audit/": world.record,
    }

    def subject_of(path):
        return next((subjects[prefix] for prefix in subjects if path.startswith(prefix)), "")

    return [re.sub(r"\{\w+\}", subject_of(route), route) for route in routes(verb)]


def sign_in_link(gateway):
    return gateway.api("POST", "/console-links")["url"]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def editor_of(page, path="policies/test.cedar"):
    return page.locator(f'.cm-content[aria-label="Text of {path}"]')


def write(page, text, path="policies/test.cedar"):
    editor_of(page, path).press("Control+a")
    page.keyboard.insert_text(text)


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def new_token(gateway, role):
    return gateway.api("POST", "/tokens", {"name": unique(role), "role": role})


class Visitor:
    """A browser without scripts. It follows no redirect."""

    def __init__(self, gateway):
        self.http = http_client(base_url=gateway.url)
        self.get = self.http.get

    def sign_in(self, token, **fields):
        return self.http.post("/sign-in", data={"token": token, **fields})

    @property
    def is_signed_in(self):
        return self.get("/servers").status_code == 200

    def read(self, path):
        return self.get(path).raise_for_status().text

    def post(self, path, /, **fields):
        csrf = value_of("csrf", self.read("/sandboxes"))
        return self.http.post(path, data={"csrf": csrf, **fields})

    def submit(self, page, action, /, **typed):
        """Posts the form of a page as it stands there, with `typed` in place of its values."""
        return self.http.post(action, data=fields_of(page, action) | typed)


def fields_of(page, action):
    """The inputs and text boxes of a form, less its choices and its templates for new rows."""
    form = re.search(rf'(?s)<form[^>]* method="post" action="{re.escape(action)}".*?</form>', page)
    text, fields = re.sub(r"(?s)<(template|noscript).*?</\1>", "", form[0]), {}
    inputs = r'<input(?![^>]*type="(?:radio|checkbox)")[^>]* name="([^"]+)" value="([^"]*)"'
    boxes = r'(?s)<textarea[^>]* name="(\w+)"[^>]*>\n?(.*?)</textarea>'
    for name, value in re.findall(inputs, text) + re.findall(boxes, text):
        fields.setdefault(name, []).append(html.unescape(value))
    return fields


def value_of(field, page):
    return html.unescape(re.search(rf'name="{field}" value="([^"]*)"', page)[1])
