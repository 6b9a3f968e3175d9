"""The pages for programmers name things that exist, and their examples print what they say."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

from gateway.old_names import OLD_NAMES

ROOT = Path(__file__).parents[1]
API = (ROOT / "docs/python-api.md").read_text()


def test_the_api_page_gives_each_name_at_its_current_place():
    rows = re.findall(r"^\| `(gateway[\w.]+)` \| (.+?) \|", API, re.MULTILINE)
    assert len(rows) > 30
    for module, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            assert getattr(importlib.import_module(module), name).__module__ == module
        assert module.removeprefix("gateway.") not in OLD_NAMES


def test_the_api_pages_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", API, re.DOTALL)
    program = "\n".join(examples)
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, cwd=tmp_path, env={}, capture_output=True, text=True, check=False
    )
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.+)", program), done.stderr
    assert len(done.stdout.splitlines()) == len(examples) == 4


def test_the_tour_names_files_and_definitions_that_exist():
    text = (ROOT / "docs/CONTRIBUTING.md").read_text()
    places = re.findall(r"`(\w+/[\w/]+\.py)`(?:: `(\w+)`)?", text)
    assert len(places) > 15
    for path, name in places:
        source = (ROOT / "gateway" / path).read_text()
        assert not name or re.search(rf"^(class|def) {name}\b", source, re.MULTILINE), (path, name)
