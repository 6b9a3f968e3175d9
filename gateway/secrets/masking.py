"""Masks a server's own secrets in what it sends. Best effort: an encoded copy is not found."""

import json
from collections.abc import Iterable

from gateway.text import MASK, MIN_MASKED_LENGTH


class Masker:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets: set[str] = set()
        self._spellings: list[bytes] = []
        for secret in secrets:
            self.add(secret)

    @property
    def has_secrets(self) -> bool:
        return bool(self._spellings)

    def add(self, secret: str) -> None:
        if not secret or secret in self._secrets:
            return
        self._secrets.add(secret)
        if len(secret) >= MIN_MASKED_LENGTH:
            once = _in_json(secret)
            # A tool that prints its environment as JSON escapes each value a second time.
            twice = {again for spelling in once for again in _in_json(spelling)}
            found = {*self._spellings, *(spelling.encode() for spelling in once | twice)}
            self._spellings = sorted(found, key=len, reverse=True)

    def message(self, raw: bytes) -> bytes:
        for spelling in self._spellings:
            raw = raw.replace(spelling, MASK.encode())
        return raw

    def text(self, text: str) -> str:
        """For stderr. Nothing parses it, so short secrets and single lines can go too."""
        pieces = {line for secret in self._secrets for line in secret.splitlines() if len(line) > 3}
        for piece in sorted(pieces, key=len, reverse=True):
            text = text.replace(piece, MASK)
        return self.message(text.encode()).decode()


def _in_json(text: str) -> set[str]:
    """How the common JSON encoders write this text inside a string."""
    plain = json.dumps(text, ensure_ascii=False)[1:-1]
    html_safe = plain.replace("&", "\\u0026").replace("<", "\\u003c").replace(">", "\\u003e")
    return {plain, json.dumps(text)[1:-1], plain.replace("/", "\\/"), html_safe}
