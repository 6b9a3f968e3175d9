"""The one family of expected failures.

Each is mapped once to HTTP (admin/problems.py), once to JSON-RPC (protocol.py) and once to an exit
status (cli/main.py). A message names the cause and, where there is one, the next step.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class GatewayError(Exception):
    status = 400

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InvalidInput(GatewayError):
    status = 422


class Unauthenticated(GatewayError):
    status = 401


class Forbidden(GatewayError):
    status = 403


class NotFound(GatewayError):
    status = 404


class Conflict(GatewayError):
    status = 409


class LimitExceeded(GatewayError):
    status = 429

    def __init__(self, what: str, setting: str, limit: float) -> None:
        super().__init__(f"{what}: the limit is {limit:.15g} (CEDARGATE_{setting.upper()})")


class Unreachable(GatewayError):
    """A server, or the gateway itself, could not be reached."""

    status = 502


class Unavailable(GatewayError):
    """The gateway cannot keep its promises just now, so it refuses."""

    status = 503


def did_you_mean(wrong: str, known: Iterable[str], closeness: float = 0.6) -> str:
    """The tail of a message that suggests the nearest known name, or nothing."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=closeness)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
