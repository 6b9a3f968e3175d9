"""Records what a release offers to users. Run it after make_data.py, with the release's own Python:

RELEASE/.venv/bin/python tests/released/record_surface.py tests/released/COMMIT
"""

import sys
import tempfile
from contextlib import closing
from pathlib import Path

import answers
import python_names
import stored
import surface
import yaml
from servers import Servers

from tests.harness.gateway import Gateway


def main(release):
    (folder := release / "surface").mkdir(exist_ok=True)
    for part, tree in (surface.describe() | {"answers": answer_keys(release / "data")}).items():
        surface.save(folder / f"{part}.yaml", tree)
    names = python_names.record(surface.CHECKOUT)
    (folder / "python.yaml").write_text(yaml.safe_dump(names, width=10_000))


def answer_keys(data):
    facts = stored.read_facts(data)
    with (
        tempfile.TemporaryDirectory() as name,
        closing(Servers(work := Path(name), facts["servers"])) as servers,
        closing(Gateway(work)) as gateway,
    ):
        gateway.extra_environment = servers.environment
        stored.copy_home(data, gateway, with_database=True)
        found = answers.collect(gateway.start(cold=True), stored.command, data, facts, work)
    return {request: surface.value_keys(answer) for request, answer in found.items()}


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
