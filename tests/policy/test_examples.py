from pathlib import Path

import cedarpy
import pytest

from gateway.policy.compile.revision import files_in_role
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.runner import run_cases
from gateway.revisions.compiler import compile_in_child
from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.harness.gateway import ALLOW_REGISTER
from tests.harness.support import node_server

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "policies/examples"


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("[!.]*")))
def test_an_example_is_clean_formatted_fully_tested_and_in_the_guide(name):
    files = read_folder(EXAMPLES / name, Settings())
    compiled = compile_in_child(files, check=True)
    assert compiled.findings == []
    for text in files_in_role(files, "rules").values():
        assert cedarpy.format_policies(text) == text
    run = run_cases(Policy("example", compiled), files)
    assert (run.findings, run.unreached) == ([], [])
    assert {result.status for result in run.results} == {"passed"}
    assert f"(../policies/examples/{name})" in (ROOT / "docs/policy-guide.md").read_text()


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_the_folder_limit_holds_for_every_tool_of_the_filesystem_server(gateway, tmp_path):
    # The server may use all of `top`, which is its home too, so only the policy holds it in.
    top = tmp_path.resolve()
    work = top / "work"
    for folder, text in ((work, "public"), (top / "work-private", "secret"), (top, "secret")):
        folder.mkdir(exist_ok=True)
        (folder / "a.txt").write_text(text)
    gateway.apply_policy("permit (principal, action, resource);")
    spec = node_server("filesystem", top)
    server = gateway.add_server(name="files", env={"HOME": str(top)}, **spec)
    client = gateway.create_sandbox(server).client()
    tools = {name: tool for name, tool in client.tools().items() if "mcp-" not in name}
    del tools["code-mode"]
    escapes = [f"{top}/a.txt", "a.txt", "~/a.txt", f"{work}/../a.txt", f"{work}-private/a.txt"]
    for path in escapes:
        assert client.call("read_text_file", {"path": path}).text == "secret"
    escapes += [str(top), ".", "..", "~", f"{work}/..", f"{work}/.. ", f"{work}-private", ""]

    example = read_folder(EXAMPLES / "folder-limit", Settings())
    files = {name: text.replace("/srv/work", str(work)) for name, text in example.items()}
    gateway.apply_policy(ALLOW_REGISTER, files)
    assert set(client.tools()) == set(tools) - {"read_multiple_files"}

    (work / "old.txt").write_text("public")
    others = {"content": "public", "edits": [], "pattern": "../**"}
    places = {"source": f"{work}/old.txt", "destination": f"{work}/new.txt"}
    tried = set()
    for name, tool in tools.items():
        on_folder = "directory" in name or name == "search_files"
        inside = places | {"path": str(work if on_folder else work / "a.txt")}
        inside["paths"] = [inside["path"]]
        good = {key: (inside | others)[key] for key in tool["inputSchema"].get("required", ())}
        before = contents(top)
        for key in inside.keys() & tool["inputSchema"].get("properties", {}).keys():
            tried.add(key)
            for path in escapes:
                bad = good | {key: [*good[key], path] if key == "paths" else path}
                assert client.call(name, bad).denial, (name, bad)
        assert contents(top) == before
        reply = client.call(name, good)
        assert bool(reply.result.get("isError")) == (name == "read_multiple_files"), reply.text
        assert "secret" not in reply.text and "work-private" not in reply.text
    assert tried == {"path", "paths", "source", "destination"}
    assert (work / "new.txt").exists()
