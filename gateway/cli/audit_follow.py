"""Follows the log by `seq`, so that nothing is missed or repeated when the gateway restarts."""

import time
from collections.abc import Iterator
from typing import Any

from gateway import clock
from gateway.cli.client import connect
from gateway.cli.output import note
from gateway.errors import GatewayError, Unreachable

_POLL_SECONDS = 0.3
_RETRY_SECONDS = 1
_PAGE = 1000


def pages(filters: dict[str, Any], limit: int, after: int | None) -> Iterator[dict[str, Any]]:
    """The first page, and then each that has news."""
    from gateway.settings import load_settings

    settings = load_settings().model_copy(update={"audit_dir": None})
    if filters["since"]:  # "5m" would otherwise move on, past what was written during an outage.
        filters = filters | {"since": clock.timestamp(clock.parse_time(filters["since"]))}
    is_first, is_lost = True, False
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
                    is_first = is_lost = False
                    if not page["newer"]:
                        time.sleep(_POLL_SECONDS)
        except Unreachable as error:
            if is_first:
                raise
            if not is_lost:
                note(f"note: {error.message}. Trying again")
            is_lost = True
            time.sleep(_RETRY_SECONDS)
