"""Ranks servers for `mcp-find`, by words in their own and their tools' names and descriptions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.protocol import Json

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_MAX_TERMS = 20
_MAX_SERVERS = 25
_MAX_TOOLS = 10
_SUMMARY_CHARACTERS = 200


@dataclass(frozen=True)
class Candidate:
    """A server, with only what the policy shows of it."""

    name: str
    description: str
    tools: dict[str, str]  # Descriptions by name.
    facts: Json


def search(candidates: Sequence[Candidate], query: str) -> Json:
    terms = list(dict.fromkeys(_words(query)))[:_MAX_TERMS]
    matches = [_Match(candidate, terms) for candidate in candidates]
    # A word that most servers have says little about any of them.
    weights = [
        math.log(1 + len(matches) / max(1, sum(bool(match.strengths[i]) for match in matches)))
        for i in range(len(terms))
    ]
    scored = [
        (sum(weight * strength for weight, strength in zip(weights, m.strengths, strict=True)), m)
        for m in matches
    ]
    found = sorted(
        (pair for pair in scored if pair[0] or not terms),
        key=lambda pair: (-pair[0], pair[1].candidate.name),
    )
    shown = found[:_MAX_SERVERS] if terms else found
    return {"servers": [match.shown() for _, match in shown], "total": len(found)}


class _Match:
    def __init__(self, candidate: Candidate, terms: Sequence[str]) -> None:
        self.candidate = candidate
        self._by_tool = {
            name: _strengths(terms, name, text, 4, 1) for name, text in candidate.tools.items()
        }
        own = _strengths(terms, candidate.name, candidate.description, 8, 3)
        best = [
            max(column) for column in zip([0.0] * len(terms), *self._by_tool.values(), strict=True)
        ]
        self.strengths = [one + other for one, other in zip(own, best, strict=True)]

    def shown(self) -> Json:
        candidate = self.candidate
        names = sorted(self._by_tool, key=lambda name: -sum(self._by_tool[name]))[:_MAX_TOOLS]
        tools = [
            {"name": name, "description": candidate.tools[name][:_SUMMARY_CHARACTERS]}
            for name in names
        ]
        described = {"name": candidate.name, "description": candidate.description}
        return described | candidate.facts | {"tool_count": len(candidate.tools), "tools": tools}


def _strengths(
    terms: Sequence[str], name: str, description: str, in_name: float, in_description: float
) -> list[float]:
    if not terms:
        return []
    places = (
        (f" {' '.join(_words(name))} ", in_name),
        (f" {' '.join(_words(description[:2000]))} ", in_description),
    )
    return [
        max(
            weight * (1 if f" {term} " in text else 0.5 if term in text else 0)
            for text, weight in places
        )
        for term in terms
    ]


def _words(text: str) -> list[str]:
    """Also cuts camelCase and snake_case, and drops a plural's s."""
    words = (word.casefold() for word in _WORD.findall(text))
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]
