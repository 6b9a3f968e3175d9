"""Parses a submitted form, and puts a validator's complaints about it into plain words."""

from urllib.parse import parse_qsl

from pydantic import ValidationError

from gateway.errors import InvalidInput

_MAX_FIELDS = 5000
# By pydantic's type of error. The names in braces are those of the error's context.
_COMPLAINTS = {
    "missing": "is needed",
    "string_too_short": "is needed",
    "too_short": "needs at least {min_length}",
    "string_too_long": "may have at most {max_length:,} characters",
    "too_long": "may have at most {max_length:,} entries",
    "literal_error": "must be {expected}",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "greater_than": "must be more than {gt:,}",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than": "must be less than {lt:,}",
    "less_than_equal": "must be at most {le:,}",
    "string_pattern_mismatch": "has characters that are not allowed there",
    "value_error": "is not valid: {error}",
}


def parse_form(body: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MAX_FIELDS)
    except ValueError:
        raise InvalidInput("the form is not UTF-8, or has too many fields") from None


def in_plain_words(error: ValidationError) -> InvalidInput:
    """The first complaint. It does not repeat the value, which may be secret."""
    first = error.errors()[0]
    field = str(first["loc"][0]) if first["loc"] else "form"
    complaint = _COMPLAINTS.get(first["type"], "is not valid").format(**first.get("ctx", {}))
    return InvalidInput(f'the field "{field.replace("_", " ")}" {complaint}', field=field)
