"""Refuses a sandbox's JSON before it is decoded, if that would hold up the event loop too long.

Decoding cannot be interrupted, and a thread would keep the interpreter's lock. Its cost lies in
arrays, objects and keys, and hardly in the size of strings.
"""

from gateway.settings import Settings

_NOT_QUOTE_OR_COLON = bytes(set(range(256)) - set(b'":'))


def check_json_limits(content: bytes, settings: Settings) -> None:
    """Raises LimitExceeded."""
    brackets, keys = settings.max_json_brackets, settings.max_json_keys
    if len(content) > brackets and content.count(b"[") + content.count(b"{") > brackets:
        raise settings.exceeded("max_json_brackets", "the JSON has too many opening brackets")
    if len(content) > keys and content.count(b":") > keys and _has_more_keys(content, keys):
        raise settings.exceeded("max_json_keys", "the JSON has too many keys")


def _has_more_keys(content: bytes, limit: int) -> bool:
    """Counts the colons that are outside strings."""
    unescaped = content.replace(rb"\\", b"").replace(rb"\"", b"")
    # Dropping two adjacent quotes moves no colon into or out of a string, and leaves no part empty.
    marks = unescaped.translate(None, _NOT_QUOTE_OR_COLON).replace(b'""', b"")
    return sum(map(len, marks.split(b'"', 2 * limit + 2)[::2])) > limit
