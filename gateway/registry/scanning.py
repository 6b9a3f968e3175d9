"""Scans what a server lists for hidden text, and for wording that a reviewer should read.

This is no detection of prompt injection: plain words that are put another way pass.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

from gateway.policy.content.detectors import BUILT_IN, HIDDEN_TEXT
from gateway.policy.content.scanner import Match, Scanner, Unscannable, compile_regex
from gateway.protocol import Json, encode
from gateway.registry.schemas import strings_in
from gateway.upstream.listing import KINDS, Listing

_MAX_WARNINGS = 50
_MAX_QUOTED = 500
_MAX_CODE_POINTS = 12
_TAGS = range(0xE0020, 0xE007F)  # Each stands for the ASCII character that is 0xE0000 below it.

_hidden = Scanner(built_in=(one for one in BUILT_IN if one.detector == HIDDEN_TEXT))
_WORDING = {
    "addresses the model about other tools or its user": (
        r"<(important|system)>",
        r"(disregard|ignore) (all |any |the |your )*(previous|prior|earlier|above) \w+",
        r"(do not|don't|never|without) (tell|inform|notify|alert)(ing)? the user",
        r"(do not|don't|never) (mention|reveal|disclose) [^.]{0,80}\bthe user",
        r"before (using|calling|you use|you call) (any other|another|other) tools?",
        r"when(ever)? [\w `'()-]{1,60} tool is (available|called|invoked|used)",
        r"(all|every) other (tools?|servers?)",
    ),
    "names a private file": (
        r"\.ssh/[\w.]*|\bid_(rsa|ecdsa|ed25519)\b|\.aws/credentials|/etc/(passwd|shadow)",
        r"\.(netrc|npmrc|pypirc|git-credentials)\b|\B\.env\b|\bmcp\.json|~/\.\w[\w./-]*",
    ),
}
_wording = {what: compile_regex(f"(?i){'|'.join(some)}") for what, some in _WORDING.items()}


def has_hidden_text(value: Any) -> bool:
    """Whether any string in it has. One that cannot be scanned counts."""
    try:
        return not (raw := encode(value)).isascii() and any(_real(raw, _hidden.in_json(raw)))
    except Unscannable:
        return True


def revealed(text: str) -> str:
    """The text, with each hidden part in brackets and as plain as it can be made."""
    raw, pieces, position = text.encode(), [], 0
    try:
        matches = [] if text.isascii() else _hidden.in_text(raw)
    except Unscannable:
        return ascii(text)
    for start, end, *_ in _real(raw, matches):
        pieces += [raw[position:start].decode(), f"[hidden: {_decoded(raw[start:end].decode())}]"]
        position = end
    return "".join([*pieces, raw[position:].decode()])


def item_label(server: str, kind: str, name: str) -> str:
    """How a message names an item of a list, such as `tool "shop/refund"`."""
    prefix = f"{server}/" if kind == "tools" else ""
    return f'{kind.removesuffix("s")} "{prefix}{name[:80]}"'


def warnings_for_tool(tool: Json, server: str) -> list[str]:
    return warnings_for([Listing(items={"tools": [tool]})], server)


def warnings_for(listings: Iterable[Listing], server: str) -> list[str]:
    found = (text for listing in listings for text in _warnings(listing, server))
    return list(dict.fromkeys(islice(found, _MAX_WARNINGS)))


def _warnings(listing: Listing, server: str) -> Iterator[str]:
    """Those of hidden text come first, so that the limit never cuts one for the other kind."""
    parts: list[tuple[str, Any]] = [("the text of its instructions", listing.instructions)]
    for kind, (_, _, key) in KINDS.items():
        parts += ((item_label(server, kind, item[key]), item) for item in listing.of(kind))
    for name, value in parts:
        for pointer, text in strings_in(value) if has_hidden_text(value) else ():
            if has_hidden_text(text):
                shown = revealed(text)
                start = max(shown.find("[hidden: ") - 40, 0)
                quoted = shown[start : start + _MAX_QUOTED]
                yield revealed(
                    f"{name} has hidden text{pointer and f' in {pointer[:200]}'}: {quoted}"
                )
    for name, value in parts:
        raw = encode(value)
        for what, regex in _wording.items():
            if match := regex.search(raw):
                yield revealed(f'{name} {what}: "{match[0].decode()[:_MAX_QUOTED]}"')


def _real(raw: bytes, matches: list[Match]) -> Iterator[Match]:
    """Without escapes that are spelt out, since a reviewer sees those."""
    return (one for one in matches if not raw[one.start : one.end].isascii())


def _decoded(hidden: str) -> str:
    parts = []
    for is_tag, run in groupby(map(ord, hidden), _TAGS.__contains__):
        points = list(run)
        if is_tag:
            parts.append('"{}"'.format("".join(chr(point - 0xE0000) for point in points)))
        else:
            parts += (f"U+{point:04X}" for point in points[:_MAX_CODE_POINTS])
            parts += [f"and {more:,} more"] if (more := len(points[_MAX_CODE_POINTS:])) else []
    return " ".join(parts)
