"""Splits a Cedar file into its rules. Cedar's own parser reports no line numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

_STRING = r'"(?:[^"\\]++|\\.)*+"'
TOKEN = re.compile(rf"(?P<comment>//[^\n]*)|{_STRING}|\w+|::|&&|\|\||[=!<>]=|\S", re.DOTALL)
_PATTERN = re.compile(
    rf"//[^\n]*+|{_STRING}|\blike(?:[\s(]|//[^\n]*+)*+(?P<pattern>{_STRING})?|\".*", re.DOTALL
)
_RULE_START = re.compile(r"(?:\s|//[^\n]*+)*+(?:@|permit\b|forbid\b)")
_DEPTH_CHANGES = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


@dataclass(frozen=True)
class Statement:
    """The source text of one rule, and the line that it starts on."""

    line: int
    text: str

    def tokens(self) -> Iterator[tuple[int, str]]:
        """Each token outside comments, with its line in the file."""
        line, counted_to = self.line, 0
        for match in TOKEN.finditer(self.text):
            line += self.text.count("\n", counted_to, match.start())
            counted_to = match.start()
            if not match["comment"]:
                yield line, match[0]

    def line_of(self, word: str) -> int:
        """The first line with this name, bare or quoted, or else the rule's first line."""
        spellings = (word, f'"{word}"')
        return next((line for line, token in self.tokens() if token in spellings), self.line)

    def line_of_annotation(self, name: str) -> int:
        pairs = pairwise(self.tokens())
        return next((line for (_, at), (line, word) in pairs if at + word == f"@{name}"), self.line)

    def bracket_depth(self) -> int:
        depth = deepest = 0
        for _, token in self.tokens():
            depth += _DEPTH_CHANGES.get(token, 0)
            deepest = max(deepest, depth)
        return deepest


def pattern_characters(text: str) -> int:
    """The length of all `like` patterns. Compiled, each character takes some 300 bytes."""
    patterns = (match["pattern"] for match in _PATTERN.finditer(text))
    return sum(len(pattern) - 2 for pattern in patterns if pattern)


def statements(text: str) -> Iterator[Statement]:
    """A `;` inside brackets is a slip, and ends a rule only if another follows it."""
    line, counted_to, start, depth = 1, 0, None, 0
    for match in TOKEN.finditer(text):
        if match["comment"]:
            continue
        if start is None:
            start = match.start()
            line += text.count("\n", counted_to, start)
            counted_to = start
        depth += _DEPTH_CHANGES.get(match[0], 0)
        if match[0] == ";" and (depth <= 0 or _RULE_START.match(text, match.end())):
            yield Statement(line, text[start : match.end()])
            start, depth = None, 0
    if start is not None:
        yield Statement(line, text[start:].rstrip())
