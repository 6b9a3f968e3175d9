"""z3's formulas, which stay plain Python values for as long as they are constant."""

from collections.abc import Callable, Sequence
from typing import Any

import z3

Formula = Any  # A bool, or z3's.
Term = Any  # A bool, int or str; z3's bool or int; or a `Text` or an `Excerpt`.


class Unsupported(Exception):
    """An expression has no encoding."""


class GaveUp(Exception):
    """The solver found no answer in time."""


def all_of(*parts: Formula) -> Formula:
    return _joined(z3.Z3_mk_and, parts, neutral=True)


def any_of(*parts: Formula) -> Formula:
    return _joined(z3.Z3_mk_or, parts, neutral=False)


def _joined(join: Callable[..., Any], parts: Sequence[Formula], neutral: bool) -> Formula:
    """Through z3's C functions, since `z3.And` spends most of its time on checking types."""
    kept = [one for one in parts if one is not neutral]
    if any(isinstance(one, bool) for one in kept):
        return not neutral
    if len(kept) < 2:
        return kept[0] if kept else neutral
    operands = (z3.Ast * len(kept))(*(one.ast for one in kept))
    return z3.BoolRef(join(z3.main_ctx().ref(), len(kept), operands))


def negate(formula: Formula) -> Formula:
    return not formula if isinstance(formula, bool) else z3.Not(formula)


def implies(condition: Formula, consequence: Formula) -> Formula:
    return any_of(negate(condition), consequence)


def choose(condition: Formula, then: Term, otherwise: Term) -> Term:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return z3.If(condition, then, otherwise)


def is_constant(term: Term) -> bool:
    return isinstance(term, bool | int | str)
