"""A stdio server that is cheap to start and writes whatever a trial of a limit needs.

Its one argument is a file that holds the result of `tools/list`. The tool `send` writes the file
at `path`, with the call's id in place of $ID; `hold` never answers; any other gives "ok".
"""

import json
import sys

GREETING = b'{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"t"}}'
OK = b'{"content":[{"type":"text","text":"ok"}]}'


def read(path):
    with open(path, "rb") as file:  # noqa: PTH123 (slow import)
        return file.read()


def answer(request):
    method, params = request["method"], request.get("params", {})
    id = json.dumps(request["id"]).encode()
    if method == "server/discover":
        return b'{"jsonrpc":"2.0","id":%b,"error":{"code":-32601,"message":"no"}}\n' % id
    if params.get("name") == "send":
        return read(params["arguments"]["path"]).replace(b"$ID", id) + b"\n"
    if params.get("name") == "hold":
        return b""
    result = read(sys.argv[1]) if method == "tools/list" else OK
    result = GREETING if method == "initialize" else result
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}\n' % (id, result)


for line in sys.stdin.buffer:
    if (message := json.loads(line)).keys() >= {"id", "method"}:
        sys.stdout.buffer.write(answer(message))
        sys.stdout.buffer.flush()
