"""An MCP server that tries what its one tool is told to, and says whether that worked."""

import json
import os
import resource
import socket
import subprocess
import sys
import urllib.request
from http.client import HTTPConnection, HTTPException
from pathlib import Path


def connect(family, kind, address):
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as own:
        own.settimeout(5)
        own.connect(address if isinstance(address, str) else tuple(address))
        return own.send(b"hello")


def tunnel(host, port):
    proxy = HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"), timeout=5)
    proxy.set_tunnel(host, port)
    proxy.request("GET", "/tunnelled")
    return proxy.getresponse().read().decode()


def start_daemon():
    sleep = [sys.executable, "-c", "import time; time.sleep(300)"]
    return subprocess.Popen(sleep, start_new_session=True).pid


ACTIONS = {
    "read": lambda path: Path(path).read_text(errors="replace"),
    "write": lambda path: Path(os.path.expandvars(path)).write_text("written"),
    "list": lambda path: sorted(one.name for one in Path(path).iterdir()),
    "link": lambda path, target: Path(path).symlink_to(target),
    "chmod": lambda path: Path(path).chmod(Path(path).stat().st_mode),
    "signal": lambda pid: os.kill(pid, 0),
    "limits": lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE),
    "connect": connect,
    "get": lambda url: urllib.request.urlopen(url, timeout=5).read().decode(),
    "tunnel": tunnel,
    "daemon": start_daemon,
    "about": lambda: {"args": sys.argv[1:], "env": dict(os.environ), "cwd": str(Path.cwd())},
}


def result_of(method, params):
    if method == "initialize":
        info = {"name": "prober", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [{"name": "try", "inputSchema": {"type": "object"}}]}
    if method != "tools/call":
        return None
    action, *args = params["arguments"]["what"]
    try:
        outcome = {"worked": True, "value": ACTIONS[action](*args)}
    except (OSError, HTTPException) as error:
        outcome = {"worked": False, "value": str(error)}
    return {"content": [{"type": "text", "text": json.dumps(outcome)}]}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = result_of(message["method"], message.get("params"))
            answer = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
