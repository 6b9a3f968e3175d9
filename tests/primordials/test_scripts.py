"""Scripts, against the real engine in real workers. A start costs a second, so tests share them."""

import asyncio
import os
import resource
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing

import msgspec
import psutil
import pytest

from gateway.builtins.scripts.execution import ScriptExecution
from gateway.builtins.scripts.runner import ScriptError, Scripts
from gateway.errors import Forbidden, GatewayError, InvalidInput
from gateway.protocol import RpcError
from gateway.settings import MIB, Settings
from gateway.upstream.process.supervisor import Processes

pytestmark = pytest.mark.anyio

LIMITS = {
    "max_script_memory_bytes": 32 * MIB,
    "max_script_calls": 20,
    "max_script_output_bytes": 20_000,
    "max_request_bytes": 50_000,
    "max_json_depth": 10,
    "max_json_keys": 500,
    "max_unread_bytes": 4 * MIB,
}


class Tools:
    NAMES = ("echo", "raw", "big", "meet", "hang", "stubborn", "denied", "refused", "broken")

    def __init__(self):
        self.called = []
        self.cancelled = 0
        self.hanging = asyncio.Event()
        self._meeting = asyncio.Barrier(3)

    async def __call__(self, name, arguments):
        self.called.append(name)
        match name:
            case "raw":
                return {"content": msgspec.Raw(b'[\r\n{"text": "a\\nb \xc3\xa9"}]')}
            case "big":
                return {"text": "x" * arguments["size"]}
            case "meet":
                await self._meeting.wait()
            case "hang" | "stubborn":
                self.hanging.set()
                try:
                    await asyncio.Future()
                except asyncio.CancelledError:
                    self.cancelled += 1
                    if name == "hang":
                        raise
            case "denied":
                raise RpcError(403, "denied by policy", {"rule": "r1"})
            case "refused":
                raise Forbidden("not here", hidden="s3cret")
            case "broken":
                raise ValueError("s3cret")
        return arguments


@asynccontextmanager
async def engine(**limits):
    settings = Settings(**limits)
    with closing(Processes(settings)) as processes:
        scripts = Scripts(processes, settings)
        try:
            yield scripts
        finally:
            await scripts.close()


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}  # As the gateway does.


@pytest.fixture(scope="module")
async def scripts():
    async with engine(**LIMITS) as shared:
        yield shared


@pytest.fixture
def tools():
    return Tools()


@pytest.fixture
async def run(scripts, tools):
    yield lambda code, timeout=None: scripts.run("one", code, Tools.NAMES, tools, timeout)
    await scripts._ending.wait()  # Or a later test could count a worker that is still dying.


def workers(parent=None):
    found = set()
    for child in psutil.Process(parent).children():
        try:
            if any(part.endswith("engine.py") for part in child.cmdline()):
                found.add(child)
        except psutil.NoSuchProcess:
            continue
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


async def test_the_start_is_not_counted_and_the_worker_is_kept(run):
    assert (await run("return 1", timeout=0.5)).value == 1
    first = workers()
    assert (await run("return 2")).value == 2
    assert workers() == first != set()


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("", None),
        ("\ufeffconst a = 1;\r\nreturn a; // the end", 1),
        ("return {a: [1.5, null, 'é\\n\\0😀'], b: undefined}", {"a": [1.5, None, "é\n\0😀"]}),
        ("return '😀'.slice(0, 1)", "\ufffd"),
        ("return new Date(0)", "1970-01-01T00:00:00.000Z"),
        ("return await tools['echo']({a: {b: 1}})", {"a": {"b": 1}}),
        ("return await tools.echo()", {}),
        ("return (await tools.raw({})).content[0].text", "a\nb é"),
        ("return (await tools.big({size: 2e6})).text.length", 2_000_000),
        ("return Object.keys(tools)", list(Tools.NAMES)),
        ("const f = (n) => n && 1 + f(n - 1); return f(300)", 300),
        ("let n = 0; while (n < 250000) n += await 1; return n", 250_000),
        ("(async () => { for (;;) await 0 })(); return 1", 1),
        ("queueMicrotask(() => { throw 1 }); await 0; await 0; return 1", 1),
    ],
)
async def test_values(run, code, value):
    assert (await run(code)).value == value


async def test_logs(run):
    code = "console.log('a', 1, {b: [2]}, undefined); console.error(new Error('x')); console.log()"
    assert (await run(code)).logs == ['a 1 {"b":[2]} undefined', "Error: x", ""]


async def test_calls_run_side_by_side(run):
    result = await run("return Promise.all([1, 2, 3].map((n) => tools.meet({n})))")
    assert result.value == [{"n": 1}, {"n": 2}, {"n": 3}]


@pytest.mark.parametrize(
    ("name", "caught"),
    [
        ("denied", [True, "denied by policy", {"rule": "r1"}]),
        ("refused", [True, "not here", None]),
        ("broken", [True, "the call failed inside the gateway", None]),
    ],
)
async def test_a_failed_call_throws(run, name, caught):
    code = f"try {{ await tools.{name}() }} catch (e) {{ return [e instanceof Error, e.message, e.data] }}"  # noqa: E501
    assert (await run(code)).value == caught


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("\nthrow new TypeError('no')", r"threw TypeError: no \(line 2\)"),
        ("throw 'text'", "threw text"),
        ("throw null", "threw null"),
        ("throw {a: 1}", 'threw {"a":1}'),
        ("throw 'x'.repeat(1e6)", "threw x{2000}$"),
        ("1;\n\nlet = = 2", r"does not compile: SyntaxError.*\(line 3\)"),
        ("const f = () => 1 + f(); f()", "recursed too deeply"),
        (
            "let n = 0; (function f() { if (++n > 450) console.log(); f() })()",
            "recursed too deeply",
        ),
        ("await new Promise(() => {})", "nothing can settle"),
        ("return () => 1", "return value is not JSON: it is a function"),
        ("return {a: 1n}", 'not JSON: "a" is a bigint'),
        ("return [NaN]", 'not JSON: "0" is NaN'),
        ("return new Map()", "not JSON: it is a Map"),
        ("return {a: Promise.resolve()}", "not awaited"),
        ("const a = {}; a.a = a; return a", "not JSON: circular"),
        ("return JSON.parse('['.repeat(11) + ']'.repeat(11))", "CEDARGATE_MAX_JSON_DEPTH"),
        ("return 'x'.repeat(1e6)", "CEDARGATE_MAX_SCRIPT_OUTPUT_BYTES"),
        ("await tools.echo({...Array(501).fill(0)})", "CEDARGATE_MAX_JSON_KEYS"),
        ("await tools.other({})", '"other" is not a tool of this script'),
        ("await tools.constructor({})", '"constructor" is not a tool of this script'),
        ("await tools.echo([1])", "must be an object"),
        ("await tools.echo(null)", "must be an object"),
        ("await tools.echo({f() {}})", "arguments are not JSON"),
        ("await import('os')", "Error loading module 'os'"),
        ("import fs from 'fs'", "does not compile"),
    ],
)
async def test_a_failure_names_its_cause(run, tools, code, cause):
    with pytest.raises(ScriptError, match=cause):
        await run(code)
    assert tools.called == []
    assert (await run("return 1")).value == 1


async def test_a_script_has_no_way_out(run):
    names = ["require", "process", "fetch", "std", "os", "WebAssembly", "hostSend", "hostReceive"]
    assert (await run(f"return {names}.filter((name) => name in globalThis)")).value == []


async def test_no_state_passes_between_scripts(run):
    await run("globalThis.left = 1; Object.prototype.marked = 1")
    assert (await run("return [typeof left, typeof {}.marked]")).value == ["undefined"] * 2


async def test_open_calls_end_with_the_script_and_never_answer_the_next(run, tools):
    await run("tools.stubborn({old: 1}); tools.hang(); await tools.echo()")
    assert tools.cancelled == 2
    assert (await run("return await tools.echo({new: 1})")).value == {"new": 1}


@pytest.mark.parametrize("timeout", [0, -1, float("nan")])
async def test_a_timeout_must_be_positive(run, timeout):
    with pytest.raises(InvalidInput, match="above 0"):
        await run("", timeout)


async def test_a_loop_is_killed_and_its_logs_are_kept(run, tools):
    await run("")
    before = workers()
    with pytest.raises(ScriptError, match=r"timeout of 1 s") as raised:
        await run("console.log('so far'); tools.hang(); for (;;);", timeout=1)
    assert raised.value.details["logs"] == ["so far"]
    assert tools.cancelled == 1
    await until(lambda: any(map(has_ended, before)))


@pytest.mark.parametrize(
    ("code", "setting", "calls"),
    [
        ("for (const a = []; ; ) a.push('x'.repeat(1e6) + a.length)", "MAX_SCRIPT_MEMORY_BYTES", 0),
        ("for (let a; ; ) a = {a, b: [1]}", "MAX_SCRIPT_MEMORY_BYTES", 0),
        ("const f = async () => { await 0; await f() }; await f()", "MAX_SCRIPT_MEMORY_BYTES", 0),
        ("await tools.big({size: 12e6})", "MAX_SCRIPT_MEMORY_BYTES", 1),
        ("for (;;) console.log()", "MAX_SCRIPT_OUTPUT_BYTES", 0),
        ("for (;;) await tools.echo().catch(() => {})", "MAX_SCRIPT_CALLS", 20),
        ("await tools.echo({a: 'x'.repeat(1e5)})", "MAX_REQUEST_BYTES", 0),
        ("tools.big({size: 6e6}); tools.echo(); for (;;);", "MAX_UNREAD_BYTES", 2),
    ],
)
async def test_a_limit_names_its_setting(run, tools, code, setting, calls):
    with pytest.raises(ScriptError, match=f"CEDARGATE_{setting}"):
        await run(code)
    assert len(tools.called) == calls


async def test_arguments_nest_up_to_the_limit(run, tools):
    nested = "await tools.echo({{a: JSON.parse('['.repeat({0}) + ']'.repeat({0}))}})".format
    await run(nested(9))
    with pytest.raises(ScriptError, match="CEDARGATE_MAX_JSON_DEPTH"):
        await run(nested(10))
    assert tools.called == ["echo"]


@pytest.mark.parametrize(
    "line", [b"other 1", b"log 1", b"log {", b"call {}", b"call [1, {}]", b'call ["echo"]']
)
async def test_a_malformed_line_ends_the_script(tools, line):
    class Garbled:
        def send(self, kind, payload):
            pass

        async def receive(self):
            return line.split(b" ", 1)

    execution = ScriptExecution(Tools.NAMES, tools, Settings())
    with pytest.raises(GatewayError, match=r"malformed|not JSON"):
        await execution.run(Garbled(), "")
    assert not execution.worker_is_reusable
    assert tools.called == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads another process's limits")
async def test_a_worker_is_confined_and_dies_on_cancellation(tools, tmp_path):
    others = workers()
    async with engine() as scripts:
        assert workers() == others
        with (tmp_path / "private").open("w") as private:
            os.set_inheritable(private.fileno(), True)
            running = asyncio.create_task(
                scripts.run("one", "tools.hang(); for (;;);", Tools.NAMES, tools, None)
            )
            await tools.hanging.wait()
        (worker,) = workers() - others
        assert worker.environ() == {}
        assert private.name not in [file.path for file in worker.open_files()]
        assert worker.rlimit(resource.RLIMIT_CORE) == (0, 0)
        assert worker.rlimit(resource.RLIMIT_DATA)[1] > 256 * MIB
        assert worker.nice() == min(19, os.nice(0) + 10)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert tools.cancelled == 1
        await until(lambda: has_ended(worker))


async def test_workers_are_limited_and_never_shared(tools):
    others = workers()
    async with engine(max_sandbox_scripts=1, max_script_workers=1) as scripts:
        await scripts.run("one", "", [], tools, None)
        (first,) = workers() - others
        running = asyncio.create_task(
            scripts.run("two", "await tools.hang()", ["hang"], tools, None)
        )
        await tools.hanging.wait()
        assert has_ended(first)
        with pytest.raises(ScriptError, match="CEDARGATE_MAX_SANDBOX_SCRIPTS"):
            await scripts.run("two", "", [], tools, None)
        with pytest.raises(ScriptError, match="CEDARGATE_MAX_SCRIPT_WORKERS"):
            await scripts.run("one", "", [], tools, None)
    assert workers() <= others
    with pytest.raises(ScriptError, match="stopping"):
        await running


async def test_the_setting_caps_a_timeout_and_an_unused_worker_ends(tools):
    others = workers()
    async with engine(script_timeout=0.5, script_idle_timeout=0.1, max_processes=1) as scripts:
        with pytest.raises(ScriptError, match="CEDARGATE_SCRIPT_TIMEOUT"):
            await scripts.run("one", "await tools.hang()", ["hang"], tools, 1000)
        await scripts.run("one", "", [], tools, None)
        await until(lambda: workers() <= others)


async def test_a_worker_does_not_outlive_a_killed_gateway():
    program = """if True:
        import asyncio
        from gateway.primordials.scripts.runner import Processes, Scripts, Settings
        async def call(name, arguments):
            print("looping", flush=True)
        scripts = Scripts(Processes(Settings()), Settings())
        asyncio.run(scripts.run("one", "tools.a(); for (;;);", ["a"], call, None))
    """
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as gateway:
        try:
            assert gateway.stdout.readline() == b"looping\n"
            (worker,) = workers(gateway.pid)
        finally:
            gateway.kill()
    await until(lambda: has_ended(worker))
