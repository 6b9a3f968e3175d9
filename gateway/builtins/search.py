"""Ranks servers for `mcp-find`, by words in their own and their tools' names and descriptions."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from gateway.protocol import Json

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")
_MAX_TERMS = 20
_MAX_SERVERS = 25
_MAX_TOOLS = 10
_SUMMARY_CHARACTERS = 200
_SEARCHED_CHARACTERS = 2000  # Of a description, and of the query.


class WordIndex:
    """For each word, the items that have it in their name, and in their description."""

    def __init__(self, items: Iterable[tuple[str, str]] = ()) -> None:
        self._in_name: dict[str, list[str]] = defaultdict(list)
        self._in_description: dict[str, list[str]] = defaultdict(list)
        for name, description in items:
            self.add(name, description)

    def add(self, name: str, description: str) -> None:
        for word in set(_words(name)):
            self._in_name[word].append(name)
        for word in set(_words(description[:_SEARCHED_CHARACTERS])):
            self._in_description[word].append(name)

    def strengths(
        self, term: str, among: Mapping[str, str], in_name: float, in_description: float
    ) -> dict[str, float]:
        """By name, the weight of the best place that has the term. Part of a word counts half."""
        found: dict[str, float] = {}
        # The weakest match comes first, so that a better one replaces it.
        for place, weight in ((self._in_description, in_description), (self._in_name, in_name)):
            in_part = set[str]().union(*[place[w] for w in place if term in w and term != w])
            found |= dict.fromkeys(in_part, weight / 2) | dict.fromkeys(place.get(term, ()), weight)
        return {name: strength for name, strength in found.items() if name in among}


@dataclass(frozen=True)
class Candidate:
    """A server, with only what the policy shows of it."""

    name: str
    description: str
    tools: dict[str, str]  # Descriptions by name.
    facts: Json
    index: WordIndex | None = None  # Of at least these tools. Without it, each search makes one.

    @cached_property
    def own_index(self) -> WordIndex:
        return WordIndex([(self.name, self.description)])


def search(candidates: Sequence[Candidate], query: str) -> Json:
    terms = list(dict.fromkeys(_words(query[:_SEARCHED_CHARACTERS])))[:_MAX_TERMS]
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
        index = candidate.index or WordIndex(candidate.tools.items())
        self._by_term = [index.strengths(term, candidate.tools, 4, 1) for term in terms]
        name = candidate.name
        self.strengths = [
            candidate.own_index.strengths(term, {name: ""}, 8, 3).get(name, 0)
            + max(by_tool.values(), default=0)
            for term, by_tool in zip(terms, self._by_term, strict=True)
        ]

    def shown(self) -> Json:
        candidate, scores = self.candidate, dict.fromkeys(self.candidate.tools, 0.0)
        for by_tool in self._by_term:
            for name, strength in by_tool.items():
                scores[name] += strength
        tools = [
            {"name": name, "description": candidate.tools[name][:_SUMMARY_CHARACTERS]}
            for name in heapq.nlargest(_MAX_TOOLS, scores, key=scores.__getitem__)
        ]
        described = {"name": candidate.name, "description": candidate.description}
        return described | candidate.facts | {"tool_count": len(candidate.tools), "tools": tools}


def _words(text: str) -> list[str]:
    """Also cuts camelCase and snake_case, and drops a plural's s."""
    words = (word.casefold() for word in _WORD.findall(text))
    return [word.removesuffix("s") if len(word) > 3 else word for word in words]
