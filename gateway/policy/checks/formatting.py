"""Lays out rules with Cedar's formatter, and makes sure that nothing but the layout changed."""

from collections.abc import Mapping

import cedarpy
from msgspec import Struct

from gateway.policy.compile import rules, source
from gateway.policy.compile.findings import Finding, Rejected
from gateway.protocol import Json


class Formatted(Struct):
    """The result of formatting. A file is either in `files`, or has a finding that says why not."""

    files: dict[str, str] = {}
    findings: list[Finding] = []


def format_files(files: Mapping[str, str]) -> Formatted:
    formatted = Formatted()
    for path, text in files.items():
        try:
            formatted.files[path] = _format(path, text)
        except Rejected as rejection:
            formatted.findings.append(rejection.finding)
    return formatted


def _format(path: str, text: str) -> str:
    if not (meaning := _meaning(path, text)):
        return text
    try:
        result = cedarpy.format_policies(text)
    except ValueError as error:
        raise Rejected(path, 0, f"Cedar cannot format this file: {error}") from None
    kept = iter(comment for _, comment in _comments(result))
    for position, comment in _comments(text):
        if comment not in kept:
            problem = "Cedar's formatter would drop this comment; move it above the rule"
            raise Rejected(path, text.count("\n", 0, position) + 1, problem)
    if _meaning(path, result) != meaning:
        raise Rejected(path, 0, "Cedar's formatter would change the meaning of a rule")
    return result


def _meaning(path: str, text: str) -> list[Json]:
    return [rules.parse_statement(path, statement) for statement in source.statements(text)]


def _comments(text: str) -> list[tuple[int, str]]:
    return [(one.start(), one[0].strip()) for one in source.TOKEN.finditer(text) if one["comment"]]
