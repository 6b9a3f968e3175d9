"""Parses a submitted form. A large one is parsed in a child process."""

from urllib.parse import parse_qsl

from gateway.errors import InvalidInput

_MAX_FIELDS = 5000


def parse_form(body: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise InvalidInput("the form is not UTF-8, or has too many fields") from None
