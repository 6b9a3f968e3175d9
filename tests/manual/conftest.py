import io
import json
import tarfile
from contextlib import closing

import pytest

from tests.harness.support import NODE_FOLDER, needs
from tests.identity.conftest import issuer  # noqa: F401
from tests.manual.reader import Reader
from tests.npx.conftest import registry  # noqa: F401


@pytest.fixture
def reader(request, tmp_path):
    """A reader of the page that the test's `follows` names."""
    made = Reader(request.function.page, tmp_path)
    with closing(made.gateway):
        yield made


@pytest.fixture
def filesystem_package(registry):  # noqa: F811
    """Offers the filesystem server of tests/node, and all that it needs, to npx on loopback."""
    needs("node")
    published = set()
    waiting = [NODE_FOLDER / "node_modules/@modelcontextprotocol/server-filesystem"]
    while waiting:
        if (package := waiting.pop()) in published:
            continue
        published.add(package)
        manifest = json.loads((package / "package.json").read_text())
        registry.add(manifest, _packed(package))
        for name in manifest.get("dependencies", {}):
            places = (folder / "node_modules" / name for folder in (package, *package.parents))
            waiting.append(next(place for place in places if place.is_dir()))


def _packed(package):
    def needed(entry):
        is_needless = "node_modules" in entry.name or entry.name.endswith((".ts", ".map"))
        return None if is_needless else entry

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        archive.add(package, "package", filter=needed)
    return packed.getvalue()
