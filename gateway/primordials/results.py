"""The shape of a built-in tool's result."""

from gateway.protocol import Json, encode


def as_result(value: Json) -> Json:
    """As text too, since many clients show a model only that."""
    text = encode(value).decode()
    return {"content": [{"type": "text", "text": text}], "structuredContent": value}
