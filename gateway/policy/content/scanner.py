"""Runs detectors over JSON or text, through escapes and into JSON that a string holds."""

import re
import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import re2

from gateway.policy.content.detectors import BUILT_IN, OTHER_ESCAPES, SECRET, Pattern
from gateway.policy.content.json_text import (
    JsonText,
    TooManyValues,
    join,
    may_be_json,
    positions_in,
    unescaped,
    with_whole_escapes,
)
from gateway.protocol import MALFORMED, MAX_SERVER_MARKS, encode

MAX_SECONDS = 30  # Of CPU time. Each search is linear, but there may be one for each character.
MAX_LAYERS = 5  # Of escapes, and of JSON in a string.

# No pattern matches a byte that UTF-8 lacks, and the line breaks let `^` and `$` match.
_KEY_LINE = re.compile(rb"[A-Za-z0-9+/]{40}")
_BETWEEN_VALUES = b"\n\xff\n"
_ONLY_AT_TEXT_EDGES = re.compile(r"\\[Az]|\(\?\w*-\w*m")
_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\\[\^")
_NUMBER_START = re.compile(rb'"\s*:\s*(\[([\d\s,.]*,)?\s*)?\Z')
_NUMBER_END = re.compile(rb"(\.0+)?(?=\s*[,}\]])")


class Unscannable(Exception):
    """The content is past a limit of the scanner. The message continues "it ..."."""


class Match(NamedTuple):
    """Where a detector matched, in the bytes that were scanned."""

    start: int
    end: int
    detector: str
    quote: bytes = b""  # A number in inner JSON becomes a string, which needs this around it.
    is_key: bool = False
    obstacle: str = ""  # Why it cannot be masked. It continues "a match ...".


def compile_regex(regex: str) -> Any:
    """Raises re2.error."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(regex.encode(), options)


class Scanner:
    """A set of detectors. Threads may share it."""

    def __init__(self, own: Iterable[Pattern] = (), built_in: Iterable[Pattern] = BUILT_IN) -> None:
        self.own = tuple(own)
        self.patterns = (*built_in, *self.own)
        # Any other pattern that matches a value of inner JSON also matches in the text around it.
        self.has_anchors = any(_ANCHOR.search(pattern.regex) for pattern in self.own)
        self.names = tuple(dict.fromkeys(pattern.detector for pattern in self.patterns))

    def in_json(self, raw: bytes) -> list[Match]:
        """The matches in the strings and numbers of valid JSON, in order. Raises Unscannable."""
        if not (self.has_anchors or self._in_bytes.search(raw)):
            return []
        with _within_limits():
            return _distinct(_Scan(self).json(raw, JsonText(raw), 0))

    def in_text(self, text: bytes) -> list[Match]:
        """The same for UTF-8, which is scanned as one string of a result would be."""
        with _within_limits():
            return _distinct(_Scan(self).text(text, 0))

    @cached_property
    def regexes(self) -> list[tuple[Pattern, Any]]:
        return [(pattern, compile_regex(pattern.regex)) for pattern in self.patterns]

    @cached_property
    def any_regex(self) -> Any:
        """Matches in joined values wherever a pattern matches in one. Raises re2.error."""
        regexes = (pattern.start or pattern.regex for pattern in self.patterns)
        loose = ("" if _ONLY_AT_TEXT_EDGES.search(one) else f"(?m:{one})" for one in regexes)
        return compile_regex("|".join(loose))

    @cached_property
    def starts(self) -> Any:
        """Matches where a built-in pattern may start that can span values."""
        return compile_regex("|".join(one.start for one in BUILT_IN if one.start))

    @cached_property
    def _in_bytes(self) -> Any:
        """Matches in any JSON that has a match, so that most need not be taken apart at all."""
        escapes = r"\\" if self.own else OTHER_ESCAPES
        return compile_regex(f"{self.any_regex.pattern.decode()}|{escapes}")


SECRETS = Scanner(built_in=(one for one in BUILT_IN if one.detector == SECRET))


class _Scan:
    """One run of a scanner, with its deadline."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._deadline = time.thread_time() + MAX_SECONDS

    def json(self, raw: bytes, values: JsonText, layer: int) -> list[Match]:
        found: list[Match] = []
        texts, strings = [*values.strings, *values.numbers], len(values.strings)
        for index in (indexes := self._worth_a_look(texts, layer)):
            if not (matches := self.text(texts[index], layer)):
                continue
            if index < strings:
                start, end = values.string_span(index)
                found += _placed(matches, raw[start:end], start, is_key=values.is_key(index))
            else:
                span = values.number_spans[index - strings]
                obstacle = "" if layer else "is a number, and only strings can be masked"
                found += (Match(*span, one.detector, b'"', False, obstacle) for one in matches)
        may_span = indexes and self._scanner.starts.search(raw)
        if may_span or (layer and self._scanner.own):
            found += self._across_values(raw, values, layer, found)
        return found

    def _worth_a_look(self, texts: Sequence[bytes], layer: int) -> list[int]:
        """One search for each layer rules out most values, far quicker than one for each value."""
        joined, indexes = join(_BETWEEN_VALUES, [b"", *texts, b""]), set[int]()
        if self._scanner.has_anchors:
            indexes.update(
                at for at, text in enumerate(texts) if b"\\" in text or may_be_json(text)
            )
        for _ in range(layer, MAX_LAYERS + 1):
            indexes.update(self._hits(joined))
            if b"\\" not in joined or joined == (joined := unescaped(joined)):
                break
        return sorted(indexes)

    def _hits(self, joined: bytes) -> Iterator[int]:
        index, position = 0, len(_BETWEEN_VALUES)
        while position < len(joined) and (hit := self._scanner.any_regex.search(joined, position)):
            self._check_time()
            index += joined.count(b"\xff", position, hit.start())
            if (end := joined.find(b"\xff", hit.start())) < 0:
                return
            position = end + 2
            yield index
            index += 1

    def text(self, text: bytes, layer: int) -> list[Match]:
        self._check_time()
        is_last = layer == MAX_LAYERS
        if not is_last and (values := JsonText.inside(text)):
            return self.json(text, values, layer + 1)
        found: list[Match] = []
        if self._scanner.any_regex.search(text):
            for pattern, regex in self._scanner.regexes:
                found += (_in_loose_json(text, one) for one in self._matches(pattern, regex, text))
        if not is_last and b"\\" in text and (plain := unescaped(text)) != text:
            found += _placed(self.text(plain, layer + 1), text, 0)
        return found

    def _across_values(
        self, raw: bytes, values: JsonText, layer: int, within: list[Match]
    ) -> list[Match]:
        """What no single value holds. A user's pattern sees inner JSON as the text that it is."""
        found, plain = [], unescaped(raw)
        for pattern, regex in self._scanner.regexes:
            if pattern.start or (layer and pattern in self._scanner.own):
                known = _distinct(one for one in within if one.detector == pattern.detector)
                for match in _placed(list(self._matches(pattern, regex, plain)), raw, 0):
                    before = bisect_left(known, match.end, key=lambda one: one.start)
                    masked_to = known[before - 1].end if before else 0
                    # One value can hold the start of a private key, and others the rest.
                    goes_on = pattern.start and _KEY_LINE.search(raw, masked_to, match.end)
                    if masked_to > match.start and not goes_on:
                        continue
                    is_maskable = values.is_in_string(match.start, match.end)
                    obstacle = "" if is_maskable else "spans several values of JSON"
                    found.append(match._replace(obstacle=obstacle))
        return found

    def _matches(self, pattern: Pattern, regex: Any, text: bytes) -> Iterator[Match]:
        group, position = 0 if pattern in self._scanner.own else 1, 0
        while position < len(text) and (candidate := regex.search(text, position)):
            self._check_time()
            start, end = candidate.span(group)
            span = pattern.confirm(text, start, end) if pattern.confirm else (start, end)
            if span and span[0] < span[1]:
                yield Match(span[0], span[1], pattern.detector)
            position = max(span[1] if span else 0, start + 1)

    def _check_time(self) -> None:
        if time.thread_time() > self._deadline:
            raise Unscannable(f"takes more than {MAX_SECONDS} s to scan")


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except TooManyValues:
        raise Unscannable(f"holds more than {MAX_SERVER_MARKS:,} values") from None
    except MALFORMED:
        raise Unscannable("holds text that is not valid Unicode") from None


def _placed(
    matches: list[Match], escaped: bytes, offset: int, *, is_key: bool = False
) -> Iterator[Match]:
    """Matches in the unescaped text, moved to where they are in the escaped one."""
    if matches:
        position = positions_in(escaped, max(one.end for one in matches))
        for one in matches:
            start, end = offset + position(one.start), offset + position(one.end)
            quote = one.quote and encode(one.quote.decode())[1:-1]
            yield Match(start, end, one.detector, quote, is_key or one.is_key, one.obstacle)


def _in_loose_json(text: bytes, match: Match) -> Match:
    """Keeps JSON valid that is only a part of the text, as in JSON Lines or a code block."""
    start, end = with_whole_escapes(text, match.start, match.end)
    rest = text[start:end].isdigit() and _NUMBER_END.match(text, end)
    if rest and _NUMBER_START.search(text, max(start - 200, 0), start):
        return Match(start, rest.end(), match.detector, b'"')
    return Match(start, end, match.detector)


def _distinct(matches: Iterable[Match]) -> list[Match]:
    """In order. Those of one detector that overlap, as when two layers find the same, are one."""
    merged: list[Match] = []
    last: dict[str, int] = {}
    for match in sorted(matches):
        at = last.get(match.detector)
        if at is not None and match.start < merged[at].end:
            if match.end > merged[at].end:
                obstacle = merged[at].obstacle or match.obstacle
                merged[at] = merged[at]._replace(end=match.end, obstacle=obstacle)
        else:
            last[match.detector] = len(merged)
            merged.append(match)
    return merged
