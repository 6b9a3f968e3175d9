"""The exceptions for expected failures.

Each is mapped once to HTTP (admin/problems.py), once to JSON-RPC (protocol.py) and once to an exit
status (cli/main.py). A message names the cause and, where there is one, the next step.
"""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class GatewayError(Exception):
    """The base of all expected failures: a message for the user, details and an HTTP status."""

    status = 400

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details

    def __reduce__(self) -> tuple[Any, ...]:
        """For child processes. By default, unpickling would call a subclass's `__init__`."""
        return _blank, (type(self), *self.args), vars(self)


def _blank(kind: type[GatewayError], *args: object) -> GatewayError:
    return kind.__new__(kind, *args)


class InvalidInput(GatewayError):
    """A request, argument or setting is malformed."""

    status = 422


class Unauthenticated(GatewayError):
    """The caller's credentials are missing or not valid."""

    status = 401


class Forbidden(GatewayError):
    """The caller is not allowed to do this."""

    status = 403


class NotFound(GatewayError):
    """The named item does not exist."""

    status = 404


class Conflict(GatewayError):
    """The request conflicts with the current state, such as a name that is taken."""

    status = 409


class LimitExceeded(GatewayError):
    """A configured limit was reached. The message names its setting."""

    status = 429

    def __init__(self, what: str, setting: str, limit: float) -> None:
        super().__init__(f"{what}: the limit is {limit:.15g} (CEDARGATE_{setting.upper()})")


class Unreachable(GatewayError):
    """A server, or the gateway itself, could not be reached."""

    status = 502


class Unavailable(GatewayError):
    """The gateway cannot safely serve the request now, as when the audit log cannot be written."""

    status = 503


class DiskFull(Unavailable):
    """The database's disk has no space left but what is kept for operators."""


def did_you_mean(wrong: str, known: Iterable[str], closeness: float = 0.6) -> str:
    """A suffix for an error message that suggests the closest known name, or "" if none is."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=closeness)
    return f'; did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
