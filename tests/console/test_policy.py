"""Two people who edit the policy at once, and its history."""

import html
import re

import pytest

from gateway import clock
from tests.console.support import POLICY, fields_of, value_of
from tests.harness.scripted import tool
from tests.harness.support import unique

EDIT = "/policy/edit"
CAP = 'forbid (principal, action == MCP::Action::"invokeTool", resource) when {{ 1 > {} }};\n'
BASE = {"policies/a.cedar": POLICY, "policies/cap.cedar": CAP.format(500)}


def put(gateway, files, message=""):
    return gateway.api("PUT", "/policy", {"files": files, "message": message})["revision"]


def in_force(gateway):
    return gateway.api("GET", "/policy")["files"]


def as_form(files):
    return {"path": list(files), "text": [one.replace("\n", "\r\n") for one in files.values()]}


def apply(admin, preview):
    return admin.submit(preview, EDIT, apply=value_of("apply", preview))


@pytest.fixture
def admin(gateway, visitor):
    put(gateway, BASE)
    return visitor("admin")


@pytest.mark.parametrize(
    "theirs",
    [
        BASE | {"policies/theirs.cedar": "// theirs\n"},
        BASE | {"policies/cap.cedar": CAP.format(100)},
        {"policies/a.cedar": POLICY},
    ],
    ids=["added", "changed", "removed"],
)
def test_edits_to_different_files_are_merged_and_shown_before_they_apply(gateway, admin, theirs):
    mine = {"policies/mine.cedar": "// mine\n"}
    preview = admin.submit(admin.read(EDIT), EDIT, **as_form(BASE | mine)).text
    put(gateway, theirs, "Their reason")

    merged = apply(admin, preview).text
    assert "nothing was applied" in merged and "Their reason" in merged
    assert in_force(gateway) == theirs
    assert apply(admin, merged).status_code == 303
    assert in_force(gateway) == theirs | mine


@pytest.mark.parametrize(("choice", "cap"), [("mine", 900), ("theirs", 100)])
def test_a_clash_shows_both_diffs_and_waits_for_a_choice(gateway, admin, choice, cap):
    page, added = admin.read(EDIT), {"policies/theirs.cedar": "// theirs\n"}
    put(gateway, BASE | added | {"policies/cap.cedar": CAP.format(100)}, "Lower the cap")
    clash = admin.submit(page, EDIT, **as_form(BASE | {"policies/cap.cedar": CAP.format(900)}))

    assert clash.status_code == 409 and 'name="apply"' not in clash.text
    assert re.findall(r'class="added">[^<]*&gt; (\d+)', clash.text) == ["100", "900"]
    assert re.search(r"<b>owner</b>.*Lower the cap", clash.text)
    apply(admin, admin.submit(clash.text, EDIT, **{"keep policies/cap.cedar": choice}).text)
    assert in_force(gateway) == BASE | added | {"policies/cap.cedar": CAP.format(cap)}


def test_a_choice_does_not_cover_a_change_that_came_after_it_was_offered(gateway, admin):
    page = admin.read(EDIT)
    put(gateway, BASE | {"policies/cap.cedar": CAP.format(100)})
    clash = admin.submit(page, EDIT, **as_form({"policies/a.cedar": POLICY})).text
    put(gateway, BASE | {"policies/cap.cedar": CAP.format(50)})

    again = admin.submit(clash, EDIT, **{"keep policies/cap.cedar": "mine"})
    assert again.status_code == 409 and "&gt; 50" in again.text


def test_a_clash_that_arises_on_the_clash_page_is_shown_too(gateway, admin):
    page, cap = admin.read(EDIT), "policies/cap.cedar"
    put(gateway, {"policies/a.cedar": POLICY + "// theirs", cap: CAP.format(100)})
    clash = admin.submit(page, EDIT, **as_form(BASE | {cap: CAP.format(900)})).text
    typed = as_form({"policies/a.cedar": POLICY + "// mine", cap: CAP.format(900)})

    again = admin.submit(clash, EDIT, **typed, **{f"keep {cap}": "mine"})
    assert again.status_code == 409 and "// theirs" in again.text


def test_the_same_change_on_both_sides_is_no_clash(gateway, admin):
    page, both = admin.read(EDIT), BASE | {"policies/cap.cedar": CAP.format(100)}
    put(gateway, both)
    assert admin.submit(page, EDIT, **as_form(both)).status_code == 200


def test_a_merge_that_does_not_compile_keeps_both_sides_in_the_form(gateway, admin):
    page = admin.read(EDIT)
    theirs = put(gateway, BASE | {"policies/theirs.cedar": "// theirs\n"})
    refused = admin.submit(page, EDIT, **as_form(BASE | {"policies/mine.cedar": "permit ("})).text

    fields = fields_of(refused, EDIT)
    assert fields["revision"] == [theirs]
    assert {"policies/theirs.cedar", "policies/mine.cedar"} <= set(fields["path"])
    assert "<noscript><pre>permit (</pre>" in refused


def test_a_rollback_first_names_the_sandboxes_that_lose_their_tools(gateway, admin):
    earlier = gateway.api("GET", "/policy")["revision"]
    later = put(gateway, BASE | {"entities/profiles.yaml": "ci: {mode: dynamic}"})
    lost, kept = gateway.create_sandbox(profile="ci"), gateway.create_sandbox()
    path = f"/policy/revisions/{earlier}"
    assert f'href="{path}/roll-back"' in admin.read(path)

    preview = admin.read(f"{path}/roll-back")
    assert f"{lost.name}</a>: its profile ci would no longer exist" in preview
    assert kept.name not in preview
    assert lost.name in gateway.cli("policy", "rollback", earlier, "--dry-run").stdout
    assert gateway.api("GET", "/policy")["revision"] == later
    admin.submit(preview, path, message="It broke the build")
    (event, *_) = gateway.api("GET", "/policy/history")["history"]
    assert (event["revision"], event["message"]) == (earlier, "It broke the build")


def test_old_events_can_be_reached_while_new_ones_come(gateway, admin):
    def messages(page):
        return re.findall(rf"{run} (\d+)", page)

    run, revisions = (
        unique("run"),
        [put(gateway, BASE | {"policies/b.cedar": ""}), put(gateway, BASE)],
    )
    for number in range(32):
        to = {"to": revisions[number % 2], "message": f"{run} {number}"}
        gateway.api("POST", "/policy/rollback", to)
    first = admin.read("/policy")
    put(gateway, BASE | {"policies/c.cedar": ""})
    second = admin.read(re.search(r'href="([^"#]+)[^>]*>Older', first)[1])

    assert messages(first) + messages(second) == [str(number) for number in range(31, -1, -1)]
    assert f"/policy/compare?old={revisions[0]}" in second


def test_any_two_revisions_compare_with_who_changed_each_file(gateway, admin, visitor):
    first, capped = gateway.api("GET", "/policy")["revision"], {"policies/cap.cedar": CAP.format(7)}
    put(gateway, BASE | capped, "Lower the cap")
    last = put(gateway, BASE | capped | {"policies/new.cedar": "// <b>\n"}, "Add a file")

    for old, new, status in ((first, last, "added"), (last, first, "removed")):
        files = gateway.api("GET", "/policy/compare", old=old[:8], new=new)["files"]
        assert [(f["path"], f["status"], [e["message"] for e in f["events"]]) for f in files] == [
            ("policies/cap.cedar", "changed", ["Lower the cap"]),
            ("policies/new.cedar", status, ["Add a file"]),
        ]
    page = visitor("auditor").read(f"/policy/compare?old={first}")
    assert "+// <b>" in html.unescape(page) and "// <b>" not in page and "Lower the cap" in page
    printed = gateway.cli("policy", "compare", first[:8]).stdout
    assert re.search(r"new.cedar\n# owner, .*: Add a file\n@@.*\n\+// <b>", printed)
    assert "was ever in force" in admin.get("/policy/compare?old=nothing").text


def test_a_preview_replays_calls_against_the_revision_in_force(gateway, admin, make_server):
    def preview(text):
        files = as_form({"policies/a.cedar": text})
        return admin.submit(admin.read(EDIT), EDIT, **files, since=since).text

    since = clock.timestamp()
    client = gateway.create_sandbox(gateway.add_server(make_server(tool("a"), tool("b")))).client()
    client.call("a")
    client.call("b")
    no_a = '@id("no-a") @reason("old") forbid (principal, action, resource == MCP::Tool::"a");\n'
    put(gateway, {"policies/a.cedar": POLICY + no_a})

    reworded = preview(POLICY + no_a.replace("old", "new"))
    assert re.search(r"Of 2 calls and \d other decisions?, 0 would change", reworded)
    stricter = preview(POLICY + no_a + no_a.replace('a"', 'b"'))
    assert re.findall(r'data-label="Rule"><code>([^<]+)', stricter) == ["no-b"]
