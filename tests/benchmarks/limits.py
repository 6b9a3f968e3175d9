"""Each limit at its default, from just under to just past it, in the shapes that cost the most.

A row's result is the slowest call of another sandbox meanwhile. BENCH_LIMITS picks rows by a regex.
"""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from gateway.settings import MIB, Settings
from tests.benchmarks import rigs
from tests.benchmarks.trials import POLICY, TIME_CAP, row_of
from tests.harness.client import STATELESS
from tests.harness.support import wait_for
from tests.relay.support import call_message, unread
from tests.sources.site import Site, remote_at

DEFAULT = Settings.model_construct()
ANSWER = '{"jsonrpc":"2.0","id":$ID,"result":%s}'
OK = '"content":[{"type":"text","text":"ok"}]'
THEN_OK = "\n" + ANSWER % f"{{{OK}}}"


def filled(template, unit, size):
    """The template at about this size. A `#` in the repeated unit becomes a running number."""
    count = (size - len(template)) // len(unit.replace("#", "000000"))
    units = (unit.replace("#", f"{n:06x}") for n in range(count)) if "#" in unit else [unit * count]
    return template.replace("…", "".join(units))


def request(trial, template, unit, tool="take", cause=None, schema=None):
    listed = schema and json.dumps([{"name": tool, "inputSchema": schema}])
    client, limit, setting = trial.sandbox(listed).client(), *first_limit(unit)
    under = filled(template, unit, 120_000 if schema else limit - 200)
    if cause:
        return trial.refuses(cause, client.call_with_text, tool, under)
    trial.works(client, tool, under)
    return trial.refuses(setting, client.call_with_text, tool, filled(template, unit, limit + 400))


def first_limit(unit):
    """The size at which a request made of this unit is refused, and the setting that says so."""
    brackets = unit.count("[") + unit.count("{")
    keys, length = unit.count(":"), len(unit.replace("#", "000000"))
    sizes = {
        "MAX_JSON_BRACKETS": brackets and DEFAULT.max_json_brackets // brackets * length,
        "MAX_JSON_KEYS": keys and DEFAULT.max_json_keys // keys * length,
        "MAX_REQUEST_BYTES": DEFAULT.max_request_bytes,
    }
    return min((size, setting) for setting, size in sizes.items() if size)


def depth(trial):
    def nested(levels):  # The message, its params and its arguments are three.
        unit = "[" * (levels - 4) + "]" * (levels - 4) + ","
        return filled('{"a":[…0]}', unit, first_limit(unit)[0])

    client, limit = trial.sandbox().client(), DEFAULT.max_json_depth
    trial.works(client, "take", nested(limit))
    for levels in (limit + 1, 400_000):
        trial.refuses("MAX_JSON_DEPTH", client.call_with_text, "take", nested(levels))


def message(trial, template, unit, cause=None):
    client, limit = trial.sandbox().client(), DEFAULT.max_server_message_bytes
    text = filled(template, unit, limit - 100)
    under, past = ({"path": trial.file(padding + text)} for padding in ("", " " * 400))
    if cause:
        trial.refuses(cause, client.call, "send", under)
    else:
        trial.works(client, "send", json.dumps(under))
    trial.refuses("MAX_SERVER_MESSAGE_BYTES", client.call, "send", past)


def tools(trial, properties):
    def listed(count):
        described = {
            f"p{n}": {"type": "string", "description": "d" * 110} for n in range(properties)
        }
        schema = {"type": "object", "properties": described}
        return json.dumps([{"name": f"t{n}", "inputSchema": schema} for n in range(count)])

    limit = DEFAULT.max_server_tools
    under, past = listed(limit), trial.spec(listed(limit + 1))
    with trial.timed("registered and listed in"):
        client = trial.sandbox(under).client()
        assert f"t{limit - 1}" in client.tools()
    trial.works(client, f"t{limit - 1}")
    trial.refuses("MAX_SERVER_TOOLS", trial.gateway.admin.post, "/servers", json=past)


def dense_list(trial):
    template = '[{"name":"take","inputSchema":{"type":"object","examples":[…0]}}]'
    trial.works(trial.sandbox(filled(template, "[],", 2_990_000)).client(), "take")
    past = trial.spec(filled(template, "[],", 32 * MIB - 200))
    trial.refuses("commas and brackets", trial.gateway.admin.post, "/servers", json=past)


def revision(trial):
    def put(text):
        files = {"policies/test.cedar": text}
        return trial.gateway.admin.put("/policy", json={"files": files}, timeout=TIME_CAP)

    client, rules = trial.sandbox().client(), DEFAULT.max_revision_rules
    plain = POLICY + rigs.policy(rules - POLICY.count(";"))
    padding = "x" * ((DEFAULT.max_revision_bytes - len(plain)) // rules - 1)
    text = plain.replace('"rule ', f'"{padding * 4} ').ljust(DEFAULT.max_revision_bytes)
    with trial.timed("applied in"):
        put(text).raise_for_status()
    trial.works(client, "take")
    trial.refuses("MAX_REVISION_BYTES", put, text + " ")
    trial.refuses("MAX_REVISION_RULES", put, plain + "permit (principal, action, resource);")
    trial.refuses("MAX_REVISION_RULES", put, "a;" * (DEFAULT.max_revision_bytes // 2))


def calls(trial):
    sandbox, limit = trial.sandbox(), DEFAULT.max_calls_in_flight
    client = sandbox.client(STATELESS)

    def allowed():
        return len(trial.gateway.records("tool_invocation", sandbox=sandbox.name, wait=False))

    with ExitStack() as held:
        for _ in range(limit - 1):
            held.enter_context(unread(client, call_message(client, "hold")))
        wait_for(lambda: allowed() == limit - 1, "the calls to be forwarded")
        trial.works(client, "take")
        held.enter_context(unread(client, call_message(client, "hold")))
        wait_for(lambda: allowed() == limit + 1, "the last call to be forwarded")
        trial.refuses("MAX_CALLS_IN_FLIGHT", client.call, "take")


def bytes_in_flight(trial):
    sandbox, size = trial.sandbox(), DEFAULT.max_request_bytes - 1000
    client, arguments = sandbox.client(STATELESS), {"a": [["xxx"]] * (size // len('["xxx"], '))}

    def allowed():
        return len(trial.gateway.records("tool_invocation", sandbox=sandbox.name, wait=False))

    with ExitStack() as held:
        for count in range(1, DEFAULT.max_bytes_in_flight // size + 1):
            held.enter_context(unread(client, call_message(client, "hold", arguments)))
            wait_for(lambda count=count: allowed() == count, "the call to be forwarded")
        trial.works(client, "take")
        trial.refuses("MAX_BYTES_IN_FLIGHT", client.call, "take", {"a": "x" * 100_000})


def silence(trial):
    client, limit = trial.sandbox().client(), DEFAULT.call_timeout
    client.http.timeout, began = None, time.perf_counter()
    trial.refuses("CALL_TIMEOUT", client.call, "hold", within=limit + 1)
    assert time.perf_counter() - began > limit - 1


def rate(trial):
    client = trial.sandbox().client("2025-03-26")
    pings = json.dumps([client.message("ping") for _ in range(100)]).encode()
    with trial.timed("a second's allowance in"):
        for _ in range(DEFAULT.max_requests_per_second // 100 - 1):
            assert client.post(pings).status == 200
    replies = (client.post(pings) for _ in range(1000))
    trial.refuses("MAX_REQUESTS_PER_SECOND", next, (one for one in replies if one.status != 200))


def streams(trial):
    client = trial.sandbox().client(STATELESS)
    with trial.timed("opened in"):
        assert {client.listen().status for _ in range(DEFAULT.max_open_streams)} == {200}
    trial.refuses("MAX_OPEN_STREAMS", client.request, "subscriptions/listen", {"notifications": {}})


def unread_replies(trial):
    client = trial.sandbox().client()
    large = {"path": trial.file(filled(ANSWER % '{"a":"…"}', "x", 30 * MIB))}
    with ExitStack() as held:
        for count in range(3):
            if count == 2:
                trial.works(client, "take")
            held.enter_context(unread(client, call_message(client, "send", large))).recv(1)
            time.sleep(2)  # Until it counts as stalled.
        trial.refuses("MAX_UNREAD_BYTES", client.call, "take")


def approvals(trial):
    client = trial.sandbox().client()
    with trial.timed("queued in"):
        for n in range(DEFAULT.max_pending_approvals):
            assert "approval_id" in client.call("pay", {"n": n, "a": [[]] * 2000}).denial
    with trial.timed("listed in"):
        trial.gateway.api("GET", "/approvals")
    trial.refuses("MAX_PENDING_APPROVALS", client.call, "pay")


def processes(trial):
    gateway = trial.gateway
    name = gateway.add_server(**trial.spec())
    with trial.timed("started in"):
        for _ in range(DEFAULT.max_processes - 1):  # The bystander has one.
            with closing(gateway.create_sandbox(name).client()) as client:
                assert client.call("take").text == "ok"
    trial.works(gateway.create_sandbox(name).client(), "take")  # An idle one makes room.


def source(trial):
    def register(size):
        text = filled(json.dumps(remote_at(server))[:-1] + ',"more":[…0]}', "[],", size)
        url = site.put(text.ljust(size), "/server.json")
        return trial.gateway.admin.post("/servers", json={"name": f"s{size}", "url": url})

    with closing(Site()) as site, rigs.http_echo() as server:
        with trial.timed("works in"):
            reply = register(DEFAULT.max_source_bytes)
        assert reply.is_success, reply.text
        trial.refuses("MAX_SOURCE_BYTES", register, DEFAULT.max_source_bytes + 1)


def script_runner(sandbox):
    client = sandbox.client()
    name = json.loads(client.call("code-mode", {"tools": ["take", "hold"]}).text)["name"]
    return lambda code: client.call(name, {"code": code})


def script(trial, setting, code, under, past, within=5):
    run = script_runner(trial.sandbox())
    with trial.timed("works in"):
        reply = run(code % under)
    assert not reply.result.get("isError"), reply.raw[:300]
    trial.refuses(setting, run, code % past, within=within)


def script_tools(trial):
    client = trial.sandbox().client()
    with trial.timed("made in"):
        for n in range(DEFAULT.max_script_tools):
            assert "name" in json.loads(client.call("code-mode", {"tools": ["take", f"t{n}"]}).text)
    trial.refuses("MAX_SCRIPT_TOOLS", client.call, "code-mode", {"tools": ["take"]})


def scripts_at_once(trial):
    each, workers = DEFAULT.max_sandbox_scripts, DEFAULT.max_script_workers
    *runners, late = (script_runner(trial.sandbox()) for _ in range(workers // each + 1))

    def holding():
        found = trial.gateway.records("tool_invocation", wait=False, tool="hold")
        return len(found) == workers

    with ThreadPoolExecutor(workers) as pool:
        with trial.timed("started in"):
            for run in runners * each:
                pool.submit(run, "await tools.hold()")
            wait_for(holding, "every script to make its call", 30)
        trial.refuses("MAX_SANDBOX_SCRIPTS", runners[0], "")
        trial.refuses("MAX_SCRIPT_WORKERS", late, "")
        for sandbox in trial.gateway.records("tool_invocation", wait=False, tool="hold"):
            trial.gateway.admin.delete(f"/sandboxes/{sandbox['sandbox']}")


ARRAYS, KEYS = ('{"a":[…0]}', "[],"), ('{…"a":0}', '"#":0,')
ROWS = {"properties": {"a": {"items": {"properties": {f"p{n}": {} for n in range(1000)}}}}}
NOTICE = '{"jsonrpc":"2.0","method":"notifications/message","params":{"data":[…0]}}'
MEMORY = "const a = []; while (a.length < %d) a.push(new Uint8Array(1 << 20).fill(1))"
CALLS = "await Promise.all(Array.from({length: %d}, () => tools.take()))"
BUSY = "for (const end = Date.now() + %d; Date.now() < end; );"
TRIALS = {
    "request: one string": (request, '{"a":"…"}', "x"),
    "request: tiny arrays": (request, *ARRAYS),
    "request: objects of a one-letter key": (request, '{"a":[…0]}', '{"a":0},'),
    "request: distinct arguments": (request, *KEYS),
    "request: distinct arguments, read by a rule": (request, *KEYS, "read", "50,000 values"),
    "request: one string and four fractions, read by a rule": (
        *(request, '{"a":"…","b":[0.5,1.5,2.5,3.5]}', "x"),
        *("read", "too large to judge twice"),
    ),
    "request: tiny arrays, read by a rule": (request, *ARRAYS, "read", "50,000 values"),
    "request: nulls, read by a rule": (request, '{"a":[…0]}', "null,", "read"),
    "request: empty rows of a wide schema": (request, ARRAYS[0], "{},", "read", "0 keys", ROWS),
    "request: 128 levels throughout": (depth,),
    "message: one string": (message, ANSWER % f'{{{OK},"a":"…"}}', "x"),
    "message: a result of tiny arrays": (message, ANSWER % f'{{{OK},"a":[…0]}}', "[],"),
    "message: a result of distinct keys": (message, ANSWER % f"{{…{OK}}}", '"#":0,', "not valid"),
    "message: tiny arrays in `_meta`": (
        message,
        ANSWER % f'{{{OK},"_meta":{{"a":[…0]}}}}',
        "[],",
        "cannot be read",
    ),
    "message: half surrogate pairs": (
        message,
        ANSWER % f'{{{OK},"a":"…"}}',
        r"\\\ud83d",
        "not valid",
    ),
    "message: tiny arrays and a NaN": (message, ANSWER % '{"a":[…NaN]}', "[],", "not valid"),
    "message: a notification of tiny arrays": (message, NOTICE + THEN_OK, "[],"),
    "message: a batch of numbers": (message, "[…0]" + THEN_OK, "0,"),
    "tools: 10,000 small ones": (tools, 0),
    "tools: 10,000 in 30 MiB": (tools, 20),
    "tools: a schema of tiny arrays": (dense_list,),
    "revision: 10,000 rules in 10 MiB": (revision,),
    "256 calls in flight": (calls,),
    "16 MiB of tiny arrays in flight": (bytes_in_flight,),
    "5,000 requests a second": (rate,),
    "64 streams": (streams,),
    "64 MiB unread": (unread_replies,),
    "100 approvals": (approvals,),
    "512 processes": (processes,),
    "a manifest of 1 MiB": (source,),
    "script: 30 s": (script, "SCRIPT_TIMEOUT", BUSY, 28_000, 32_000, 31),
    "script: 256 MiB": (script, "MAX_SCRIPT_MEMORY_BYTES", MEMORY, 230, 270),
    "script: 200 calls": (script, "MAX_SCRIPT_CALLS", CALLS, 200, 201),
    "script: 1 MiB of tiny arrays": (
        *(script, "MAX_SCRIPT_OUTPUT_BYTES", "return Array(%d).fill([])"),
        *(MIB // 3 - 10, MIB // 3 + 10),
    ),
    "script: 64 tools": (script_tools,),
    "script: 4 of a sandbox, 16 in all": (scripts_at_once,),
    "5 minutes without progress": (silence,),
}


def limits():
    for work, (attempt, *args) in TRIALS.items():
        if re.search(os.environ.get("BENCH_LIMITS", ""), work):
            waiting = DEFAULT.call_timeout if attempt is silence else 0
            yield row_of(work, attempt, *args, seconds=TIME_CAP + waiting)
