"""`cedargate policy explain` and `matrix`: what the policy does, now or at a past time."""

import json
import sys
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from gateway.cli.client import connect
from gateway.cli.commands import FORMAT, Report, reports
from gateway.cli.grant import grants_text
from gateway.cli.output import labelled, note, table
from gateway.errors import InvalidInput
from gateway.text import cell_text as cell_text
from gateway.text import count_of, figures_text, found_text, profile_heading

_At = Annotated[
    str | None,
    Option(metavar="TIME", help="Answer for a past time, such as 7d or 2026-01-31T09:00:00Z."),
]
_HIDDEN = "taken as empty, so a real call may fare otherwise; their figures need audit.read"


@reports
def explain(
    tool: Annotated[
        str | None, Argument(metavar="SERVER/TOOL", help="Or a built-in tool's name.")
    ] = None,
    sandbox: Annotated[str | None, Option(help="The sandbox that would call it.")] = None,
    args: Annotated[str, Option(metavar="JSON", help="The call's arguments.")] = "{}",
    time: Annotated[
        str | None, Option(help="Use today's rules with the clock at this time. See also --at.")
    ] = None,
    result: Annotated[
        str | None, Option(metavar="TEXT", help="Judge this answer of the tool, not the call.")
    ] = None,
    at: _At = None,
    record: Annotated[
        str | None, Option(metavar="ID", help="Take the call from this record of the audit log.")
    ] = None,
    then: Annotated[
        bool, Option("--then", help="Explain the record as it was decided, not as of today.")
    ] = False,
    test_case: Annotated[
        bool, Option("--test-case", help="Print the record as a file for policies/tests.")
    ] = False,
) -> Report:
    """Show how a call would be decided, and why. Nothing is called or recorded."""
    if record is not None:
        if args != "{}" or any(one is not None for one in (tool, sandbox, time, result, at)):
            problem = "the record gives the call, so add only --then or --test-case"
            raise BadParameter(problem, param_hint="--record")
        return _test_case(record) if test_case else _explain_record(record, then=then)
    if then or test_case:
        raise BadParameter("it needs --record ID", param_hint="--then" if then else "--test-case")
    if tool is None or sandbox is None:
        raise BadParameter("give SERVER/TOOL and --sandbox, or else --record ID")
    body = {"sandbox": sandbox, "tool": tool, "arguments": _arguments(args), "time": time}
    body |= {} if result is None else {"result": result}
    body |= {} if at is None else {"at": at}
    with connect() as api:
        found = api.post("/policy/explain", body)
    return Report(found, _explanation_lines(found))


def _explain_record(reference: str, *, then: bool) -> Report:
    with connect() as api:
        found = api.get("/policy/explain", record=reference, then=then)
    record = found["record"]
    summary = {
        "Record": f"{record['seq']} ({record['action_type']}) at {record['timestamp']}",
        "Sandbox": record["sandbox"],
        "For": record["subject"],
        "Arguments": record["arguments"] and json.dumps(record["arguments"], ensure_ascii=False),
        "Recorded": record["decision"],
        "Reason": record["reason"],
    }
    lines = labelled(summary) + _note_lines(found)
    if found["difference"]:
        lines.append(f"Note: {found['difference']}")
    if found["difference"] and found["has_other_time"]:
        lines.append("Add --then for the answer as of then.")
    for rule in record["rules"] if found["difference"] else ():
        lines += ["", f"The recorded rule, at {rule['file']}:{rule['line']}:", *_indented(rule)]
    if found["explanation"]:
        lines += ["", f"{found['heading']}:", *_explanation_lines(found["explanation"])]
    return Report(found, lines)


def _test_case(reference: str) -> Report:
    """Its comments hold the notes, so that the output can be saved as it is."""
    with connect() as api:
        found = api.get("/policy/test-case", record=reference)
    for text in found["to_do"]:
        note(f"To do: {text}")
    return Report(found, found["text"].splitlines())


def _explanation_lines(found: Any) -> list[str]:
    decision = found["decision"]
    outcome = _outcome(decision)
    if found["enforcement"] == "audit" and outcome != "allow":
        outcome += " (not enforced: the profile only records it)"
    freeze = found.get("freeze")
    counters = ", ".join(found.get("counted_by", ()))
    is_result, detected = found.get("action") == "receiveResult", found.get("found")
    is_refused = decision["reason"] == found["unavailable"]  # No rule was asked.
    by_rules, hidden = found.get("by_rules"), found["hidden_because"]
    summary = {
        "At": found.get("at"),
        "Unavailable": found["unavailable"],
        "Result" if is_result else "Decision": outcome,
        "Rule": not is_refused and _rule_names(decision),
        "Reason": not is_refused and decision["reason"],
        "By the rules alone": by_rules and f"{_outcome(by_rules)} ({_rule_names(by_rules)})",
        "Found": detected is not None and (found_text(detected) or "nothing"),
        "The agent gets": found.get("masked"),
        "Frozen": freeze
        and f"by {freeze['created_by']} at {freeze['created_at']}, outside the rules",
        "Granted": grants_text(found.get("grants", ())),
        "Trackers": _HIDDEN if (past := found.get("past", {})) is None else figures_text(past),
        "If it comes back" if is_result else "If it is sent": f"counted by {counters}"
        if counters
        else "",
        "Listed": "yes" if found["listed"] else hidden and f"no: {hidden}",
        "Revision": decision["revision"],
    }
    rows = [
        (rule["id"], _effect(rule), rule["result"], f"{rule['file']}:{rule['line']}", _why(rule))
        for rule in found["rules"]
    ]
    lines = labelled(summary) + _note_lines(found)
    if items := found.get("items"):
        lines += ["", "Items:", *(f"  {line}" for item in items for line in _item_lines(item))]
    for rule in found["rules"]:
        if rule["id"] in (by_rules or decision)["rules"] and rule.get("text"):
            verb = "Otherwise decided" if by_rules else "Decided"
            lines += ["", f"{verb} by {rule['id']}:", *_rule_lines(rule)]
    if rows:
        lines += ["", *table(("RULE", "EFFECT", "RESULT", "WHERE", "WHY"), rows)]
    if found["other_rules"]:
        lines.append(
            f"Left out: {count_of(found['other_rules'], 'rule')} on other tools or actions"
        )
    return lines


def _outcome(decision: Any) -> str:
    return str(decision["outcome"]) + (" by an operator" if decision["operator_only"] else "")


def _rule_names(decision: Any) -> str:
    return ", ".join(decision["rules"]) or f"default-{decision['outcome']}"


@reports
def matrix(
    at: _At = None, output_format: Annotated[Literal["table", "json", "csv"], FORMAT] = "table"
) -> Report:
    """Show what each profile may do with each tool, and the rule that decides."""
    if output_format == "csv":
        with connect() as api, api.stream("GET", "/policy/matrix", at=at, format="csv") as response:
            sys.stdout.buffer.write(response.read())
        return Report(None, [])
    with connect() as api:
        found = api.get("/policy/matrix", at=at)
    _require_past(at, found)
    rows = [(row["tool"], *map(cell_text, row["cells"].values())) for row in found["rows"]]
    lines = table(("TOOL", *map(profile_heading, found["profiles"])), rows)
    return Report(found, lines if at is None else _with_moment(found, lines))


def _require_past(at: str | None, found: Any) -> None:
    """An earlier release ignores a query that it does not know, and answers for today."""
    if at is not None and not found.get("at"):
        raise InvalidInput("this gateway is too old for --at; upgrade it")


def _with_moment(found: Any, matrix_lines: list[str]) -> list[str]:
    lines = [*labelled({"At": found["at"], "Revision": found["revision"]}), "", *matrix_lines]
    sandboxes = [
        (
            one["name"],
            one["profile"],
            one["user"],
            ", ".join(one["teams"]),
            ", ".join(one["servers"]),
        )
        for one in found["sandboxes"]
    ]
    grants = [
        (one["user"], one["team"], one["expires_at"], one["reason"]) for one in found["grants"]
    ]
    freezes = [
        (f"{one['scope']} {one['name']}", one["created_at"], one["reason"])
        for one in found["freezes"]
    ]
    for header, rows in (
        (("SANDBOX", "PROFILE", "USER", "TEAMS", "SERVERS"), sandboxes),
        (("GRANTED TO", "TEAM", "UNTIL", "REASON"), grants),
        (("FROZEN", "SINCE", "REASON"), freezes),
    ):
        lines += ["", *table(header, rows)] if rows else []
    return lines + _note_lines(found)


def _note_lines(found: Any) -> list[str]:
    notes = [f"Note: {text}" for text in found.get("notes", ())]
    return ["", *notes] if notes else []


def _item_lines(item: Any) -> list[str]:
    if item["problem"]:
        return [f"{item['kind']}: unusable: {item['problem']}"]
    heading = f"{item['kind']} in {item['place']}" + ("  <- decided" if item["decided"] else "")
    fields = item["value"] if isinstance(item["value"], dict) else {"value": item["value"]}
    shown = {key: json.dumps(one, ensure_ascii=False) for key, one in fields.items()}
    return [heading, *(f"  {line}" for line in labelled(shown))]


def _indented(rule: Any) -> list[str]:
    return [f"  {line.expandtabs(2)}" for line in rule["text"].split("\n")]


def _rule_lines(rule: Any) -> list[str]:
    lines = _indented(rule)
    for test in rule.get("deciding_tests", ()):
        lines.append(f"  {'held' if test['is_true'] else 'false'}: {test['text']}")
    return [*lines, f"  error: {rule['error']}"] if rule["error"] else lines


def _effect(rule: Any) -> str:
    if rule.get("tracker"):
        return f"track ({rule['tracker']})"
    if masks := rule.get("masks"):
        return f"mask ({', '.join(masks)})"
    return str(rule["effect"]) + (" (approval)" if rule.get("asks_approval") else "")


def _why(rule: Any) -> str:
    if rule["result"] == "error":
        return f"{rule['condition']}: {rule['error']}"
    return f"false: {rule['condition']}" if rule["condition"] else ""


def _arguments(text: str) -> Any:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadParameter(f"it is not JSON ({error})", param_hint="--args") from None
    if not isinstance(arguments, dict):
        raise BadParameter('it must be an object, like {"path": "/a"}', param_hint="--args")
    return arguments
