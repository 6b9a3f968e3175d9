"""Published servers work when confined, and the confinement holds where they would not."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.confinement.support import Site
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import needs, node_server
from tests.real_servers.programs import installed

IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no")


@pytest.fixture(autouse=True)
def _allow_all(gateway):
    needs("bwrap")
    gateway.apply_policy(ALLOW_ALL)


def test_the_filesystem_server_has_only_the_sandboxs_workspace(gateway, tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "note").write_text(f"of {name}")
    given = {"write_folders": ["${tag:ws}"], "tag_roots": {"ws": str(tmp_path)}}
    server = gateway.add_server(**node_server("filesystem", "/"), **given)  # It would allow all.
    client = gateway.create_sandbox(server, tags={"ws": f"{tmp_path}/ann"}).client()
    assert client.call("read_text_file", {"path": f"{tmp_path}/ann/note"}).text == "of ann"
    client.call("write_file", {"path": f"{tmp_path}/ann/new", "content": "written"})
    assert (tmp_path / "ann/new").read_text() == "written"
    assert "ENOENT" in client.call("read_text_file", {"path": f"{tmp_path}/bob/note"}).text


def test_the_git_server_commits_only_where_it_may_write(gateway, tmp_path):
    for name in ("ours", "theirs"):
        git = ["git", "-C", tmp_path / name, *IDENTITY]
        subprocess.run(["git", "init", "--quiet", tmp_path / name], check=True)
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", "first"], check=True)
        (tmp_path / name / "file").write_text("text")
    server = gateway.add_server(
        command=needs(str(Path(sys.executable).with_name("mcp-server-git"))),
        write_folders=[f"{tmp_path}/ours"],
        read_folders=[f"{tmp_path}/theirs"],
    )
    client = gateway.create_sandbox(server).client()
    for name, is_committed in (("ours", True), ("theirs", False)):
        repository = {"repo_path": str(tmp_path / name)}
        client.call("git_add", repository | {"files": ["file"]})
        client.call("git_commit", repository | {"message": "second"})
        log = client.call("git_log", repository).text
        assert ("first" in log, "second" in log) == (True, is_committed)


def test_the_fetch_server_reaches_only_its_host(gateway):
    with closing(Site()) as allowed, closing(Site()) as other:
        server = gateway.add_server(
            command=installed("servers/current", "mcp-server-fetch"),
            args=["--ignore-robots-txt", "--allow-private-ips"],
            allowed_hosts=[allowed.host],
        )
        client = gateway.create_sandbox(server).client()
        assert (
            "got /page"
            in client.call("fetch", {"url": f"http://{allowed.host}/page", "raw": True}).text
        )
        assert "403" in client.call("fetch", {"url": f"http://{other.host}/", "raw": True}).text
        assert other.requests == []
