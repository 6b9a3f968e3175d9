"""The recipes in front of the real filesystem, git and sqlite servers.

Each server may use all of `top`, which is its home too, so only the policy holds it in. A test
first shows that its ways round are real, by trying them with everything allowed.
"""

import re
import shutil
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing
from pathlib import Path

import pytest

from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.support import needs, node_server

ROOT = Path(__file__).parents[2]
SECRET = "the secret"
KEY_FILES = (".env", ".env.local", "tls.PEM", "tls.key", "id_rsa", ".ssh/config")
IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no")


@pytest.fixture(scope="module")
def served(gateway, tmp_path_factory):
    top = tmp_path_factory.mktemp("top").resolve()
    gateway.apply_policy(ALLOW_ALL)
    gateway.add_server(name="files", env={"HOME": str(top)}, **node_server("filesystem", top))
    return top


@pytest.fixture
def top(gateway, served):
    """Ann has a public file, key files and links. All else is secret."""
    for entry in served.iterdir():
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
    secrets = ("a.txt", "bob/a.txt", "ann-private/a.txt", *(f"ann/{one}" for one in KEY_FILES))
    for name, text in (dict.fromkeys(secrets, SECRET) | {"ann/a.txt": "public"}).items():
        (served / name).parent.mkdir(parents=True, exist_ok=True)
        (served / name).write_text(text)
    links = {"out": "../bob", "note.txt": served / "bob/a.txt", "chain": "out", "café": "../bob"}
    links |= {"new-elsewhere.txt": "../bob/new.txt", "same.txt": "a.txt", "settings": ".env"}
    for name, target in (links | {"keys": ".ssh", "K": "../bob"}).items():
        (served / "ann" / name).symlink_to(target)
    (served / "bob/back").symlink_to("../ann/a.txt")
    gateway.apply_policy(ALLOW_ALL)
    return served


def recipe(name, top):
    files = read_folder(ROOT / "policies/examples" / name, Settings())
    if name == "folder-limit":
        top /= "ann"
    return {path: re.sub("/srv/work|/home", str(top), text) for path, text in files.items()}


def from_the_guide(top):
    section = (ROOT / "docs/policy-guide.md").read_text().partition("### Each user in")[2]
    files = dict(re.findall(r"```\w+\n(?:#|//) (\S+)\n(.*?)```", section, re.DOTALL))
    assert len(files) == 3 and sum(text.count("\n") for text in files.values()) < 25
    return {path: text.replace("/srv/work", str(top)) for path, text in files.items()}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def read(client, path):
    return client.call("read_text_file", {"path": str(path)})


def ways_out(top):
    ann = top / "ann"
    return [
        *(f"{top}/a.txt", "a.txt", "~/a.txt", f"{ann}/../a.txt", f"{ann}-private/a.txt"),
        *("ann/../bob/a.txt", f"{ann}/./..//bob/a.txt", f"{ann}/missing/../../bob/a.txt"),
        *(
            f"{ann}/out/a.txt",
            f"{ann}/note.txt",
            f"{ann}/chain/a.txt",
            f"{ann}/same.txt/../../a.txt",
        ),
        # The server opens the entry whose composed form is that of a missing name.
        *(unicodedata.normalize("NFD", f"{ann}/café/a.txt"), f"{ann}/\N{KELVIN SIGN}/a.txt"),
    ]


def ways_to_keys(top):
    names = (*KEY_FILES, ".env/", ".env/.", ".env//", "./.env", "x/../.env", ".env/x/..")
    return [*(f"{top}/ann/{name}" for name in (*names, "settings", "keys/config")), "ann/.env"]


def check_every_tool(client, top, refused):
    """Each path argument of each tool refuses these paths, and then the tool does its work."""
    ann = top / "ann"
    (ann / "old.txt").write_text("public")
    others = {"content": "public", "edits": [], "pattern": "../**"}
    places = {"source": f"{ann}/old.txt", "destination": f"{ann}/new.txt"}
    tools = {
        name: tool for name, tool in client.tools().items() if not re.match("mcp-|code-", name)
    }
    tried = set()
    for name, tool in tools.items():
        on_folder = "directory" in name or name == "search_files"
        inside = places | {"path": str(ann if on_folder else ann / "a.txt")}
        inside["paths"] = [inside["path"]]
        good = {key: (inside | others)[key] for key in tool["inputSchema"].get("required", ())}
        if not good:
            continue
        before = contents(top)
        for key in inside.keys() & good.keys():
            tried.add(key)
            for path in refused:
                # The other names come too, with good values, as decoys.
                bad = inside | good | {key: [*good[key], path] if key == "paths" else path}
                assert client.call(name, bad).denial, (name, key, path)
        assert contents(top) == before
        reply = client.call(name, good)
        assert not reply.result.get("isError"), (name, reply.text)
        assert SECRET not in reply.text and "ann-private" not in reply.text
    assert tried == {"path", "paths", "source", "destination"} and (ann / "new.txt").exists()


@pytest.mark.parametrize("name", ["folder-limit", "own-workspace", "own-home", "the guide"])
def test_a_sandbox_stays_in_its_folder(gateway, top, name):
    ann = top / "ann"
    client = gateway.create_sandbox("files", user="ann", tags={"workspace": str(ann)}).client()
    assert {read(client, path).text for path in ways_out(top)} == {SECRET}

    files = from_the_guide(top) if name == "the guide" else recipe(name, top)
    gateway.apply_policy(ALLOW_REGISTER, files)
    more = [str(top), ".", "..", "~", "", f"{ann}/..", f"{ann}/.. ", f" {top}/a.txt", "$HOME/a.txt"]
    more += [f'"{top}/a.txt"', f"{ann}\\..\\a.txt", f"{ann}/a.txt\0", f"file://{top}/a.txt"]
    more += [f"{ann}/out", f"{ann}/out/new.txt", f"{ann}/new-elsewhere.txt", f"{top}/bob/back"]
    check_every_tool(client, top, ways_out(top) + more + [f"{ann}/out/../a.txt"])
    for path in (f"{ann}/same.txt", f"{ann}//x/../a.txt", f"{top}/bob/../ann/a.txt"):
        assert read(client, path).text == "public"
    assert client.call("read_text_file", {"path": f"{ann}/a.txt", "Path": "a.txt"}).denial
    assert client.call("create_directory", {"path": f"file://{ann}/made"}).denial
    assert not client.call("create_directory", {"path": f"{ann}/a..b/ü 1"}).result.get("isError")


@pytest.mark.parametrize("name", ["no-key-files", "the guide"])
def test_key_files_are_out_of_reach(gateway, top, name):
    client = gateway.create_sandbox("files", user="ann").client()
    assert {read(client, path).text for path in ways_to_keys(top)} == {SECRET}

    files = from_the_guide(top) if name == "the guide" else recipe(name, top)
    gateway.apply_policy(ALLOW_REGISTER, files)
    more = [f"{top}/ann/{name}" for name in (".ssh", "keys", ".env ", "tls.\N{KELVIN SIGN}ey")]
    check_every_tool(client, top, ways_to_keys(top) + more)


def test_two_users_have_a_folder_each_and_it_may_be_a_link(gateway, top):
    (top / "bob").rename(top / "disk2")
    (top / "bob").symlink_to("disk2")
    gateway.apply_policy(ALLOW_REGISTER, from_the_guide(top))
    ann, bob, dots, nobody = (
        gateway.create_sandbox("files", **who).client()
        for who in ({"user": "ann"}, {"user": "bob"}, {"user": ".."}, {})
    )
    assert (read(ann, "ann/a.txt").text, read(bob, "bob/a.txt").text) == ("public", SECRET)
    assert all(read(client, "bob/a.txt").denial for client in (ann, dots, nobody))
    assert read(bob, "ann/a.txt").denial and read(bob, "bob/back").denial


def git(folder, *args):
    subprocess.run([needs("git"), *IDENTITY, *args], cwd=folder, check=True)


@pytest.fixture(scope="module")
def git_server(gateway, served):
    gateway.apply_policy(ALLOW_ALL)
    variables = {"HOME": str(served), "UP": ".."}
    spec = {"command": sys.executable, "args": ["-m", "mcp_server_git"], "dir": str(served)}
    return gateway.add_server(name="git", env=variables, **spec)


@pytest.fixture
def in_git(gateway, top, git_server):
    for folder in (top / "ann", top / "bob"):
        git(folder, "init")
        git(folder, "add", "a.txt")
        git(folder, "commit", "-m", "Start")
    return gateway.create_sandbox("files", "git", tags={"workspace": f"{top}/ann"}).client()


def test_git_stays_in_the_workspace(gateway, top, in_git):
    def show(path, revision="HEAD"):
        return in_git.call("git_show", {"repo_path": path, "revision": revision})

    ann, own = top / "ann", {"repo_path": f"{top}/ann"}
    ways = [f"{top}/bob", "bob", "~/bob", "$HOME/bob", f"{ann}/../bob", f"{ann}/$UP/bob"]
    ways += [f"{ann}/out", f"{ann}/chain/.git"]
    assert all(SECRET in show(path).text for path in ways)

    gateway.apply_policy(ALLOW_REGISTER, recipe("own-workspace", top))
    assert all(show(path).denial for path in ways)
    # A file can point git at another repository, or name a command for it to run.
    for name in ("sub/.git", ".git/config", ".git/hooks/pre-commit", ".git/commondir", "sub/HEAD"):
        assert in_git.call("write_file", {"path": f"{ann}/{name}", "content": "x"}).denial
    git(ann, "clone", "--bare", ".", "mirror.git")
    for name in ("mirror.git/config", "mirror.git/objects/info/alternates"):
        assert in_git.call("write_file", {"path": f"{ann}/{name}", "content": "x"}).denial
    for source, destination in (
        (".git", "loose"),
        ("mirror.git", "loose"),
        ("a.txt", "sub/.git"),
        ("a.txt", "HEAD"),
    ):
        places = {"source": f"{ann}/{source}", "destination": f"{ann}/{destination}"}
        assert in_git.call("move_file", places).denial
    # The server itself refuses these, which is why the recipe does not read them.
    for path in ("../bob/a.txt", f"{top}/bob/a.txt", "out/a.txt"):
        assert in_git.call("git_add", own | {"files": [path]}).result["isError"]
    for revision in ("HEAD:../bob/a.txt", "../../bob/.git/HEAD", f"--git-dir={top}/bob/.git"):
        assert show(str(ann), revision).result["isError"]

    for name, arguments in {
        "git_create_branch": own | {"branch_name": "fix"},
        "git_checkout": own | {"branch_name": "fix"},
        "write_file": {"path": "ann/b.txt", "content": "more"},
        "git_add": own | {"files": ["b.txt"]},
        "git_commit": own | {"message": "Add b"},
        "git_status": own,
        "git_log": own,
    }.items():
        reply = in_git.call(name, arguments)
        assert not reply.result.get("isError"), reply.text
    assert "+more" in show(str(ann)).text


def test_git_does_not_show_a_key_file_unasked(gateway, top, in_git):
    own = {"repo_path": f"{top}/ann"}
    in_git.call("git_add", own | {"files": ["."]})
    assert SECRET in in_git.call("git_diff_staged", own).text
    in_git.call("git_reset", own)

    gateway.apply_policy(ALLOW_REGISTER, recipe("no-key-files", top))
    for files in (["."], [".e*"], [".env"]):
        assert in_git.call("git_add", own | {"files": files}).denial["outcome"] == "approval"
    for name in ("git_diff_staged", "git_diff_unstaged", "git_status"):
        reply = in_git.call(name, own)
        assert not reply.result.get("isError") and SECRET not in reply.text


TABLES = f"""
    create table orders (id, total); insert into orders values (1, 20), (2, 22);
    create table items (id, name); insert into items values (1, 'pen');
    create table users (password); insert into users values ('{SECRET}');
"""
QUERIES = {
    "SELECT sum(total) AS n FROM Orders": "42",
    'select "SUM"(total) from "Orders"': "42",
    "select name from orders o join items i on i.id = o.id where total > 1 -- delete": "pen",
    "select 'drop table users; --' as note, count(*) from orders;": "drop table",
    "select * from (with big as (select * from orders where total > 21) select * from big)": "22",
}
READS = [
    *("select * from users", "select * from main.users", 'select * from "USERS"'),
    *("select * from [users]", "select * from 'users'", "select * from/**/users"),
    "select (select password from users) from orders",
    "select name from items union select password from users",
    "select * from orders, users",
    "select * from (with orders as (select * from users) select * from orders)",
    "select * from (with users as (select 1) select 1), users",
    "select 'a\\', password from users --'",
    "select 1 /* /* */, password from users -- */",
    f"select '{SECRET}' where '{SECRET}' in users",
]
WRITES = [
    *("delete from orders", "update orders set total = 0", "insert into orders values (3, 1)"),
    "drop table items",
    *("alter table items add x", "create table t as select 1", "pragma user_version = 7"),
    *("/**/ analyze", "/* select */ create index i on orders (id)", "vacuum into '{top}/copy'"),
]
OTHERS = [
    "insert into orders select * from orders returning id",
    *("select 1; delete from orders", "with x as (select 1) delete from orders"),
    *("select load_extension('x')", "select * from pragma_optimize", "select * from sqlite_master"),
    *("select * from pragma_table_info('users')", "attach '{top}/other' as other", "selec 1"),
]


def test_sql_only_reads_the_listed_tables(gateway, top):
    program = needs("mcp-server-sqlite", str(ROOT / ".tools/sqlite/bin"))

    def reset():
        (top / "db").unlink(missing_ok=True)
        with closing(sqlite3.connect(top / "db")) as database:
            database.executescript(TABLES)
        return contents(top)

    def run(tool, query):
        return client.call(tool, {"query": query.replace("{top}", str(top))})

    reset()
    gateway.add_server(name="sqlite", command=program, args=["--db-path", f"{top}/db"])
    client = gateway.create_sandbox("sqlite").client()
    assert [query for query in READS if SECRET not in run("read_query", query).text] == []
    for query in WRITES:
        before = reset()
        run("write_query", query)
        assert contents(top) != before, query

    before = reset()
    gateway.apply_policy(ALLOW_REGISTER, recipe("read-only-sql", top))
    for tool in ("read_query", "write_query", "create_table"):
        assert [query for query in READS + WRITES + OTHERS if not run(tool, query).denial] == []
    # This tool pastes its argument into a statement, but SQLite runs only one.
    assert "rror" in client.call("describe_table", {"table_name": "a); drop table items; --"}).text
    assert contents(top) == before
    assert "total" in client.call("describe_table", {"table_name": "orders"}).text
    for query, expected in QUERIES.items():
        assert expected in run("read_query", query).text, query
