"""What the tests of held calls, freezes, grants and webhooks share."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import standardwebhooks

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import free_port, unique, wait_for

PAYMENTS = """
@requireApproval("it moves money")
permit (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"pay");
"""
POLICY = ALLOW_ALL + PAYMENTS
PROFILES = {
    "entities/profiles.yaml": "default: {}\n"
    "patient: {approval_wait: 2m}\n"
    "brief: {approval_wait: 1s}\n"
    "watched: {enforcement: audit}\n"
}
TOOLS = (tool("echo"), tool("pay"), tool("nap", "sleep"))


def in_background(function, *args, **options):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(function, *args, **options)
    finally:
        pool.shutdown(wait=False)


def approvals_of(gateway, sandbox):
    found = gateway.api("GET", "/approvals")["approvals"]
    return [one for one in found if one["sandbox"] == sandbox.name]


def hold(client, name="pay", arguments=None):
    """Begins a call, and waits until it is held. Gives its future, and its approval's id."""
    token = unique("progress")
    call = in_background(client.call, name, arguments, _meta={"progressToken": token})

    def notice():
        has_ended, sent = call.done(), client.received("notifications/progress")
        found = next((one for one in sent if one["progressToken"] == token), None)
        assert found or not has_ended, call.result().raw
        return found

    return call, wait_for(notice, "the call to be held")["message"].split()[-1]


def freeze(gateway, reason="a drill", **target):
    return gateway.api("POST", "/freezes", target | {"reason": reason})


def lift_all(gateway):
    for one in gateway.api("GET", "/freezes")["freezes"]:
        gateway.api("DELETE", f"/freezes/{one['id']}")


def grant(gateway, user, team, duration="1h"):
    body = {"user": user, "team": team, "for": duration, "reason": "incident 7"}
    return gateway.api("POST", "/grants", body)


def run_script(client, tools, code):
    made = json.loads(client.call("code-mode", {"tools": tools}).text)
    return client.call("mcp-exec", {"name": made["name"], "arguments": {"code": code}})


class Receiver:
    """A webhook's other end. It keeps every attempt, and answers with `status`."""

    def __init__(self):
        self.port, self.status, self.attempts, self.secret = free_port(), 204, [], None
        self.url = f"http://127.0.0.1:{self.port}/hooks/{unique('only-the-gateway-knows')}"
        self.may_answer = threading.Event()
        self.may_answer.set()
        self._server = None

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                attempt = SimpleNamespace(
                    body=body, headers=dict(self.headers), status=receiver.status
                )
                receiver.attempts.append(attempt)
                receiver.may_answer.wait()
                self.send_response(attempt.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.handle_error = lambda *_: None  # A gateway may be killed in mid-request.
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def close(self):
        self.may_answer.set()
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def add_to(self, gateway, events="all", *flags):
        self.name = unique("hook")
        flags = "--url", self.url, "--events", events, *flags
        self.secret = gateway.cli_json("webhook", "add", self.name, *flags)["secret"]
        return self

    def status_in(self, gateway):
        found = gateway.api("GET", "/webhooks")["webhooks"]
        return next(one for one in found if one["name"] == self.name)

    def messages(self):
        """Those that it took. The Standard Webhooks library verifies each."""
        verify = standardwebhooks.Webhook(self.secret).verify
        return [verify(one.body, one.headers) for one in self.attempts if one.status < 300]

    def data(self, kind):
        return [one["data"] for one in self.messages() if one["type"] == kind]

    def wait_for(self, kind):
        return wait_for(lambda: self.data(kind), f"the event {kind}", 40)[0]
