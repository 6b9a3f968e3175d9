"""What rules see of each kind, and what is unusable."""

import os
from types import SimpleNamespace

import pytest

from gateway.gate.symlinks import resolver_for
from gateway.policy.kinds import Unreadable, command, email, path, sql, url

LOCAL = SimpleNamespace(definition=SimpleNamespace(command="server"))
PARSERS = {
    "path": lambda text: [record for record, _ in path.parse(text, "/base", None)],
    "url": lambda text: [url.parse(text)],
    "email": email.parse,
    "command": command.parse,
    **{name: lambda text, name=name: sql.parse(text, name) for name in sql.dialects()},
}
LOOPBACK = {"host": "127.0.0.1", "domains": [], "ip": {"__extn": {"fn": "ip", "arg": "127.0.0.1"}}}
READ = [
    (
        "path",
        "/a//b/./../C.Tar.GZ/",
        {"text": "/a/C.Tar.GZ", "extension": "gz", "name": "C.Tar.GZ"},
    ),
    ("path", "a/.env/.", {"within": ["/", "/base", "/base/a", "/base/a/.env"], "extension": ""}),
    ("path", "/../..", {"text": "/", "name": "", "parts": [], "within": ["/"]}),
    ("path", "file:///a/b%20c", {"text": "/a/b c"}),
    ("path", "routes/$id/[...slug].tsx", {"parts": ["base", "routes", "$id", "[...slug].tsx"]}),
    ("path", "/cafe\u0301", {"text": "/cafe\u0301"}, {"text": "/caf\u00e9"}),
    (
        "url",
        "HTTPS://A.Acme.test./x/../%61%3f?q#f",
        {"scheme": "https", "port": 443, "path": "/a%3F", "hasQuery": True},
    ),
    ("url", "https://a.test/a%2fb", {"path": "/a%2Fb"}),
    (
        "url",
        "http://a.b.test:81#?q",
        {"domains": ["a.b.test", "b.test", "test"], "hasQuery": False},
    ),
    ("url", "s3://bucket/key", {"host": "bucket", "port": 0}),
    *(
        ("url", text, LOOPBACK)
        for text in (
            *("http://2130706433", "http://0x7f.1./", "gopher://0177.0.0.1:1"),
            *("http://[::ffff:7f00:1]", "http://[64:ff9b::127.0.0.1]", "http://[2002:7f00:1::]"),
        )
    ),
    ("url", "http://[0::1]:80/", {"host": "::1", "port": 80}),
    (
        "email",
        '"Doe, J" <J@Mail.Acme.test>; b@c.test (B\u00f6b),',
        {"address": "j@mail.acme.test", "domains": ["mail.acme.test", "acme.test", "test"]},
        {"domain": "c.test"},
    ),
    ("email", " "),
    (
        "command",
        "git  commit -m 'a b' -rf --x=1 -- *.py",
        {"program": "git", "flags": ["-m", "-rf", "-r", "-f", "--x"]},
    ),
    ("command", 'g"it" a\\ b', {"prefixes": ["git", "git 'a b'"], "words": ["git", "a b"]}),
    ("command", "a; b && c || d 2>&1 | e >/dev/null\nf # g", *({"program": p} for p in "abcdef")),
    ("command", "find . -exec wc {} \\; \\\n -name 'a$'", {"program": "find"}),
    (
        "postgres",
        'SELECT Count(*), now(), s.f(a)::varchar(3) FROM Public.Orders, "Big"; DELETE FROM a;',
        {"tables": ["Big", "public.orders"], "functions": ["count", "f", "now", "s.f"]},
        {"kind": "delete", "readOnly": False, "tables": ["a"]},
    ),
    ("postgres", "with a as (select * from a), b as (select * from a) table b", {"tables": ["a"]}),
    ("postgres", "select (with a as (select 1) select * from a) from a", {"tables": ["a"]}),
    ("postgres", "with a as (select 1) delete from a", {"tables": ["a"]}),
    ("postgres", "with recursive a as (select 1 union select * from a) table a", {"tables": []}),
    ("sqlite", 'select "Abs"(a) from "Users"', {"tables": ["users"], "functions": ["abs"]}),
    ("mysql", "with A as (select 1) select * from a", {"tables": ["a"]}),
    ("postgres", "select ('a').pg_read_file", {"functions": ["pg_read_file"]}),
    ("postgres", "select x.pg_sleep from abs(1) x", {"functions": ["abs", "pg_sleep"]}),
    ("postgres", "drop table a", {"kind": "other", "readOnly": False}),
    *(
        (dialect, text, {"kind": "select", "readOnly": False})
        for dialect, text in [
            ("postgres", "select * from (select * from a for update) b"),
            ("postgres", "select * into b from a"),
            ("postgres", "with b as (update a set c = 1 returning *) select 1"),
            ("mysql", "select @a := 1"),
        ]
    ),
]
UNUSABLE = {
    "path": {
        "is empty": [""],
        "starts with": ["~/a", "~ann", "$HOME/a"],
        "backslash or a control": ["a\\b", "a\0", "a\n", "file:///a%5Cb"],
        "spaces or quotes": [" /a", "/a\u00a0", '"/a"', "'/a", "/a /", "\ufeff/a"],
        "URI other than": ["http://a/b", "file://host/a", "file:a", "C:/a"],
        "file URI with": ["file:///a?b", "file:///a#b", "file:///%2e%2e/a", "file:///a/../b"],
        "a variable could": ["/a/..$HOME/../b"],
        "folders deep": ["/a" * 129],
        "more than 255 bytes": ["a" * 256, "/a" + "\u0301" * 128 + "/.."],
    },
    "url": {
        "form scheme://host": ["acme.test/a", "//acme.test", "https:acme.test", "file:///a"],
        "a backslash, a space": ["https://a\\@b", "https://a/ b", "https://a\n"],
        "user@": ["https://a@b", "https://a:b@c"],
        "plain ASCII": ["https://%61", "https://b\u00fccher.test", "https://a;.b", "https://a..b"],
        "resolve differently": [
            *("https://a/%2e%2e/b", "https://a/..%2Fb", "https://a/..;/b"),
            *("https://a/b//../c", "https://a/b/;x/..", "https://a/b/%2F/../c"),
        ],
        "not a valid URL": ["https://a:65536", "https://a.1"],
        "others for a name": ["http://0x.1"],
    },
    "email": {
        "line break": ["a@b.test\nBcc: c@d.test", "a@b.test\u2028"],
        "quoted local part": ['"a"@b.test', "a%b.test@c.test", "a!b@c.test"],
        "encoded word": ["=?utf-8?q?a=40b?=@c.test"],
        "not a list of": [
            *("a", "a@b@c", "a@b.test c@d.test", "a@b.test <c@d.test>", "g: a@b.test;"),
            *("a@[127.0.0.1]", "a@b.test.", "\u212a@b.test", '"a@b.test," <c@d.test>'),
        ],
    },
    "command": {
        "variable, a substitution": [
            "a $b",
            'a "$(b)"',
            "a `b`",
            "a {b,c}",
            "a <(b)",
            "a ~",
            "a $'b'",
        ],
        "an assignment": ["A=1 b", "a=1", "export A=1"],
        "control flow": ["(a)", "{ a; }", "if a; then b; fi", "! a", "time a", "a() { b; }"],
        "background": ["a & b"],
        "redirection": ["a > b", "a < b", "a >/dev/null b", "a <<E\nb\nE", "a <<< b", "a >&2"],
        "not a plain": ["a 'b", "a &&", "a b\n\\c", "a\\\nb"],
        "control character": ["a\rb"],
        "more than 1,000": ["a|" * 1001 + ")"],
    },
    "postgres": {
        "fully parsed": [
            *("selec nonsense", "explain analyze delete from a", "select 1 from", "do $$ $$"),
            "select " + "array[" * 20 + "1" + "]" * 20,
            "select " + "not " * 5000 + "1",
        ],
        "unusual comment": ["select 1 /* /* */ */", "select 1 {# a #}", "select 1 -- a\r, 2"],
        "backslash before a quote": ["select E'\\''"],
        "nest more than": ["select " + "(" * 25 + "1" + ")" * 25],
        "tokens": ["select " + "1," * 5000 + "1"],
    },
    "mysql": {"executable": ["select 1 /*! , 2 */", "select 1 /*M! , 2 */", "select /*+ a */ 1"]},
    "sqlite": {"fully parsed": ["select 1 where 1 in users", "select $a('), 2 --')"]},
    "tsql": {"fully parsed": ["select 1 delete from a"]},
}


@pytest.mark.parametrize("case", READ, ids=lambda case: f"{case[0]} {case[1]}")
def test_what_rules_see(case):
    kind, text, *expected = case
    pairs = zip(PARSERS[kind](text), expected, strict=True)
    assert [{key: record[key] for key in fields} for record, fields in pairs] == expected


@pytest.mark.parametrize(
    ("kind", "cause"), [(kind, cause) for kind, causes in UNUSABLE.items() for cause in causes]
)
def test_what_is_unusable(kind, cause, caplog):
    for text in UNUSABLE[kind][cause]:
        with pytest.raises(Unreadable, match=cause):
            pytest.fail(f"{text!r} was read as {PARSERS[kind](text)}")
    assert caplog.records == []  # sqlglot's warnings would quote the statement.


def places(text):
    return [record for record, _ in path.parse(str(text), None, resolver_for(LOCAL))]


def test_a_workspace_that_is_a_link_holds_its_files_but_not_what_they_link_to(tmp_path):
    (tmp_path / "real").mkdir()
    (workspace := tmp_path / "workspace").symlink_to("real")
    (workspace / "out").symlink_to(tmp_path / "secret")
    assert all(str(workspace) in one["within"] for one in places(workspace / "new/file"))
    assert [str(workspace) in one["within"] for one in places(workspace / "out")] == [
        *(True, False, True)  # As written, where it leads, and the link itself.
    ]


@pytest.mark.parametrize(("name", "typed"), [("caf\u00e9", "cafe\u0301"), ("\u212a", "K")])
def test_a_link_is_found_under_an_equivalent_spelling(tmp_path, name, typed):
    (tmp_path / name).symlink_to("/elsewhere")
    assert "/elsewhere/a" in [one["text"] for one in places(tmp_path / typed / "a")]


def test_links_that_cannot_be_followed_to_the_end_are_unusable(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "own").symlink_to("/proc/self/cwd")
    (tmp_path / "bytes").symlink_to(os.fsdecode(b"\xff"))
    deep = tmp_path
    for _ in range(17):  # Each step is short, but the real path grows past PATH_MAX.
        (deep / ("d" * 250)).mkdir()
        (deep := deep / "s").symlink_to("d" * 250)
    (deep / "out").symlink_to("/etc")
    for start in (tmp_path / "loop", tmp_path / "own", tmp_path / "bytes", deep / "out"):
        with pytest.raises(Unreadable, match="links that cannot be followed"):
            places(start / "a")


def test_the_folders_that_are_remembered_for_a_call_are_limited(tmp_path):
    real_path = resolver_for(LOCAL)
    with pytest.raises(OSError, match="too many folders"):
        for number in range(10):
            real_path(f"{tmp_path}/{number}" + "/a" * 1500)


def test_links_are_not_followed_for_a_remote_server():
    assert resolver_for(SimpleNamespace(definition=SimpleNamespace(command=""))) is None
