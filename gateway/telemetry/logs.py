"""The gateway's own log, on stderr: as text, or as one JSON object to a line."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from gateway import clock
from gateway.settings import Settings

# The W3C `traceparent` of the request being served, or "".
traceparent: ContextVar[str] = ContextVar("traceparent", default="")


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        handler.setFormatter(_JsonLines())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
    # Libraries stay at WARNING, since their lower levels log URLs and headers.
    logging.getLogger("gateway").setLevel(settings.log_level.upper())


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": clock.timestamp(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if parent := traceparent.get():
            _, line["trace_id"], line["span_id"], _ = parent.split("-")
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)
