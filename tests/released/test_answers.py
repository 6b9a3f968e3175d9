"""On a released home, the API and the commands answer with every key that the release gave."""

from contextlib import closing
from pathlib import Path

import pytest

from tests.harness.databases import only_sqlite
from tests.released import answers, stored, surface
from tests.released.servers import Servers

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/data"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


@only_sqlite
@each_release
def test_no_key_is_lost(release, make_gateway, tmp_path):
    facts, gateway = stored.read_facts(data := release / "data"), make_gateway()
    stored.copy_home(data, gateway, with_database=True)
    with closing(Servers(tmp_path, facts["servers"])) as servers:
        gateway.extra_environment = servers.environment
        found = answers.collect(gateway.start(), stored.command, data, facts, tmp_path)
    keys = {request: surface.value_keys(answer) for request, answer in found.items()}
    lost = list(surface.losses(surface.load(release / "surface/answers.yaml"), keys))
    assert not lost, "\n".join(lost)


@each_release
def test_every_json_command_is_recorded(release):
    commands, recorded = (
        surface.load(release / f"surface/{part}.yaml") for part in ("commands", "answers")
    )
    reporting = [name for name, flags in commands.items() if "--json" in flags]
    assert reporting
    assert [n for n in reporting if not any(f"{r} ".startswith(f"{n} ") for r in recorded)] == []
