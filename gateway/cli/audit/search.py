"""The `cedargate audit` commands that search, follow, export and report on the log."""

import json
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from typer import Argument, BadParameter, Option

from gateway import clock
from gateway.cli.audit import integrity
from gateway.cli.audit.layout import details_lines, record_table
from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports, with_flags
from gateway.cli.output import note, progress_bar, say, say_json
from gateway.errors import GatewayError, Unreachable

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 1
_PAGE = 1000

app = group("Search, export and verify the audit log.")
app.add_typer(integrity.app)

Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file.")]


def _filters(
    sandbox: Annotated[str | None, Option(help="Only this sandbox.")] = None,
    user: Annotated[str | None, Option(help="Only this user.")] = None,
    server: Annotated[str | None, Option(help="Only this server.")] = None,
    tool: Annotated[str | None, Option(help="Only this tool, as SERVER/TOOL or TOOL.")] = None,
    decision: Annotated[str | None, Option(help="Only allow, deny, approval_required, ...")] = None,
    kind: Annotated[str | None, Option("--type", help="Only tool_invocation, ...")] = None,
    since: Annotated[str | None, Option(help="From this time: 7d, 2026-01-31 or RFC 3339.")] = None,
    until: Annotated[
        str | None, Option(help="Before this time, or up to the end of this date.")
    ] = None,
    found: Annotated[str | None, Option(help="Only where this detector matched, or any.")] = None,
) -> dict[str, Any]:
    who = {"sandbox": sandbox, "user": user, "server": server, "tool": tool, "found": found}
    return who | {"decision": decision, "type": kind, "since": since, "until": until}


@app.command()
@with_flags("filters", _filters)
def log(
    filters: dict[str, Any],
    limit: Annotated[int, Option("--limit", "-n", min=1, help="How many records.")] = 100,
    before: Annotated[int | None, Option(min=1, metavar="SEQ", help="Records before SEQ.")] = None,
    after: Annotated[int | None, Option(min=0, metavar="SEQ", help="Records after SEQ.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing new records.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
    output_format: Annotated[
        Literal["table", "json"],
        Option("--format", case_sensitive=False, help="json is the same as --json."),
    ] = "table",
) -> None:
    """Show the newest records, oldest first."""
    as_json = as_json or output_format == "json"
    if before is not None and after is not None:
        raise BadParameter("give --before or --after, not both")
    if follow:
        if before or filters["until"]:
            raise BadParameter("--follow has no end, so it takes no --before or --until")
        for number, page in enumerate(follow_pages(filters, limit, after)):
            if not as_json:
                say(*record_table(page)[1 if number else 0 :])
            elif page["records"]:
                say(*map(json.dumps, page["records"]))
        return
    with connect() as api:
        page = api.get("/audit/records", **filters, limit=limit, before=before, after=after)
    if as_json:
        say_json(page)
        return
    say(*record_table(page))
    for side, flag in (("older", "--before"), ("newer", "--after")):
        if page[side] is not None:
            note(f"For {side} records: {flag} {page[side]}")


@app.command()
@reports
def show(
    reference: Annotated[str, Argument(metavar="ID", help="An event id, SEQ or approval id.")],
) -> Report:
    """Show a decision with its rule, approval, outcome and inner calls."""
    if not reference.strip().replace("-", "").isalnum():
        raise BadParameter("ID must be an event id, a SEQ or an approval id")
    with connect() as api:
        details = api.get(f"/audit/records/{quote(reference)}")
    return Report(details, details_lines(details))


@app.command()
@with_flags("filters", _filters)
def export(
    filters: dict[str, Any],
    output: Output = None,
    form: Annotated[
        Literal["jsonl", "csv", "ocsf"], Option("--format", case_sensitive=False)
    ] = "jsonl",
    from_seq: Annotated[int | None, Option(min=1, help="From this record.")] = None,
    to_seq: Annotated[
        int | None, Option(min=1, help="Up to the first checkpoint at or after this record.")
    ] = None,
) -> None:
    """Export records. As JSON Lines, the whole log or a range of it can be verified offline."""
    query = filters | {"from_seq": from_seq, "to_seq": to_seq, "format": form}
    with connect() as api, api.stream("GET", "/audit/export", **query) as response:
        chunks, lines = response.iter_bytes(), int(response.headers.get("Cedargate-Lines", 0))
        if output or not sys.stdout.isatty():  # A bar would be drawn over the records.
            chunks = _with_progress(chunks, lines)
        _save(output, chunks)
    if lines == (1 if form == "csv" else 0):  # CSV has a header.
        note("note: no record matches, so this export is empty and is no proof")
    elif response.headers.get("Cedargate-Proof") != "true":
        cause = "filtered or unsigned" if form == "jsonl" else f"converted to {form.upper()}"
        note(f"note: this export is {cause}, so it cannot be verified and is no proof")


@app.command()
@with_flags("filters", _filters)
def report(filters: dict[str, Any], output: Output = None) -> None:
    """Write one HTML page about a period: use, denials, approvals, changes, verification."""
    if output is None and sys.stdout.isatty():
        raise BadParameter("the report is an HTML page; name a file, as in -o report.html")
    with (
        connect() as api,
        progress_bar("Verifying and counting"),
        api.stream("GET", "/audit/report", **filters) as response,
    ):
        page = response.read()
    _save(output, [page])
    if output:
        note(f"Wrote {output}")


def follow_pages(
    filters: dict[str, Any], limit: int, after: int | None
) -> Iterator[dict[str, Any]]:
    """Yield the first page, and then each page of new records.

    Pages are requested by `seq`, so nothing is missed or repeated when the gateway restarts.
    """
    from gateway.settings import load_settings

    settings = load_settings().model_copy(update={"audit_dir": None})
    if filters["since"]:  # Fix the time, or "5m" would skip records written during an outage.
        filters = filters | {"since": clock.timestamp(clock.parse_time(filters["since"]))}
    is_first, is_disconnected = True, False
    while True:
        try:
            with connect(settings) as api:
                while True:
                    page = api.get("/audit/records", **filters, limit=limit, after=after)
                    if page["head"] < (after or 0):
                        raise GatewayError(
                            f"the log ends at record {page['head']}, before record {after}; if it "
                            "was longer, it has been restored or replaced"
                        )
                    if page["records"] or is_first:
                        yield page
                    after, limit = page["newer"] or page["head"], _PAGE
                    is_first = is_disconnected = False
                    if not page["newer"]:
                        time.sleep(_POLL_SECONDS)
        except Unreachable as error:
            if is_first:
                raise
            if not is_disconnected:
                note(f"note: {error.message}. Trying again")
            is_disconnected = True
            time.sleep(_RETRY_SECONDS)


def _with_progress(chunks: Iterable[bytes], total: int) -> Iterator[bytes]:
    done = 0
    with progress_bar("Exporting") as advance:
        for chunk in chunks:
            yield chunk
            advance(done := done + chunk.count(b"\n"), total)
    if done < total:
        raise GatewayError(
            f"only {done:,} of {total:,} lines arrived: run `cedargate audit verify`"
        )


def _save(path: Path | None, chunks: Iterable[bytes]) -> None:
    if path is None:
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.buffer.flush()
        return
    if not path.is_file():
        with path.open("wb") as file:
            file.writelines(chunks)
        return
    # Replace the file atomically, so that a failed export does not destroy the previous one.
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        _save(draft, chunks)
        draft.chmod(path.stat().st_mode)
        draft.replace(path)
