"""Streams a part of the log in one of the export formats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, func, select

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.protocol import decode
from gateway.reporting import ocsf, spreadsheet
from gateway.store.database import Database
from gateway.store.tables import audit_records

Format = Literal["jsonl", "csv", "ocsf"]


@dataclass(frozen=True)
class Export:
    """An export, ready to stream. `is_proof` says whether it can be verified on its own."""

    chunks: Iterator[str]  # Reading these blocks, so it belongs in a thread.
    media_type: str
    lines: int
    is_proof: bool


def export(
    database: Database,
    connection: Connection,
    filters: Filters,
    form: Format,
    checkpoint: int,
    convert: Callable[[list[str], Format], str] | None = None,
) -> Export:
    """`connection` only fixes the range. The chunks are read later, a page at a time.

    `convert` stands in for `converted`, to run it elsewhere.
    """
    is_chain = form == "jsonl" and not filters.matches()
    if is_chain:
        first, last = queries.export_range(connection, filters, checkpoint)
        count, pages = max(0, last - first + 1), queries.pages(database, filters, first, last)
    else:
        filters = filters.pinned().between(1, checkpoint)
        matching = select(func.count()).where(*filters.matches(), *filters.period().conditions())
        count = sum(
            connection.scalars(matching.where(audit_records.c.seq.between(*span))).one()
            for span in filters.spans(connection)
        )
        pages = queries.pages_in_period(database, filters)
    chunks = _chunks(pages, form, convert or converted)
    if form == "csv":
        return Export(chunks, "text/csv", count + 1, is_proof=False)
    return Export(chunks, "application/x-ndjson", count, is_proof=is_chain and count > 0)


def converted(lines: list[str], form: Format) -> str:
    return (spreadsheet.rows if form == "csv" else ocsf.lines)(map(decode, lines))


def _chunks(
    pages: Iterator[list[str]], form: Format, convert: Callable[[list[str], Format], str]
) -> Iterator[str]:
    if form == "csv":
        yield spreadsheet.HEADER
    for page in pages:
        yield "\n".join(page) + "\n" if form == "jsonl" else convert(page, form)
