"""The body of a message, in each format."""

import html
from collections.abc import Callable
from typing import Literal

from gateway.protocol import Json
from gateway.text import printable
from gateway.webhooks.events import ALL_TITLES, Event

Format = Literal["standard", "slack"]

_MAX_LINE = 400
_MAX_SLACK_TEXT = 3000  # Slack refuses a longer block.


def _standard(event: Event, url: str) -> Json:
    return {"type": event.type, "timestamp": event.timestamp, "data": event.data | {"url": url}}


def _slack(event: Event, url: str) -> Json:
    """Only the gateway's own words are in a field that Slack formats."""
    title, link = ALL_TITLES[event.type], f"<{_escaped(url)}|Open in the console>"
    facts = {key: value for key, value in event.data.items() if key != "record_id"}
    lines = [_line(key, value) for key, value in (facts | {"time": event.timestamp}).items()]
    details = {"type": "plain_text", "text": "\n".join(lines)[:_MAX_SLACK_TEXT], "emoji": False}
    heading = {"type": "mrkdwn", "text": f"*{title}*\n{link}", "verbatim": True}
    return {
        "text": f"{title}. {link}",  # For notifications, which show no blocks.
        "blocks": [{"type": "section", "text": text} for text in (heading, details)],
        "unfurl_links": False,
    }


def _line(key: str, value: object) -> str:
    text = printable(", ".join(map(str, value)) if isinstance(value, list) else str(value))
    text = text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"
    # Some clients make a link of any URL that they show.
    return f"{key.replace('_', ' ').capitalize()}: {_escaped(text).replace('://', '[:]//')}"


def _escaped(text: str) -> str:
    """Slack's mentions and links are in angle brackets."""
    return html.escape(text, quote=False)


FORMATS: dict[Format, Callable[[Event, str], Json]] = {"standard": _standard, "slack": _slack}
