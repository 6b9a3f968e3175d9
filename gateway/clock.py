"""Formats and parses timestamps and durations."""

import re
from datetime import UTC, datetime, timedelta

from gateway.errors import InvalidInput

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*([smhdw])", re.IGNORECASE)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def now() -> datetime:
    return datetime.now(UTC)


def timestamp(moment: datetime | None = None) -> str:
    """RFC 3339 in UTC. The width is fixed, so text order is time order."""
    return (moment or now()).astimezone(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise InvalidInput(f'"{text}" is not a duration; write it like 90s, 30m, 12h or 7d')
    seconds = float(match[1]) * _SECONDS[match[2].lower()]
    if seconds > 100 * 366 * 86400:
        raise InvalidInput(f'"{text}" is longer than 100 years')
    return timedelta(seconds=seconds)


def parse_time(text: str) -> datetime:
    """Read `7d` (that long ago), a date, or an RFC 3339 time. Without an offset it is UTC."""
    if _DURATION.fullmatch(text.strip()):
        return now() - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidInput(
            f'"{text}" is not a time; write it like 7d, 2026-01-31 or 2026-01-31T09:00:00Z'
        ) from None
