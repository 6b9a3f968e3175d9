"""Masks secrets in JSON strings and in plain text. Best effort: see `Masker.add` for the forms."""

import json
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import msgspec

from gateway.protocol import MALFORMED, decode, encode
from gateway.text import MASK, MIN_MASKED_LENGTH, mask

T = TypeVar("T")

AUTH_SCHEME = re.compile(r"(?:Bearer|Basic|Token) +", re.IGNORECASE)
_MAX_KEPT_NAMES = 10_000
# MCP's own words that are long enough to hold a secret. A message means something else without.
_PROTOCOL_WORDS = frozenset(
    {
        *("capabilities", "instructions", "protocolVersion", "supportedVersions"),
        *("resourceTemplates", "structuredContent", "resource_link", "progressToken"),
        *("input_required", "inputRequests", "requestState", "requestedSchema"),
        *("elicitation/create", "elicitationId", "sampling/createMessage", "systemPrompt"),
    }
)
# The way from a definition to its names. What any other key holds is data, such as an example.
_NAME_KEYS = frozenset({"name", "required", "$ref", "$anchor", "x-mcp-header"})
_MAPS_BY_NAME = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions", "inputRequests"}
)
_NESTING_KEYS = frozenset(
    {
        *("inputSchema", "outputSchema", "requestedSchema", "annotations", "arguments"),
        *("params", "tools", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
        *("items", "prefixItems", "contains", "additionalItems", "unevaluatedItems"),
        *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    }
)
# What common percent-encoders leave as it is: a strict one, Python's `quote`, JavaScript's
# `encodeURIComponent`, a URL parser in a password, and `encodeURI`.
_NOT_PERCENT_ENCODED = ("", "/", "!'()*", "!$&'()*+,", "!#$&'()*+,/:;=?@")
_MASK = re.compile(re.escape(MASK.encode()))
_COLON = re.compile(rb"\s*:")


class Masker:
    """Replaces known secrets with "[masked]".

    A string that is exactly a declared name (a tool's, a prompt's, or a schema's key) is left as
    it is. Calls depend on it, and every client that gets the list has seen it.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self._in_strings: set[str] = set()  # How they can stand in a decoded string.
        self._in_json: set[bytes] = set()  # How they can stand in a message's bytes.
        self._kept_names = set(_PROTOCOL_WORDS)
        for secret in secrets:
            self.add(secret)

    @property
    def has_secrets(self) -> bool:
        return bool(self._in_json)

    def add(self, secret: str) -> None:
        """Mask it as it is, escaped for JSON, percent-encoded, and without its auth scheme."""
        if secret not in self._secrets:
            scheme = AUTH_SCHEME.match(secret)
            for text in (secret, secret[scheme.end() :]) if scheme else (secret,):
                for form in (text, *_percent_encoded(text)):
                    self._add(form)

    def _add(self, secret: str) -> None:
        if not secret or secret in self._secrets:
            return
        self._secrets.add(secret)
        if len(secret) >= MIN_MASKED_LENGTH:
            # A tool that prints its environment as JSON puts escaped values inside a string.
            forms = {secret, *_escaped(secret)}
            self._in_strings |= forms
            self._in_json |= {one.encode() for form in forms for one in _escaped(form)}

    def keep_names(self, definitions: Any) -> None:
        """From now on, leave alone the names that these tools or prompts declare."""
        for name in self._names_with_secrets(definitions):
            if len(self._kept_names) < _MAX_KEPT_NAMES:
                self._kept_names.add(name)

    def finds(self, raw: bytes) -> bool:
        """Whether a secret stands anywhere in these bytes. Far quicker than masking."""
        return any(map(raw.__contains__, self._in_json))

    def value(self, value: T, schema: Any = None) -> T:
        """A masked copy of a JSON value, or the value itself if it holds no secret."""
        if not self._in_json:
            return value
        raw = encode(value)
        masked = self.message(raw, schema)
        return value if masked == raw else decode(masked)

    def message(self, raw: bytes, schema: Any = None) -> bytes:
        """Masks inside strings only, so that JSON stays valid. The names in `schema` are kept."""
        if not self.finds(raw):
            return raw
        with suppress(*MALFORMED):
            msgspec.json.decode(raw, type=msgspec.Raw)
            return self._mask_strings(raw, self._kept_names | self._names_with_secrets(schema))
        for form in sorted(self._in_json, key=len, reverse=True):  # It is not JSON.
            raw = raw.replace(form, MASK.encode())
        return raw

    def text(self, text: str) -> str:
        """For stderr. Nothing parses it, so short secrets and single lines can go too."""
        lines = {line for secret in self._secrets for line in secret.splitlines() if len(line) > 3}
        return mask(text, lines | {form.decode() for form in self._in_json})

    def _mask_strings(self, raw: bytes, kept: Container[str]) -> bytes:
        secrets = re.compile(b"|".join(map(re.escape, self._in_json)))
        keys, pieces, position = _DistinctKeys(raw), [], 0
        for start, end in _strings_matching(secrets, raw):
            text = decode(raw[start:end])
            if text not in kept and (masked := mask(text, self._in_strings)) != text:
                masked = keys.name(text, masked) if _COLON.match(raw, end) else masked
                pieces += [raw[position:start], encode(masked)]
                position = end
        return b"".join([*pieces, raw[position:]])

    def _names_with_secrets(self, definitions: Any) -> set[str]:
        names = _declared_names(definitions)
        return {name for name in names if any(map(name.__contains__, self._in_strings))}


class _DistinctKeys:
    """Numbers masked keys that would be equal, since one would hide the other from an approver."""

    def __init__(self, raw: bytes) -> None:
        self._taken = {decode(raw[start:end]) for start, end in _strings_matching(_MASK, raw)}
        self._names: dict[str, str] = {}
        self._counts = Counter[str]()

    def name(self, key: str, masked: str) -> str:
        while key not in self._names:
            self._counts[masked] += 1
            name = masked if (count := self._counts[masked]) == 1 else f"{masked} ({count})"
            if name not in self._taken:
                self._taken.add(name)
                self._names[key] = name
        return self._names[key]


def _strings_matching(pattern: re.Pattern[bytes], raw: bytes) -> Iterator[tuple[int, int]]:
    """Where each such JSON string starts and ends. The loop runs once for each match."""
    if not pattern.search(raw):
        return
    # With the escaped ones blanked out, each quote opens or closes a string.
    quotes = raw.replace(rb"\\", b"__").replace(rb"\"", b"__")
    outside = 0
    while match := pattern.search(raw, outside):
        found = match.start()
        if quotes.count(b'"', outside, found) % 2 == 0:  # It is part of a number.
            outside = found + 1
            continue
        outside = quotes.index(b'"', found) + 1
        yield quotes.rindex(b'"', 0, found), outside


def _declared_names(definitions: Any) -> Iterator[str]:
    """The names and keys in definitions of tools or prompts, or in a schema, at any depth."""
    pending = [definitions]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        for key, value in node.items() if isinstance(node, dict) else ():
            yield key
            if key in _MAPS_BY_NAME and isinstance(value, dict):
                yield from value
                pending += value.values()
            elif key in _NAME_KEYS:
                names = value if isinstance(value, list) else [value]
                yield from (name for name in names if isinstance(name, str))
            elif key in _NESTING_KEYS:
                pending.append(value)


def _percent_encoded(text: str) -> set[str]:
    """How the common encoders write this text in a URL, or in a URL inside another."""
    raw = text.encode(errors="replace")
    strict = quote(raw, safe="")
    in_lower_case = re.sub("%..", lambda match: match[0].lower(), strict)
    forms = {quote(raw, safe) for safe in _NOT_PERCENT_ENCODED}
    return forms | {quote_plus(raw), in_lower_case, quote(strict)}


def _escaped(text: str) -> set[str]:
    """How the common JSON encoders write this text inside a string."""
    plain = json.dumps(text, ensure_ascii=False)[1:-1]
    html_safe = plain.replace("&", "\\u0026").replace("<", "\\u003c").replace(">", "\\u003e")
    return {plain, json.dumps(text)[1:-1], plain.replace("/", "\\/"), html_safe}
