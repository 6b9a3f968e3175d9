"""Real npm. Each NpxCache stands for one start of a gateway in the same home."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from gateway.registry.npx.cache import NpxCache
from gateway.settings import Settings
from gateway.upstream.failures import ServerFailure
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import Local
from tests.harness.support import needs

pytestmark = pytest.mark.anyio
EXACT = "@demo/tool@1.0.0"


@pytest.fixture
def new_cache(tmp_path, registry):
    processes = Processes(Settings())
    yield lambda **settings: NpxCache(tmp_path / "npx", processes, Settings(**settings))
    processes.close()


@pytest.fixture
def start(tmp_path):
    def prepare(cache, *args, **env):
        return cache.prepare("s", Local(needs("npx"), ("-y", *args, "version"), str(tmp_path), env))

    return prepare


def version_of(local):
    return subprocess.check_output([local.executable, *local.args], env=local.env).decode().strip()


def folders(tmp_path):
    return list(tmp_path.glob("npx/installs/*"))


async def test_twenty_starts_share_one_install_until_a_link_breaks(new_cache, start, registry):
    caches = new_cache(), new_cache()
    started = await asyncio.gather(*(start(cache, EXACT) for cache in caches * 10))
    [program] = {local.executable for local in started}
    assert (version_of(started[0]), registry.downloads) == ("1.0.0", 1)

    registry.requests.clear()
    assert (await start(new_cache(), "-p", EXACT, "--", "serve-it")).executable == program
    with pytest.raises(ServerFailure, match='has no program "absent-program"'):
        await start(caches[0], "-p", EXACT, "absent-program")
    assert registry.requests == []

    Path(program).resolve().unlink()
    assert version_of(await start(caches[0], EXACT)) == "1.0.0"
    assert registry.downloads == 1


async def test_a_tag_is_refreshed_once_for_each_gateway(new_cache, start, registry, caplog):
    first, second = new_cache(), new_cache()
    running = await start(first, "@demo/tool@latest")
    registry.publish("@demo/tool", "2.0.0")
    assert version_of(await start(first, "@demo/tool@latest")) == "1.0.0"
    for _ in range(2):
        assert version_of(await start(second, "@demo/tool@latest")) == "2.0.0"
    assert registry.downloads == 2
    assert version_of(running) == "1.0.0"

    registry.files.clear()
    assert version_of(await start(new_cache(), "@demo/tool@latest")) == "2.0.0"
    assert "using the earlier install" in caplog.text


async def test_a_failed_install_shows_no_secret_and_is_retried(
    new_cache, start, registry, tmp_path
):
    script = 'echo "saw [$API_KEY] [$npm_config_dummy_token]"; exit 3'
    registry.publish("flaky", "1.0.0", scripts={"postinstall": script})
    cache, env = new_cache(), {"API_KEY": "marker-one", "NPM_CONFIG_DUMMY_TOKEN": "marker-two"}
    with pytest.raises(ServerFailure, match=r"install flaky@1\.0\.0: npm exited") as failure:
        await start(cache, "flaky@1.0.0", **env)
    output = "\n".join(failure.value.details["stderr"])
    assert "saw [] [" in output
    assert "saw [] []" not in output
    assert "marker" not in output
    assert folders(tmp_path) == []

    registry.publish("flaky", "1.0.0")
    assert version_of(await start(cache, "flaky@1.0.0", **env)) == "1.0.0"


async def test_an_install_ends_at_its_limit_or_with_the_gateway(
    new_cache, start, registry, tmp_path
):
    registry.answering.clear()
    with pytest.raises(ServerFailure, match="CEDARGATE_INSTALL_TIMEOUT"):
        await start(new_cache(install_timeout=0.2), EXACT)
    cache = new_cache()
    waiting = asyncio.create_task(start(cache, EXACT))
    await asyncio.sleep(0.2)
    await cache.close()
    with pytest.raises(ServerFailure, match="the gateway is stopping"):
        await waiting
    assert folders(tmp_path) == []


async def test_the_cache_is_bounded_but_spares_what_runs(new_cache, start, registry, tmp_path):
    cache = new_cache(max_npx_installs=1)
    running = await start(cache, EXACT)
    await start(cache, EXACT, NPM_CONFIG_FUND="false")
    await start(cache, EXACT, NPM_CONFIG_FUND="true")
    assert (registry.downloads, len(folders(tmp_path))) == (3, 2)
    assert version_of(running) == "1.0.0"


@pytest.mark.parametrize(
    "file", ["node_modules/own/index.js", "node_modules/.bin/own", ".npmrc", "package.json"]
)
async def test_what_the_working_folder_decides_is_left_to_npx(new_cache, start, tmp_path, file):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text('\ufeff{"bin": {"own": "index.js"}}\r\n')
    assert (await start(new_cache(), "own")).executable == needs("npx")
