"""Reads the fields of a server's form that are about confinement and tags."""

from typing import Any

from gateway.console.routing import PageRequest
from gateway.errors import InvalidInput
from gateway.registry.server import ConfinementOptions, Definition


def filled_from(definition: Definition) -> list[tuple[str, str]]:
    return [
        ("confine", "on" if definition.confinement else ""),
        *((name, "\n".join(values)) for name, values in _lists(definition).items()),
        ("tag_roots", "\n".join(map("=".join, definition.tag_roots.items()))),
    ]


def changes(request: PageRequest, stored: Definition) -> dict[str, Any]:
    """Only the fields that differ from the stored ones."""
    fields: dict[str, Any] = {
        name: lines
        for name, values in _lists(stored).items()
        if (lines := _lines(request, name)) != list(values)
    }
    if bool(request.text("confine")) != bool(stored.confinement):
        # With every list, so that clearing the box beside a folder is refused, and not obeyed.
        fields |= {name: _lines(request, name) for name in _lists(stored)}
        fields["confine"] = not stored.confinement
    pairs = [line.partition("=") for line in _lines(request, "tag_roots")]
    roots = {key.strip(): folder.strip() for key, _, folder in pairs}
    if not all(roots.values()) or len(roots) < len(pairs):
        raise InvalidInput("write each tag root once, as KEY=DIR", field="tag_roots")
    if roots != stored.tag_roots:
        fields["tag_roots"] = dict.fromkeys(stored.tag_roots) | roots
    return fields


def _lists(definition: Definition) -> dict[str, tuple[str, ...]]:
    given = definition.confinement or ConfinementOptions()
    return {"read_folders": given.read, "write_folders": given.write, "allowed_hosts": given.hosts}


def _lines(request: PageRequest, name: str) -> list[str]:
    return [line.strip() for line in request.text(name).splitlines() if line.strip()]
