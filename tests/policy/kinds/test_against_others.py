"""Each parser against an independent reader, on seeded random input. Where they differ, we refuse.

Set KIND_EXAMPLES and KIND_SEED for a longer run.
"""

import json
import os
import random
import socket
import sqlite3
import subprocess
from contextlib import closing, suppress
from email.headerregistry import HeaderRegistry
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urljoin, urlsplit

import pytest

from gateway.gate.symlinks import resolver_for
from gateway.policy.kinds import Unreadable, command, email, path, sql, url
from tests.harness.support import needs

EXAMPLES = int(os.environ.get("KIND_EXAMPLES", "3000"))
LOCAL = SimpleNamespace(definition=SimpleNamespace(command="server"))


@pytest.fixture
def chance():
    return random.Random(int(os.environ.get("KIND_SEED", "1")))


def mutated(chance, samples, pieces, count=EXAMPLES):
    """Each is a sample with up to three pieces put in, or put in place of a character."""
    for _ in range(count):
        text = chance.choice(samples)
        for _ in range(chance.randint(0, 3)):
            at = chance.randint(0, len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randint(0, 1) :]
        yield text


def accepted(parse, texts):
    """What was parsed, by text. Enough must pass, and enough must not, for the test to tell."""
    texts, found = set(texts), {}
    for text in sorted(texts):
        with suppress(Unreadable):
            found[text] = parse(text)
    assert 100 < len(found) < len(texts)
    return found


def test_paths_against_realpath(chance, tmp_path):
    top = tmp_path.resolve()
    for folder in ("a/b/c", "d"):
        (top / folder).mkdir(parents=True)
    (top / "d/f").touch()
    links = {"a/up": "..", "a/b/out": top / "d", "d/in": "../a/b/c", "chain": "a/b/out/in"}
    for name, target in (links | {"d/gone": "nowhere/x", "loop": "loop", "a/f": "../d/f"}).items():
        (top / name).symlink_to(target)
    names = [*"abcdf", "up", "out", "in", "chain", "gone", "loop", ".", "..", "..", "", "x y"]
    texts = ("/".join(chance.choices(names, k=chance.randint(1, 6))) for _ in range(EXAMPLES))

    def parse(text):
        return [record for record, _ in path.parse(text, str(top), resolver_for(LOCAL))]

    for text, (written, *others) in accepted(parse, texts).items():
        whole = "/" + str(text if text[0] == "/" else f"{top}/{text}").lstrip("/")
        assert written["text"] == os.path.normpath(whole)
        real = {os.path.realpath(whole), os.path.realpath(written["text"])}
        assert real <= {record["text"] for record in (written, *others)}, text
        for record in others:
            inside = (os.path.realpath(folder) for folder in record["within"][:-1])
            place = Path(record["text"])
            assert all(place.is_relative_to(one) or place.is_symlink() for one in inside), text


URLS = [
    *("https://acme.test/a/b?q=1#f", "http://Docs.acme.test.:8080/a/../b", "ftp://127.0.0.1/"),
    *("http://0x7f.1/", "http://2130706433", "wss://[::1]:1/a", "http://[::ffff:10.0.0.1]/%41"),
]
URL_PIECES = [
    *"@\\/:#?.%[]; \t\n0x9aA_-\u00df\u3002\u212a",
    "%2e",
    "%2F",
    "..",
    "//",
    "xn--",
    ":80",
]
NODE_URLS = """
const texts = JSON.parse(require("fs").readFileSync(0));
console.log(JSON.stringify(texts.map(text => {
  const url = new URL(text);
  return [url.protocol, url.hostname, url.port, url.pathname, url.search];
})));
"""


def same_host(ours, theirs):
    """As a resolver would take the name. It only parses, and looks nothing up."""
    theirs = theirs.strip("[]").lower().removesuffix(".")
    with suppress(OSError):
        theirs = socket.inet_ntoa(socket.inet_aton(theirs))
    if ":" in theirs:
        address = ip_address(theirs)
        return ours in (str(address), str(ip_address(address.packed[-4:])), str(address.sixtofour))
    return ours == theirs


def test_urls_against_urllib_and_node(chance):
    found = accepted(url.parse, mutated(chance, URLS, URL_PIECES))
    for text, ours in found.items():
        theirs = urlsplit(text)
        assert same_host(ours["host"], theirs.hostname), text
        assert (ours["scheme"], ours["hasQuery"]) == (theirs.scheme, bool(theirs.query)), text
        assert theirs.port in (None, ours["port"]), text
        if "//" not in theirs.path and ";" not in theirs.path:  # `urljoin` rewrites these.
            resolved = urlsplit(urljoin("http://h/", f"./.{theirs.path}")).path
            assert unquote(ours["path"]) == unquote(resolved), text

    web = [text for text, one in found.items() if one["scheme"] in ("http", "https", "ftp", "wss")]
    given = {"input": json.dumps(web), "capture_output": True, "text": True}
    answers = json.loads(
        subprocess.run([needs("node"), "-e", NODE_URLS], check=True, **given).stdout
    )
    for text, (scheme, host, port, pathname, query) in zip(web, answers, strict=True):
        ours = found[text]
        assert same_host(ours["host"], host), text
        assert (f"{ours['scheme']}:", ours["hasQuery"]) == (scheme, bool(query)), text
        assert port in ("", str(ours["port"])) and unquote(ours["path"]) == unquote(pathname), text


ADDRESSES = ["a@b.test", "Ann <a@B.test>, c@d.test", '"Doe, J" <j@d.test>', "a@b.test (Ann), e@f.g"]
ADDRESS_PIECES = [*'"<>(),:@\\ .%!\t\n[]', "x@y.test", "<x@y.test>", "=?utf-8?q?=40?="]


def test_addresses_against_the_header_parser(chance):
    texts = mutated(chance, ADDRESSES, ADDRESS_PIECES, 3 * EXAMPLES)  # Most are refused.
    for text, ours in accepted(email.parse, texts).items():
        try:
            theirs = HeaderRegistry()("To", text).addresses
        except (AttributeError, IndexError):  # It fails on some odd names, and so sends nothing.
            continue
        assert [one["address"] for one in ours] == [one.addr_spec.lower() for one in theirs], text


LINES = [
    *("p a b", "p 'a b' \"c d\" e\\ f", "p a; q b\nr c", "p -x 2>&1 | q >/dev/null"),
    *("p a && q b || r c", "p *.py {} a=b HEAD~1 # c", 'p "a\\"b\\$" \\\n c'),
]
LINE_PIECES = [
    *"'\"\\ \t\n\r;&|<>(){}[]$`#~!=,*2a\u00a0\u00e9",
    *("\\\n", "..", "==", "=~", "$x", "&&", "2>&1", ">/dev/null", "time ", "\n\\", "''"),
]
# No program can be found, so each command ends up in this handler, which gives its words to printf.
BASH = r"""
set -f; PATH=/nowhere
command_not_found_handle() {
  printf -v words '%s\1' "$@"
  printf '%s\2' "${words//$'\n'/$'\3'}" >&9  # In one write, since a pipeline runs all at once.
  return $status
}
while IFS= read -r -d '' line; do
  for status in 0 1; do (eval "$line") 9>&1 >/dev/null 2>&1 </dev/null; printf '\0'; done
done
"""


def test_commands_against_bash(chance, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "record", list)  # To compare the words in their order.
    found = accepted(command.parse, mutated(chance, LINES, LINE_PIECES, EXAMPLES // 2))
    given = {"input": "".join(f"{line}\0" for line in found).encode(), "capture_output": True}
    done = subprocess.run([needs("bash"), "-c", BASH], cwd=tmp_path, check=True, **given)
    runs = iter(done.stdout.decode().replace("\3", "\n").split("\0"))
    for line, ours in found.items():
        for run in (next(runs), next(runs)):
            theirs = [one.split("\1")[:-1] for one in run.split("\2")[:-1]]
            assert all(words in ours for words in theirs), line
            is_found = any("/" in words[0] or words[0] in (".", ":") for words in ours)
            assert "&&" in line or "||" in line or is_found or sorted(theirs) == sorted(ours), line
    assert list(tmp_path.iterdir()) == []


QUERIES = [
    "select a , lower ( b ) from t where b = 'x' ",
    "select * from t join u using ( a ) where a in ( select a from v ) ",
    "with c as ( select a from u ) select count ( * ) from c ; select 1 ",
    "with u as ( select 1 as a ) delete from t where a in ( select a from u ) ",
    "with recursive c ( a ) as ( select a from v union select a from c ) select * from c ",
    "insert into t select * from u returning a ",
    "select 'a' /* , ( select a from u ) */ -- ; update t set a = 1 \n ",
    'select [a] , `b` from "t" order by abs ( a ) ',
]
SQL_PIECES = [
    *"'\"`[]();,.\\\n\r#@$",
    *("--", "/*", "*/", "''", "t", "u", "c", "main.", "in", "as", "not", "not indexed", "x'00'"),
    *("; delete from t", "; pragma user_version = 1", "( select a from v )", "hex ( a )", "from u"),
    *("with t as ( select 1 as a )", "union select a from v", "in v", "replace", "values ( 1 )"),
]
READS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}


def sql_texts(chance):
    for _ in range(EXAMPLES):
        words = chance.choice(QUERIES).split(" ")
        for _ in range(chance.randint(0, 3)):
            at = chance.randrange(len(words))
            words[at : at + chance.randint(0, 1)] = [chance.choice(SQL_PIECES)]
        yield "".join(word + chance.choice((" ",) * 9 + ("",)) for word in words)


def test_sql_against_sqlites_authorizer(chance):
    def authorize(action, first, second, schema, _view):
        seen.append((action, first, second, schema))
        return sqlite3.SQLITE_OK if action in READS else sqlite3.SQLITE_IGNORE

    writes = 0
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("create table t(a, b); create table u(a, b); create table v(a)")
        for text, ours in accepted(
            lambda text: sql.parse(text, "sqlite"), sql_texts(chance)
        ).items():
            seen = []
            database.set_authorizer(authorize)
            database.set_progress_handler(lambda: 1, 10_000)
            with suppress(sqlite3.Error):
                database.executescript(text)
            if any(action not in READS for action, *_ in seen):
                writes += 1
                assert not all(one["readOnly"] for one in ours), text
            tables = {name.lower().removeprefix("main.") for one in ours for name in one["tables"]}
            functions = {name.lower() for one in ours for name in one["functions"]}
            for action, table, function, schema in seen:
                if action == sqlite3.SQLITE_READ and schema and table in ("t", "u", "v"):
                    assert table in tables, text
                if action == sqlite3.SQLITE_FUNCTION:
                    assert function.lower() in functions, text
    assert writes > EXAMPLES / 100
