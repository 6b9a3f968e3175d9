"""Streams a part of the log in one of the export formats."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, func, select

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.reading import Row
from gateway.reporting import ocsf, spreadsheet
from gateway.store.database import Database
from gateway.store.tables import audit_records

Format = Literal["jsonl", "csv", "ocsf"]
_CSV, _JSON_LINES = "text/csv", "application/x-ndjson"


@dataclass(frozen=True)
class Export:
    """An export, ready to stream. `is_proof` says whether it can be verified on its own."""

    chunks: Iterator[str]  # Reading these blocks, so it belongs in a thread.
    media_type: str
    lines: int
    is_proof: bool

    @property
    def is_empty(self) -> bool:
        return self.lines == (1 if self.media_type == _CSV else 0)


def export(
    database: Database,
    connection: Connection,
    filters: Filters,
    form: Format,
    checkpoint: int,
    convert: Callable[[list[Row], Format], str] | None = None,
) -> Export:
    """`connection` only fixes the range. The chunks are read later, a page at a time.

    `convert` stands in for `converted`, to run it elsewhere. JSON Lines is too quick to need that.
    """
    if form == "jsonl" and not filters.matches():
        first, last = queries.export_range(connection, filters, checkpoint)
        chain = ("\n".join(page) + "\n" for page in queries.pages(database, filters, first, last))
        return Export(chain, _JSON_LINES, max(0, last - first + 1), is_proof=first <= last)
    filters = filters.pinned().between(1, checkpoint)
    matching = select(func.count()).where(*filters.matches(), *filters.period().conditions())
    count = sum(
        connection.scalars(matching.where(audit_records.c.seq.between(*span))).one()
        for span in filters.spans(connection)
    )
    convert = convert if convert and form != "jsonl" else converted
    chunks = _chunks(queries.rows_in_period(database, filters), form, convert)
    if form == "csv":
        return Export(chunks, _CSV, count + 1, is_proof=False)
    return Export(chunks, _JSON_LINES, count, is_proof=False)


def converted(rows: list[Row], form: Format) -> str:
    """A page of an extract, in which a stand-in names each unreadable record."""
    if form == "jsonl":
        return "".join(f"{_readable_line(row)}\n" for row in rows)
    return (spreadsheet.rows if form == "csv" else ocsf.lines)(map(Row.record, rows))


def _readable_line(row: Row) -> str:
    return row.line if row.is_readable else json.dumps(row.record(), separators=(",", ":"))


def _chunks(
    pages: Iterator[list[Row]], form: Format, convert: Callable[[list[Row], Format], str]
) -> Iterator[str]:
    if form == "csv":
        yield spreadsheet.HEADER
    for page in pages:
        yield convert(page, form)
