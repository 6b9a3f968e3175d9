"""Finds the line of a syntax error, which Cedar does not give, and suggests the repair."""

import re
from collections.abc import Iterator

import cedarpy

from gateway.errors import did_you_mean
from gateway.policy.compile.slips import CLOSING, USE_QUOTES, first_slip
from gateway.policy.compile.source import Statement

_MAX_TRIED_LINES = 200
_JOINING = re.compile(r"&&|\|\||[=!<>]=|[,<>+*=.{-]|in|like|has")
_VARIABLES = ("principal", "action", "resource", "context")
_METHODS = (
    *("contains", "containsAll", "containsAny", "isEmpty", "hasTag", "getTag", "isLoopback"),
    *("isInRange", "lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual"),
    *("offset", "durationSince", "toDate", "toTime"),
)
_FOR_EACH = re.compile(r"\.\s*(all|any|every|some|exists|forall|foreach|map|filter)\s*\(", re.I)
_DASHED_TRACKER = re.compile(r"context\.past\.(\w+(?:-\w+)+)\.")
_USE_KINDS = (
    'Cedar has no "for each"; declare the argument\'s kind in entities/arguments.yaml, and a rule '
    "on `context.path`, `context.item` and so on is judged for every item"
)
_INSTEAD_OF_METHOD = {
    "startsWith": 'write `like "text*"`',
    "endsWith": 'write `like "*text"`',
    "matches": "write `like`, whose only wildcard is `*`",
}
_UNNAMED = {"division is not supported": "/", "remainder/modulo is not supported": "%"}
# Each message that is about one word, with the words that the author may have meant.
_ABOUT_A_WORD = {
    r"invalid policy effect: (\w+)": ("permit", "forbid"),
    r"invalid policy condition: (\w+)": ("when", "unless"),
    r"invalid variable in[\w ]*: (\w+)": _VARIABLES[:3],
    r"invalid variable: (\w+)": (*_VARIABLES, "true", "false"),
    r"found name `(?:\w+::)*(\w+)`": (),
    r"`(\w+)` has no fields": _VARIABLES,
    r"`(\w+)` is not a valid method": _METHODS,
    r"`(\w+)` is not a valid function": ("decimal", "datetime", "duration", "ip"),
    r"'(=)' is not a valid": (),
    r"`([^`]+)`": (),
}
_MAY_BE_TEXT = re.compile(r"invalid variable:|has no fields")


def diagnose(statement: Statement, message: str) -> tuple[int, str]:
    """The line of the error in its file, and Cedar's message with a repair."""
    word, meant = "", tuple[str, ...]()
    for pattern, words in _ABOUT_A_WORD.items():
        if found := re.search(pattern, message):
            word, meant = found[1], words
            break
    word = word or _UNNAMED.get(message, "")
    is_unparsed = message.startswith(("unexpected", "invalid token"))
    if is_unparsed:
        line = _where_parsing_stops(statement, message)
    else:
        line = _where_it_is_refused(statement, message, word)
    slip = first_slip(statement) if is_unparsed or word == "=" else None
    code = " ".join(token for at, token in statement.tokens() if at == line and token[0] != '"')
    if _FOR_EACH.search(code):
        advice = f"; {_USE_KINDS}"
    elif dashed := _DASHED_TRACKER.search(statement.text):
        advice = f'; a name with a dash is written `context.past["{dashed[1]}"]`'
    elif slip and slip.line < line:  # Cedar's message is about a token on another line.
        return slip.line, f"syntax error: {slip.advice}"
    elif slip and slip.line == line:
        advice = f"; {slip.advice}"
    else:
        advice = _advice_on(word, meant, message)
    return line, f"syntax error: {message}{advice}"


def _advice_on(word: str, meant: tuple[str, ...], message: str) -> str:
    if word in _INSTEAD_OF_METHOD:
        return f"; {_INSTEAD_OF_METHOD[word]}"
    if "found name" in message:
        return f'; write the id in double quotes, as in `::"{word}"`'
    if _MAY_BE_TEXT.search(message):
        return did_you_mean(word, meant, closeness=0.75) or f"; {USE_QUOTES}"
    return did_you_mean(word, meant) or (
        f"; expected {' or '.join(meant)}" if 0 < len(meant) < 5 else ""
    )


def _where_parsing_stops(statement: Statement, message: str) -> int:
    """Bisects for the shortest run of lines that fails with the same error."""
    lines = statement.text.split("\n")
    # Cedar reads on after some errors, and reports them only once it has reached a ";".
    ending = "" if "token `;`" in message else "\n;"
    low, high = 1, len(lines)
    while low < high and "end of input" not in message:
        middle = (low + high) // 2
        if _error_in("\n".join(lines[:middle]) + ending) == message:
            high = middle
        else:
            low = middle + 1
    return statement.line + high - 1


def _where_it_is_refused(statement: Statement, message: str, word: str) -> int:
    """For an error that Cedar finds only in a whole rule, so each try completes the rule."""
    tokens = list(statement.tokens())
    with_word = [line for line, token in tokens if token == word]
    with_word = with_word or [line for line, token in tokens if word in token]
    lines = list(dict.fromkeys(with_word))[:_MAX_TRIED_LINES] or [statement.line]
    for line in lines[:-1]:
        start = [token for at, token in tokens if at <= line]
        if any(_error_in(text) == message for text in _completions(start)):
            return line
    return lines[-1]


def _completions(tokens: list[str]) -> Iterator[str]:
    unclosed = []
    for token in tokens:
        if token in CLOSING:
            unclosed.append(CLOSING[token])
        elif unclosed[-1:] == [token]:
            unclosed.pop()
    endings = ("true", '"a"', "a") if _JOINING.fullmatch(tokens[-1]) else ("",)
    for ending in (*endings, "principal, action, resource", "action, resource", "resource"):
        yield " ".join([*tokens, ending, *reversed(unclosed), ";"])


def _error_in(text: str) -> str | None:
    try:
        cedarpy.policies_to_json_str(text)
    except ValueError as error:
        return str(error)
    return None
