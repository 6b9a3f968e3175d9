"""Refuses JSON before it is decoded, if that would hold up the event loop too long.

Decoding cannot be interrupted, and a thread would keep the interpreter's lock. Its cost lies in
arrays, objects and keys, and hardly in the size of strings.
"""

from gateway.settings import Settings


def check_json_limits(content: bytes, settings: Settings) -> None:
    """The limits on a sandbox's JSON. Raises LimitExceeded."""
    brackets, keys = settings.max_json_brackets, settings.max_json_keys
    if len(content) > brackets and content.count(b"[") + content.count(b"{") > brackets:
        raise settings.exceeded("max_json_brackets", "the JSON has too many opening brackets")
    if has_more_punctuation(content, b":", keys):
        raise settings.exceeded("max_json_keys", "the JSON has too many keys")


def has_more_punctuation(content: bytes, characters: bytes, limit: int) -> bool:
    """Whether more than `limit` of these characters stand outside strings."""
    if len(content) <= limit or sum(map(content.count, characters)) <= limit:
        return False
    unescaped = content.replace(rb"\\", b"").replace(rb"\"", b"")
    others = bytes(set(range(256)) - set(b'"' + characters))
    # Dropping two adjacent quotes moves nothing into or out of a string, and leaves no part empty.
    kept = unescaped.translate(None, others).replace(b'""', b"")
    return sum(map(len, kept.split(b'"', 2 * limit + 2)[::2])) > limit
