"""Pages of a search. `seq` is the key, so a page costs the same however far back it is."""

from dataclasses import dataclass

from sqlalchemy import Connection

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.errors import InvalidInput
from gateway.protocol import Json


@dataclass(frozen=True)
class RecordPage:
    """One page of matching records, oldest first.

    `outcomes` has the status of each forwarded call, by event id. Pass `older` as `before` to get
    the previous page, and `newer` as `after` to get the next; each is null if there is no such
    page. `head` is the last `seq` of the whole log.
    """

    records: list[Json]
    outcomes: dict[str, str]
    older: int | None
    newer: int | None
    head: int


def page(
    connection: Connection,
    filters: Filters,
    limit: int = 100,
    *,
    before: int | None = None,
    after: int | None = None,
) -> RecordPage:
    """The matches just after a `seq`, just before one, or else the newest."""
    if before is not None and after is not None:
        raise InvalidInput('give "before" or "after", not both')
    filters, first, last = filters.pinned(), 1, queries.newest_seq(connection)

    def find(low: int, high: int, count: int, *, newest: bool) -> list[Json]:
        part = filters.between(low, high)
        return queries.search(connection, part, count, newest=newest)

    if after is None:
        high = last if before is None else before - 1
        found = find(first, high, limit + 1, newest=True)
        older = found[1]["seq"] if len(found) > limit else None
        newer = high if find(high + 1, last, 1, newest=False) else None
        found = found[-limit:]
    else:
        found = find(after + 1, last, limit + 1, newest=False)
        newer = found[-2]["seq"] if len(found) > limit else None
        older = after + 1 if find(first, after, 1, newest=True) else None
        found = found[:limit]
    ended = queries.outcomes(connection, found)
    return RecordPage(found, ended, older, newer, last)
