"""Reads a file of servers. An entry's keys are those of the API's request to add a server."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import ValidationError

from gateway.errors import GatewayError, InvalidInput
from gateway.policy.compile.findings import Finding, Rejected
from gateway.policy.compile.yaml_files import Node
from gateway.registry.spec import CopiedSpec
from gateway.text import check_name, count_of

MAX_CHARACTERS = 1 << 20
_DEFAULTS = {key: field.default for key, field in CopiedSpec.model_fields.items() if key != "name"}


class FileRejected(InvalidInput):
    """A file of servers has errors. `details["findings"]` lists them."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        more = f" (and {count_of(len(findings) - 1, 'more error')})" if findings[1:] else ""
        super().__init__(f"{findings[0]}{more}", findings=msgspec.to_builtins(findings))


@dataclass(frozen=True)
class Entry:
    """One server of the file, and where it stands."""

    spec: CopiedSpec
    node: Node

    def finding(self, problem: str, key: str | None = None) -> Finding:
        """At the line of that key, if the entry has it."""
        return self.node.mapping(_DEFAULTS).get(key or "", self.node).reject(problem).finding

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Prefix any error with the file and the line. It keeps its status and its details."""
        try:
            yield
        except GatewayError as error:
            error.message = str(self.finding(error.message, error.details.get("field")))
            error.args = (error.message,)
            raise


def read_entries(file: str, text: str) -> list[Entry]:
    """Raises FileRejected, with the first error of each entry."""
    try:
        servers = _servers_of(file, text)
    except Rejected as rejection:
        raise FileRejected([rejection.finding]) from None
    entries, findings = [], []
    for name, node in servers.items():
        try:
            entries.append(Entry(_spec(name, node), node))
        except Rejected as rejection:
            findings.append(rejection.finding)
    if findings:
        raise FileRejected(findings)
    return entries


def _servers_of(file: str, text: str) -> dict[str, Node]:
    if len(text) > MAX_CHARACTERS:
        raise Rejected(file, 0, f"has more than {MAX_CHARACTERS:,} characters; split it")
    servers = Node.parse(file, text).mapping(["servers"]).get("servers")
    # With --prune, a file that was cut short must not pass for one that lists no server.
    if servers is None or not servers.is_mapping:
        problem = "needs `servers:` with a `NAME:` for each server under it, or else `servers: {}`"
        raise Rejected(file, servers.line if servers else 0, problem)
    return servers.mapping()


def _spec(name: str, entry: Node) -> CopiedSpec:
    nodes = entry.mapping(_DEFAULTS)
    fields = {key: _value(key, node) for key, node in nodes.items()}
    try:
        return CopiedSpec(name=check_name("server", name), **fields)
    except InvalidInput as error:
        raise Rejected(entry.file, entry.line, error.message) from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise nodes[str(fault["loc"][0])].reject(fault["msg"]) from None


def _value(key: str, node: Node) -> Any:
    default = _DEFAULTS[key]
    if isinstance(default, bool):
        return node.flag()
    if isinstance(default, dict):
        return {name: one.verbatim() for name, one in node.mapping(hide_keys=True).items()}
    if isinstance(default, list) or key == "scopes":
        return [one.verbatim() for one in node.items()]
    text = node.verbatim()
    return "streamable-http" if (key, text) == ("transport", "http") else text
