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


def milliseconds(moment: datetime | None = None) -> int:
    """Since the epoch."""
    return round((moment or now()).timestamp() * 1000)


def second_of(milliseconds: int) -> str:
    """RFC 3339 in UTC, rounded up to the second."""
    return timestamp(datetime.fromtimestamp(-(-milliseconds // 1000), UTC))[:19] + "Z"


def duration_text(seconds: float) -> str:
    """As `parse_duration` reads it, in the largest unit that fits. One day is `24h`."""
    for unit in "dhm" if seconds > _SECONDS["d"] else "hm":
        if seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.15g}{unit}"
    return f"{seconds:.15g}s"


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
