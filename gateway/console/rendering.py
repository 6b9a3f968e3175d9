"""Templates, static files, and the headers that every page carries."""

import json
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.responses import HTMLResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from gateway import __version__, clock, reporting
from gateway.audit.records import decider_text, decision_word
from gateway.text import answer_text, count_of, figures_text, found_text, printable

if TYPE_CHECKING:
    import jinja2

STATIC = Path(__file__).with_name("static")
REPORTING = Path(reporting.__file__).with_name("templates")  # Shares the activity chart.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class StaticAssets(StaticFiles):
    """Scripts and styles. A browser revalidates them, so it never mixes those of two releases."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response


def render(template: str, status: int, values: dict[str, Any]) -> HTMLResponse:
    text = _environment().get_template(template).render(values)
    return HTMLResponse(text, status)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # Imported on first use, since most runs serve no page.

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).with_name("templates"), REPORTING]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["version"] = __version__
    environment.filters |= {"count_of": count_of, "visible": _visible, "moment": _moment}
    environment.filters |= {"figures_text": figures_text, "time_left": _time_left}
    environment.filters |= {"found_text": found_text, "decision_word": decision_word}
    environment.filters |= {"decider_text": decider_text, "duration": clock.duration_text}
    environment.filters["answer_text"] = lambda answer: answer_text(vars(answer))
    environment.filters["json"] = partial(json.dumps, ensure_ascii=False)
    return environment


def _visible(text: object) -> str:
    """Escape characters that could hide or reverse text, in what a server or an agent wrote."""
    return "\n".join(map(printable, str(text).expandtabs(4).split("\n")))


def _moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:19]}"


def _time_left(timestamp: str) -> str:
    """In its two largest units, such as `3 h 12 min`."""
    seconds = max(1, round((clock.parse_time(timestamp) - clock.now()).total_seconds()))
    parts: list[str] = []
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        amount, seconds = divmod(seconds, size)
        parts += [f"{amount} {unit}"] if amount or parts else []
    return " ".join(parts[:2])
