"""Show, exports, the report and following, on what a real gateway recorded."""

import csv
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

from gateway.audit.records import decider_text
from gateway.cli.audit.layout import details_lines, record_table
from gateway.reporting import ocsf, spreadsheet
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.reporting.support import call

RULE = """@id("payments") @requireApproval("it moves money")
permit (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"pay");"""
FORGED = '=1+1\r\n99  forged\x1b[2K\x00\x85\u2028\u202e<script>alert("x")</script>'


@pytest.fixture(scope="module")
def story(gateway, make_server):
    revision = gateway.apply_policy(ALLOW_ALL + RULE)["revision"]
    server = gateway.add_server(make_server(tool("pay"), tool("read"), tool("break", "fail")))
    sandbox = gateway.create_sandbox(server, user="ada")
    client = sandbox.client()
    client.tools()
    approval = client.call("pay").denial["approval_id"]
    gateway.api("POST", f"/approvals/{approval}/approve")
    client.call("pay")
    client.call("break")
    client.call(FORGED)
    client.call("mcp-exec", {"name": "read", "arguments": {}})
    gateway.admin.get("/servers", headers={"Authorization": "Bearer wrong"})
    gateway.apply_policy(ALLOW_ALL + RULE.replace("moves money", "is new"))
    calls = sandbox.records("tool_invocation")
    return SimpleNamespace(sandbox=sandbox, approval=approval, calls=calls, revision=revision)


def test_show_joins_a_call_with_its_approval_outcome_and_old_rule(gateway, story):
    trail = gateway.api("GET", f"/audit/records/{story.approval}")
    paid = trail["call"]
    assert (paid["record"], paid["result"]) == (story.calls[1], "ok")
    steps = [entry["decision"].rpartition("_")[2] for entry in trail["approval"]]
    assert steps == ["REQUIRED", "ALLOW", "ALLOW"]
    assert trail["rules"] == [{"file": "policies/test.cedar", "line": 2, "text": RULE}]
    for same in (paid["record"]["audit_event_id"].upper(), paid["outcome"]["seq"]):
        assert gateway.api("GET", f"/audit/records/{same}") == trail
    printed = gateway.cli("audit", "show", paid["record"]["seq"]).stdout
    assert all(part in printed for part in (*RULE.splitlines(), "owner (operator)", "ok after"))


def test_show_gives_inner_calls_and_parents(gateway, story):
    outer, inner = story.calls[-2:]
    trail = gateway.api("GET", f"/audit/records/{outer['seq']}")
    assert [(one["record"], one["result"]) for one in trail["call"]["inner"]] == [(inner, "ok")]
    assert inner["resource_id"].replace(":", "/") in details_lines(trail)[-1]
    trail = gateway.api("GET", f"/audit/records/{inner['seq']}")
    assert trail["parents"] == [outer]
    assert [rule["text"] for rule in trail["rules"]] == [ALLOW_ALL.strip()]


@pytest.mark.parametrize("reference", ["0", "9" * 30, "f" * 16, "%25", "%00", "٣"])
def test_show_names_an_unknown_id(gateway, reference):
    response = gateway.admin.get(f"/audit/records/{reference}")
    assert response.status_code == 404
    assert "has no record" in response.json()["detail"]


def test_ocsf_events_fit_the_published_schema(gateway, story):
    published = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=ocsf.VERSION))
    schema = Draft202012Validator(published.get_class_schema("api_activity", ["security_control"]))
    response = gateway.admin.get("/audit/export", params={"format": "ocsf"})
    events = {one["metadata"]["sequence"]: one for one in map(json.loads, response.iter_lines())}
    assert response.headers["Cedargate-Proof"] == "false"
    assert list(events) == list(range(1, int(response.headers["Cedargate-Lines"]) + 1))
    for event in events.values():
        schema.validate(event)
    assert not schema.is_valid(events[1] | {"actor": {}})
    dispositions = [events[entry["seq"]]["disposition"] for entry in story.calls[:4]]
    assert dispositions == ["Challenge", "Approved", "Allowed", "Blocked"]
    ended = [one["status"] for one in events.values() if "status_code" in one]
    assert ended[:2] == ["Success", "Failure"]


def test_a_name_cannot_forge_a_line(gateway, story):
    found = gateway.api("GET", "/audit/records", tool=FORGED)
    (entry,) = found["records"]
    assert entry["resource_id"] == FORGED
    assert len(record_table(found)) == 2
    for command in (["log", "--decision", "deny"], ["show", entry["seq"]]):
        lines = gateway.cli("audit", *command).stdout.split("\n")
        assert any("forged" in line for line in lines)
        assert all(line.isprintable() and not line.strip().startswith("99") for line in lines)
    for form, count in (("jsonl", 1), ("ocsf", 1), ("csv", 2)):
        lines = gateway.export(tool=FORGED, format=form).decode("utf-8-sig").splitlines()
        assert len(lines) == count
        assert all(line.isprintable() for line in lines)
    assert "forged" not in gateway.output()


def test_a_csv_export_says_that_it_is_no_proof(gateway, story, tmp_path):
    file = tmp_path / "calls.csv"
    filters = ("--sandbox", story.sandbox.name, "--type", "Tool-Invocation")
    done = gateway.cli("audit", "export", "--format", "CSV", *filters, "-o", file)
    assert "no proof" in done.stderr
    rows = list(csv.DictReader(io.StringIO(file.read_text("utf-8-sig"))))
    assert [int(row["seq"]) for row in rows] == [entry["seq"] for entry in story.calls]
    assert (rows[1]["decision"], rows[1]["decided_by"]) == ("approval_allow", "owner")
    assert rows[3]["tool"].startswith("'=1+1")


@pytest.mark.parametrize(
    "name", ["=A1", "+1", "-1", "@SUM(1)", "  =A1", "\t=A1", "a;=A1;", 'a",=1']
)
@pytest.mark.parametrize("delimiter", ",;")
def test_no_cell_is_a_formula(name, delimiter):
    (row,) = csv.reader([spreadsheet.rows([call(tool=name)])], delimiter=delimiter)
    assert not [cell for cell in row if cell.strip().startswith(tuple("=+-@"))]


def test_the_report_tells_the_story_and_runs_nothing(gateway, story, tmp_path):
    gateway.cli("audit", "report", "--since", "1h", "-o", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    told = ("The log verifies", "<td>ada</td>", story.approval, story.revision[:12], "1 denied")
    assert [part for part in told if part not in html] == []
    assert "&lt;script&gt;" in html
    assert not [part for part in ("<script", "\x1b", "src=", "href=", " style=") if part in html]
    assert "No calls in this period" in gateway.admin.get("/audit/report?user=nobody").text
    assert gateway.admin.get("/audit/report?since=1h&until=2h").status_code == 422


def test_following_outlasts_a_restart(make_gateway, tmp_path):
    gateway, output = make_gateway().start(), tmp_path / "followed"
    hosted = {"CEDARGATE_URL": gateway.url, "CEDARGATE_TOKEN": gateway.owner_token}
    command = [sys.executable, "-m", "gateway", "audit", "log", "-f", "--json", "-n", "1"]
    names = [gateway.create_sandbox().name for _ in range(2)][1:]

    def followed():
        return [json.loads(line)["sandbox"] for line in output.read_text().split("\n")[:-1]]

    with output.open("w") as file:
        process = subprocess.Popen(
            [*command, "--type", "sandbox_change"],
            env=gateway.environment() | hosted,
            stdout=file,
            stderr=subprocess.PIPE,
        )
    with process:
        try:
            wait_for(followed, "the first page")
            names += [gateway.create_sandbox().name for _ in range(3)]
            gateway.kill()
            assert b"Trying again" in process.stderr.readline()
            gateway.start()
            names += [gateway.create_sandbox().name for _ in range(3)]
            wait_for(lambda: names[-1] in followed(), "the last record")
        finally:
            process.kill()
    assert followed() == names


def test_a_change_to_a_sandbox_names_who_made_it(gateway):
    name = gateway.create_sandbox().name
    header, row = gateway.cli("audit", "log", "--sandbox", name).stdout.splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["WHO"] == "owner"


def test_an_older_record_of_a_clients_answer_is_not_put_down_to_the_user(story):
    approval = story.calls[1]["approval"] | {"method": "elicitation", "decided_by": "ada"}
    (row,) = csv.reader([spreadsheet.rows([story.calls[1] | {"approval": approval}])])
    assert row[spreadsheet.COLUMNS.index("decided_by")] == "client"
    assert decider_text(approval) == "client (elicitation)"
