"""A day on the real filesystem and git servers in audit mode, and the policy drafted from it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.support import needs, node_server
from tests.suggestions.support import PROFILES, WATCHED, outcome, suggest

BODY = "a text that belongs in no policy"


def make_repository(folder):
    (folder / "src").mkdir(parents=True)
    (folder / "src/app.py").write_text("print(1)\n")
    for args in (
        ["init", "-q"],
        ["config", "user.name", "Ann"],
        ["config", "user.email", "ann@acme.test"],
        ["add", "."],
        ["commit", "-qm", "Start"],
    ):
        subprocess.run([needs("git"), "-C", folder, *args], check=True)


@pytest.mark.parametrize("kinds", ["", "files/*: {path: [path, paths, source, destination]}"])
def test_a_day_in_audit_mode_gives_a_policy_for_that_day_alone(make_gateway, tmp_path, kinds):
    gateway = make_gateway().start()
    work = tmp_path.resolve() / "work"
    shop, other = work / "shop", work / "other"
    make_repository(shop)
    make_repository(other)
    for folder in ("docs", "wiki", "private"):
        (work / folder).mkdir()
        (work / folder / "notes.md").write_text("notes")
    (work / "README.md").write_text("read me")
    (work / "docs/wiki").symlink_to(work / "wiki")
    starter = gateway.api("GET", "/policy")["files"]
    starter |= {"entities/arguments.yaml": kinds} if kinds else {}
    gateway.api("PUT", "/policy", {"files": starter | {PROFILES: f"coder: {WATCHED}"}})
    gateway.add_server(name="files", **node_server("filesystem", work))
    gateway.add_server(
        name="git", command=needs(str(Path(sys.executable).with_name("mcp-server-git")))
    )
    client = gateway.create_sandbox("files", "git", profile="coder").client()
    repo, edit = {"repo_path": str(shop)}, {"oldText": BODY, "newText": f"{BODY}!"}
    day = [
        ("list_allowed_directories", {}),
        ("list_directory", {"path": f"{work}/docs"}),
        ("read_text_file", {"path": f"{work}/docs/notes.md"}),
        ("read_text_file", {"path": f"{work}/docs/wiki/notes.md"}),
        ("read_text_file", {"path": "shop/src/app.py"}),
        ("read_text_file", {"path": f"{work}/README.md"}),
        ("read_multiple_files", {"paths": [f"{work}/docs/notes.md", f"{shop}/src/app.py"]}),
        ("search_files", {"path": f"{shop}/src", "pattern": "*.py"}),
        ("write_file", {"path": f"{shop}/src/new.py", "content": BODY}),
        ("edit_file", {"path": f"{shop}/src/new.py", "edits": [edit]}),
        ("move_file", {"source": f"{shop}/src/new.py", "destination": f"{shop}/src/cart.py"}),
        ("git_status", repo),
        ("git_add", repo | {"files": ["src/cart.py"]}),
        ("git_diff_staged", repo),
        ("git_commit", repo | {"message": BODY}),
        ("git_log", repo | {"max_count": 2}),
    ]
    for call in day:
        assert not client.call(*call).result.get("isError"), call

    drafted = suggest(gateway, tmp_path / "draft", "--since", "1d")

    assert BODY not in drafted.text()
    assert "No case reached" not in gateway.cli("policy", "test", drafted.folder).stdout
    replay = gateway.cli_json("policy", "diff", drafted.folder, "--replay", "1d")["replay"]
    assert replay["calls"] >= len(day) and replay["unknown"] == 0
    assert {group["after"] for group in replay["groups"]} == {"allow"}

    gateway.cli("policy", "apply", drafted.folder)
    (shop / "src/cart.py").rename(shop / "src/earlier.py")
    (shop / "src/app.py").write_text("print(2)\n")
    day[-4] = ("git_add", repo | {"files": ["src/app.py"]})
    for call in day:
        assert not client.call(*call).result.get("isError"), call
    assert set(client.tools()) == {name for name, _ in day}
    (work / "docs/way-out").symlink_to(work / "private")
    for call in [
        ("create_directory", {"path": f"{shop}/src/more"}),
        ("git_reset", repo),
        ("read_text_file", {"path": f"{work}/private/notes.md"}),
        ("read_text_file", {"path": "private/notes.md"}),
        ("read_text_file", {"path": f"{work}/docs/../private/notes.md"}),
        ("read_text_file", {"path": f"{work}/docs/way-out/notes.md"}),
        ("read_multiple_files", {"paths": [f"{work}/docs/notes.md", f"{work}/private/notes.md"]}),
        ("list_directory", {"path": str(work)}),
        ("write_file", {"path": f"{work}/docs/notes.md", "content": BODY}),
        ("write_file", {"path": f"{shop}/.git/config", "content": BODY}),
        ("move_file", {"source": f"{shop}/src/app.py", "destination": f"{work}/private/app.py"}),
        ("git_status", {"repo_path": str(other)}),
        ("git_add", {"repo_path": str(other), "files": ["src/app.py"]}),
    ]:
        assert outcome(client.call(*call)) == "deny", call
    assert (work / "docs/notes.md").read_text() == "notes"
