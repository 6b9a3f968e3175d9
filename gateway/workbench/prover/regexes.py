"""Finds a text that matches some regular expressions and not others, with automata."""

import re
import string
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import interegular

from gateway.workbench.prover.formulas import GaveUp, Unsupported

Tests = Mapping[str, bool]  # Whether the whole text must match each regex.

_MAX_PATTERN = 1000  # Characters. The time to build an automaton grows with the square.
_MAX_STATES = 20_000
_READABLE = string.ascii_lowercase + string.digits + "/._-" + string.ascii_uppercase + " "


def escaped(text: str) -> str:
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda found: f"\\x{ord(found[0]):02x}", text)


def joined(pieces: Sequence[str], wildcard: str = ".*") -> str:
    """The regex of a `like` with these texts around its wildcards."""
    if sum(map(len, pieces)) > _MAX_PATTERN:
        raise Unsupported
    return wildcard.join(map(escaped, pieces))


def is_match(text: str, regex: str) -> bool:
    return bool(_automaton(regex).accepts(text))


def shortest_text(tests: Tests) -> str | Tests:
    """The shortest text that passes; or else a few of the tests that no text passes together.

    Most tests that must fail do so for almost any text, so each is taken up only once it matches.
    """
    taken: dict[str, bool] = {}
    while (text := _search(taken)) is not None:
        if (
            failed := next((one for one in tests if is_match(text, one) != tests[one]), None)
        ) is None:
            return text
        taken[failed] = tests[failed]
    for regex in list(taken):
        if _search(fewer := {one: taken[one] for one in taken if one != regex}) is None:
            taken = fewer
    return taken


def _search(tests: Tests) -> str | None:
    """Breadth first, through all the automata at once. None is the state of one that has failed."""
    automata = [(_automaton(regex), wanted) for regex, wanted in tests.items()]
    named = {one for automaton, _ in automata for one in automaton.alphabet if isinstance(one, str)}
    other = next(one for one in map(chr, count(0xC0)) if one not in named)
    by_effect: dict[tuple[Any, ...], str] = {}
    for letter in (*_READABLE, *sorted(named), other):
        by_effect.setdefault(tuple(one.alphabet[letter] for one, _ in automata), letter)
    start: tuple[Any, ...] = tuple(one.initial for one, _ in automata)
    pending: list[tuple[tuple[Any, ...], str]] = [(start, "")]
    seen = {start}
    for states, text in pending:
        if all(
            (state in one.finals) == wanted
            for (one, wanted), state in zip(automata, states, strict=True)
        ):
            return text
        for keys, letter in by_effect.items():
            steps = zip(automata, states, keys, strict=True)
            after = tuple(one.map.get(state, {}).get(key) for (one, _), state, key in steps)
            is_dead = any(
                wanted and state is None for (_, wanted), state in zip(automata, after, strict=True)
            )
            if not is_dead and after not in seen:
                seen.add(after)
                pending.append((after, text + letter))
        if len(seen) > _MAX_STATES:
            raise GaveUp
    return None


@lru_cache(8192)
def _automaton(regex: str) -> interegular.FSM:
    return interegular.parse_pattern(f"(?s){regex}").to_fsm()
