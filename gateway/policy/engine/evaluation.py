"""The one place where Cedar's authorizer is called."""

import re

import cedarpy

from gateway.protocol import Json

# The positions of the deciding policies, and the errors by position. The deciding policies are
# the forbids that match or, if there is none, the permits that do.
Evaluation = tuple[tuple[int, ...], dict[int, str]]

_BATCH_SIZE = 256  # Other threads can run between batches.
_RULE_ERROR = re.compile(r"error while evaluating policy `(\d+)`: (.*)", re.DOTALL)
# Cedar's other messages quote the operands, and those may be the values of arguments.
_VALUE_FREE = re.compile(
    r"type error: expected [\w\s\[\](),:`]+, got [\w\s():`]+"
    r"|(record|`MCP::\w+::\".*\"`) does not have the attribute `[^`]*`"
    r"|entity `[\w:]+::\".*\"` does not exist"
)


class EvaluationFailed(Exception):
    """Cedar could not evaluate the request as a whole."""


def evaluate(request: Json, policies: cedarpy.PolicySet, entities: cedarpy.Entities) -> Evaluation:
    return evaluate_all([request], policies, entities)[0]


def evaluate_all(
    requests: list[Json], policies: cedarpy.PolicySet, entities: cedarpy.Entities
) -> list[Evaluation]:
    """Raises EvaluationFailed if any one of them fails."""
    return [
        _read(result)
        for start in range(0, len(requests), _BATCH_SIZE)
        for result in cedarpy.is_authorized_batch(
            requests[start : start + _BATCH_SIZE], policies, entities
        )
    ]


def _read(result: cedarpy.AuthzResult) -> Evaluation:
    if result.decision is cedarpy.Decision.NoDecision:
        raise EvaluationFailed
    errors, diagnostics = {}, result.diagnostics
    for text in diagnostics.errors:
        match = _RULE_ERROR.fullmatch(text)
        if match is None:
            raise EvaluationFailed
        errors[int(match[1])] = match[2]
    return tuple(sorted(map(int, diagnostics.reasons))), errors


def without_values(error: str) -> str:
    if _VALUE_FREE.fullmatch(error):
        return error
    return "a number overflowed" if "overflow" in error else "a value is malformed for its use"
