import json

import pytest

from gateway.errors import Conflict, InvalidInput, LimitExceeded
from gateway.policy.compile.profiles import Profile
from gateway.policy.compile.revision import compile_revision
from gateway.revisions import folder
from gateway.settings import Settings
from tests.policy.support import forbid, permit

RULES, PROFILES, ENTITIES = "policies/a.cedar", "entities/profiles.yaml", "entities/a.json"
TEAM = {"type": "MCP::Team", "id": "a"}
FILES = {
    RULES: f"// é\n{permit()}\n",
    "policies/profiles/ci/b.cedar": forbid() + "\n",
    PROFILES: "ci:\n  mode: static\n",
    ENTITIES: json.dumps([{"uid": TEAM}], indent=2),
}


def saved(top, files, **how):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text, **{"encoding": "utf-8"} | how)
    return folder.normalized(folder.read_folder(top, Settings()))


def test_files_give_one_revision_however_they_were_saved(tmp_path):
    names = ["Policies/a.CEDAR", "Policies/Profiles/ci/b.Cedar", "ENTITIES/Profiles.YAML"]
    files = dict(zip([*names, "ENTITIES/a.JSON"], FILES.values(), strict=True))
    files |= {"Policies/.a.cedar": "draft", "Policies/examples/x.cedar": "", "Policies/a.md": ""}
    read = saved(tmp_path, files, encoding="utf-8-sig", newline="\r\n")
    assert folder.revision_id(read) == folder.revision_id(FILES)
    assert compile_revision(read).findings == []


def test_profile_keys_and_words_have_no_letter_case():
    text = "ci:\n\n  Mode: STATIC\n  servers: All\n  Enforcement: Audit\n  record_arguments: Yes"
    text += "\n  APPROVER: Operator"
    assert compile_revision({PROFILES: text}).profiles["ci"] == Profile(
        "static", None, "audit", True, approver="operator"
    )


def test_an_ambiguous_or_unreadable_folder_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="there twice"):
        folder.normalized({RULES: "", "Policies/a.cedar": ""})
    with pytest.raises(InvalidInput, match="has no policies/"):
        folder.read_folder(tmp_path, Settings())
    with pytest.raises(InvalidInput, match=r"a\.cedar is not UTF-8"):
        saved(tmp_path, {RULES: permit()}, encoding="utf-16")
    with pytest.raises(LimitExceeded, match="MAX_REVISION_BYTES"):
        folder.read_folder(tmp_path, Settings(max_revision_bytes=10))
    (tmp_path / "policies/gone.cedar").symlink_to("nowhere")
    with pytest.raises(InvalidInput, match=r"cannot read .*gone\.cedar"):
        folder.read_folder(tmp_path, Settings())


def test_the_starter_is_never_written_over_a_file(tmp_path):
    first = folder.write_starter(tmp_path)[0]
    first.write_text("mine")
    with pytest.raises(Conflict):
        folder.write_starter(tmp_path)
    assert first.read_text() == "mine"


def entities(**entity):
    return f"[\n{json.dumps({'uid': TEAM} | entity)}\n]"


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        (RULES, "// a;\npermit (\n principal,\n acton == ,\n resource\n);", ":4: syntax error"),
        (
            RULES,
            f"{permit()[:-1]}\n{permit()}",
            ':1: syntax error: a ";" is missing',
        ),
        (RULES, permit("resource.name == \u201ca\u201d"), "use straight quotes"),
        (
            RULES,
            "\n" + permit(action="invoketool"),
            ':2: unknown action "invoketool"; did you mean',
        ),
        (RULES, f'@requireapproval("x") {permit()}', 'did you mean "requireApproval"'),
        (RULES, f'@requireApproval("x") {forbid()}', "does nothing on a forbid"),
        (RULES, f'@approver("operator") {permit()}', "does nothing alone"),
        (RULES, f'@id("a") {permit()}\n@id("a") {permit()}', ':2: @id("a") is already used'),
        (RULES, "permit (principal == ?principal, action, resource);", "templates are never"),
        ("policies/team/a.cedar", forbid(), "would not be loaded"),
        ("policies/a.cedar.txt", forbid(), "would not be loaded"),
        ("policies/profiles/Default/a.cedar", forbid(), 'did you mean "default"'),
        (PROFILES, "ci:\n  mod: static", ':2: ci: unknown key "mod"; did you mean "mode"'),
        (PROFILES, "ci:\n  mode: fixed", ":2: ci.mode: must be static or dynamic"),
        (PROFILES, "ci:\n  servers: docs", ":2: ci.servers: must be `all` or a list"),
        (PROFILES, "ci:\n  record_arguments: 2", ":2: ci.record_arguments: must be true or false"),
        (
            PROFILES,
            "ci:\n  approver: ann",
            ':2: ci.approver: must be client or operator, not "ann"',
        ),
        (PROFILES, "ci:\n  approver:", ":2: ci.approver: has no value"),
        (PROFILES, "ci:\n  approvers: operator", 'did you mean "approver"'),
        (PROFILES, "ci:\nci:", ':2: "ci" is given twice'),
        (PROFILES, "ci:\n\tmode: static", ":2: not valid YAML"),
        (PROFILES, "- ci", ":1: must be a mapping"),
        (ENTITIES, "[\n{,}]", ":2: not valid JSON"),
        (ENTITIES, "{}", ":1: must be a JSON array"),
        (ENTITIES, entities(parent=[]), ':2: [0]: unknown key "parent"; did you mean "parents"'),
        (ENTITIES, entities(uid="a"), ":2: [0].uid: must look like"),
        (ENTITIES, entities(uid=TEAM | {"type": "Team"}), 'did you mean "MCP::Team"'),
        (ENTITIES, entities(attrs={"limit": 1.5}), ":2: [0].attrs.limit: is not a Cedar value"),
        (
            ENTITIES,
            entities(parents=[TEAM | {"type": "MCP::User"}]),
            ":2: [0].parents: a MCP::Team",
        ),
        (ENTITIES, json.dumps([{"uid": TEAM}] * 2), "is already declared at entities/a.json:1"),
        (ENTITIES, entities(parents=[TEAM]), ":2: the parents form a cycle"),
    ],
)
def test_a_mistake_names_its_file_and_place(file, text, expected):
    (finding,) = compile_revision({file: text}).errors
    assert finding.file == file
    assert expected in str(finding)
