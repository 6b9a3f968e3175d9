"""Finds common typing slips in a rule that Cedar has refused.

A parser stops at the first token that it cannot take. After a missing quote, bracket or operator,
that is often on a later line than the slip.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gateway.policy.compile.source import Statement

CLOSING = {"(": ")", "[": "]", "{": "}"}
USE_QUOTES = 'put text in double quotes (")'

_CLAUSES = ("when", "unless")
_RULE_STARTS = ("@", "permit", "forbid")
_KEYWORDS = ("in", "is", "has", "like", "if", "then", "else")
_OPERATORS = ("&&", "||", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "in", "has", "like")
_WORD = re.compile(r"\w+")
# By a token, or by two that follow each other.
_REPAIRS = {
    **dict.fromkeys(("=", "= =", "== ="), "write `==` to compare"),
    **dict.fromkeys(("= !", "! =", "!= =", "< >", "/ =", "~ =", "^ =", "\u2260"), "write `!=`"),
    **dict.fromkeys(("= >", "> =", "\u2265"), "write `>=`"),
    **dict.fromkeys(("= <", "< =", "\u2264"), "write `<=`"),
    **dict.fromkeys(("and", "&"), "write `&&`"),
    **dict.fromkeys(("or", "|"), "write `||`"),
    **dict.fromkeys(("'", "`", "\u2018", "\u2019", "== /", "!= /", "like *", "like /"), USE_QUOTES),
    **dict.fromkeys(("\u201c", "\u201d", "\u201e"), 'use straight quotes (")'),
    **dict.fromkeys(("#", "/ *"), "a comment starts with `//`"),
    "not in": "write `!(a in b)`",
    "not": "write `!`",
    "mcp :": "write `::` between the parts of a type",
}


class Slip(NamedTuple):
    """Where a rule was mistyped, and how to repair it."""

    line: int
    advice: str


class _Token(NamedTuple):
    line: int
    text: str
    is_name: bool = False  # Of an attribute, key or annotation, so it may be any word.

    @property
    def syntax(self) -> str:
        return "" if self.is_name else self.text

    @property
    def is_value(self) -> bool:
        return self.text[:1] == '"' or (_is_word(self.text) and self.syntax not in _KEYWORDS)


def first_slip(statement: Statement) -> Slip | None:
    tokens = list(_tokens(statement))
    return _open_quote(tokens) or next(_slips(tokens), None)


def _tokens(statement: Statement) -> Iterator[_Token]:
    """With an empty one at each end."""
    found = list(statement.tokens())
    texts = ["", *(text for _, text in found), ""]
    yield _Token(statement.line, "")
    for (line, text), before, after in zip(found, texts, texts[2:], strict=False):
        is_name = before in (".", "has", "::", "@") or (after == ":" and text != "MCP")
        yield _Token(line, text, is_name and _is_word(text))
    yield _Token(found[-1][0], "")


def _is_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text))


def _open_quote(tokens: list[_Token]) -> Slip | None:
    """It turns all that follows inside out, so it is looked for first."""
    for token, after in pairwise(tokens):
        if token.text in ("\u201c", "'"):
            break  # It is half of a mixed pair.
        if token.text == '"' or ("\n" in token.text and after.text != ")"):
            return Slip(token.line, 'a quote (") is missing on this line')
    return None


def _slips(tokens: list[_Token]) -> Iterator[Slip]:
    """Only the first can be trusted."""
    opened: list[int] = []  # The positions of the brackets that are open.
    has_scope = False
    for at in range(1, len(tokens)):
        before, token, after = tokens[at - 1], tokens[at], tokens[min(at + 1, len(tokens) - 1)]
        word, inside = token.syntax, tokens[opened[-1]].text if opened else ""
        if advice := _repair(token, after):
            yield Slip(token.line, advice)
        elif word in CLOSING.values() and before.syntax in _OPERATORS:
            yield Slip(before.line, f"nothing follows `{before.text}`")
        elif word in CLOSING.values() and word not in (CLOSING[tokens[one].text] for one in opened):
            yield Slip(token.line, f'this "{word}" closes nothing')
        elif inside and _ends_brackets(token) and word != CLOSING[inside]:
            yield _unclosed(tokens, opened[-1], at)
        elif before.text == "(" and at > 2 and tokens[at - 3].text == "@" and _is_word(token.text):
            yield Slip(token.line, USE_QUOTES)
        elif inside:
            yield from _between_values(before, token, after, inside, is_outermost=len(opened) == 1)
        elif has_scope and (word in _RULE_STARTS or not token.text):
            yield Slip(before.line, 'a ";" is missing at the end of the rule')
        elif word in _CLAUSES and at == 1:
            yield Slip(token.line, f'the ";" before `{word}` ends the rule; remove it')
        elif word in _CLAUSES and after.text != "{":
            yield Slip(token.line, f"write the condition in braces, as in `{word} {{ ... }}`")
        elif word == "{" and before.text in (")", "}"):
            yield Slip(token.line, 'write `when` or `unless` before the "{"')
        if word in CLOSING:
            has_scope |= word == "(" and not inside and not before.is_name
            opened.append(at)
        elif word in CLOSING.values() and opened:
            opened.pop()


def _repair(token: _Token, after: _Token) -> str | None:
    if token.text[:1] != '"' and not token.text.isprintable():
        return f"remove the invisible character U+{ord(token.text[0]):04X}"
    word = token.syntax.lower()
    return _REPAIRS.get(f"{word} {after.syntax}") or _REPAIRS.get(word)


def _ends_brackets(token: _Token) -> bool:
    return not token.text or token.syntax in (*CLOSING.values(), ";", *_CLAUSES, *_RULE_STARTS)


def _unclosed(tokens: list[_Token], opened: int, at: int) -> Slip:
    """A bracket that ends its line opens a block, whose end is where the other is missing."""
    bracket, token = tokens[opened], tokens[at]
    if token.text == ";":
        advice = f'the "{bracket.text}" on line {bracket.line} is not closed before this ";"'
        return Slip(token.line, advice)
    if tokens[opened + 1].line == bracket.line:
        return Slip(bracket.line, f'a "{bracket.text}" on this line is not closed')
    return Slip(tokens[at - 1].line, f'the "{bracket.text}" on line {bracket.line} is not closed')


def _between_values(
    before: _Token, token: _Token, after: _Token, inside: str, *, is_outermost: bool
) -> Iterator[Slip]:
    is_condition = inside == "{" and is_outermost
    is_listing = inside == "[" or (inside == "(" and is_outermost)
    if before.text.isdigit() and token.text == "." and after.text.isdigit():
        number = f"{before.text}.{after.text}"
        yield Slip(token.line, f'compare a fraction as in `.lessThan(decimal("{number}"))`')
    elif token.text == "," and is_condition:
        yield Slip(token.line, "join tests with `&&` or `||`")
    elif token.is_value and (before.is_value or before.text in CLOSING.values()):
        is_variable = token.text in ("principal", "action", "resource", "context")
        if is_variable or token.line > before.line or token.text[0] == '"':
            missing = 'a ","' if is_listing else "an operator such as `&&`"
            yield Slip(before.line, f"{missing} is missing before `{token.text[:40]}`")
        elif _is_word(before.text) and not before.is_name:
            yield Slip(token.line, USE_QUOTES)
