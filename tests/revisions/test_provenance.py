"""The message and the source of a revision."""

from contextlib import closing

import pytest

from gateway.policy.compile.findings import Rejected
from gateway.revisions import provenance
from tests.audit.test_schema import VALIDATOR
from tests.console.support import MARKUP, Visitor
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.support import wait_for
from tests.revisions.test_reload import history, write


def stated(event):
    return event["message"], event["source"]


def test_they_are_recorded_and_shown_but_are_no_part_of_the_id(gateway, tmp_path):
    message = f"Allow \x1b[2J{MARKUP}\n\nBecause."
    write(tmp_path, ALLOW_ALL)
    first = gateway.cli_json("policy", "apply", tmp_path, "--message", message, "--source", "abc1")
    again = gateway.cli_json("policy", "apply", tmp_path, "-m", "other")
    assert (again["revision"], again["changed"]) == (first["revision"], False)
    write(tmp_path, "oops")
    gateway.cli("policy", "apply", tmp_path, "--source", "bad2", status=1)
    gateway.apply_policy(ALLOW_REGISTER)
    gateway.cli("policy", "rollback", first["revision"], "--message", "Undo")

    expected = [("Undo", ""), ("", ""), ("", "bad2"), (message, "abc1")]
    assert list(map(stated, history(gateway)[:4])) == expected
    assert [len(event["findings"]) for event in history(gateway)[:4]] == [0, 0, 1, 0]
    records = gateway.records("policy_sync")[:-5:-1]
    assert [stated({"message": "", "source": ""} | r["policy_sync"]) for r in records] == expected
    assert all(map(VALIDATOR.is_valid, records))
    shown = gateway.cli("policy", "history").stdout
    assert f"abc1    Allow \\x1b[2J{MARKUP}..." in shown and "\x1b" not in shown
    with closing((visitor := Visitor(gateway)).http):
        visitor.sign_in(gateway.owner_token)
        for page in (visitor.read("/policy"), visitor.read("/audit/report")):
            assert "Because." in page and "abc1" in page
            assert MARKUP not in page and "\x1b" not in page


def test_they_are_bounded_and_hold_no_secret(gateway):
    body = {"files": {"policies/a.cedar": ALLOW_ALL + "// new"}}
    for field, text in (("message", "x" * 2001), ("source", "x" * 257), ("source", "a\nb")):
        assert gateway.admin.put("/policy", json=body | {field: text}).json()["field"] == field

    gateway.api("PUT", "/policy", body | {"source": "https://ci:hunter2x@git.example.com/a.git"})

    assert history(gateway)[0]["source"] == "https://ci:[masked: secret]@git.example.com/a.git"


def test_a_followed_folder_gives_them_in_a_file(make_gateway, tmp_path):
    def newest(count):
        wait_for(lambda: len(history(gateway)) >= count, "the reload")
        assert len(history(gateway)) == count
        return history(gateway)[0]

    file = tmp_path / "change.yaml"
    file.write_text("message: First\nsource: 0123\n")
    write(tmp_path, ALLOW_ALL)
    gateway = make_gateway().start("--config", tmp_path)
    first = newest(1)
    assert stated(first) == ("First", "0123")

    file.write_text("source: only this file\n")
    gateway.restart("--config", tmp_path)
    assert newest(1) == first

    write(tmp_path, ALLOW_REGISTER)
    file.write_text("source: second\n")
    assert stated(newest(2)) == ("", "second")

    write(tmp_path, ALLOW_ALL + "// Nobody updated the file.")
    assert stated(newest(3)) == ("", "")
    assert "change.yaml is left out" in gateway.output()

    file.write_text("source: x\nmessage: a: b\n")
    [finding] = newest(4)["findings"]
    assert (finding["file"], finding["line"]) == ("change.yaml", 2)
    file.write_text("message: Mended\n")
    assert (newest(5)["status"], newest(5)["message"]) == ("applied", "Mended")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"mesage: a", 'change.yaml:1: unknown key "mesage"; did you mean "message"?'),
        (b"\nsource: [a]", "change.yaml:2: source: must be a single value"),
        (b"source: a\nmessage: " + b"x" * 2001, "change.yaml:2: the message has 2,001 characters"),
        (b"just text", "change.yaml:1: must be a mapping"),
        ("source: é".encode("utf-16"), "change.yaml: is not UTF-8"),
        (b"#" * 40_000, "change.yaml: is larger than"),
    ],
    ids=range(6),
)
def test_a_malformed_file_is_named(tmp_path, content, problem):
    (tmp_path / "change.yaml").write_bytes(content)
    with pytest.raises(Rejected) as rejection:
        provenance.read(tmp_path)
    assert str(rejection.value).startswith(problem)


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "change.yaml").write_bytes(
        "\ufeffSource: 1e3\r\nMessage: |\r\n  a\r\n  b\r\n".encode()
    )
    assert provenance.read(tmp_path) == provenance.Provenance("a\nb", "1e3")
