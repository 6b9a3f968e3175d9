"""How the API and the console show a tool: its description, arguments and declared kinds."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic import BaseModel, Field

from gateway.policy.compile.declarations import Declaration, DeclaredArgument, declared_for
from gateway.policy.context.schemas import SchemaTooComplex, Shape
from gateway.protocol import Json, as_object
from gateway.registry.mending import Mended
from gateway.registry.scanning import revealed, warnings_for_tool
from gateway.registry.server import Server, tools_by_digest

_MAX_DEPTH = 4
_MAX_ARGUMENTS = 500


class ArgumentView(BaseModel):
    """One argument of a tool, as its input schema has it."""

    name: str = Field(description="With dots for the keys of objects, as in arguments.yaml.")
    type: str
    required: bool
    default: Any
    description: str
    kinds: list[str] = Field(description="What entities/arguments.yaml declares it as.")


class ToolView(BaseModel):
    """A tool that a server lists."""

    name: str
    description: str
    read_only: bool
    reviewed: bool
    arguments: list[ArgumentView] = []
    exempt: list[str] = Field([], description="The fields that may differ from the pinned ones.")
    note: str = Field("", description="Why clients do not get it, or get only a part of it.")
    warnings: list[str] = Field([], description="Hidden text and suspect wording in it.")


def tool_views(server: Server, declarations: Sequence[Declaration] | None) -> list[ToolView]:
    """With no `declarations`, the arguments are left out."""
    unreviewed = server.unreviewed_names
    by_name = {tool["name"]: tool for tool in tools_by_digest(server.listings.values()).values()}
    return [
        ToolView(
            name=name,
            description=revealed(str(tool.get("description") or "")),
            read_only=as_object(tool.get("annotations")).get("readOnlyHint") is True,
            reviewed=name not in unreviewed,
            exempt=list(server.exempt.get(name, ())),
            note=server.mending_notes.get(("tools", name), Mended(tool)).note,
            warnings=warnings_for_tool(tool, server.name) if server.warnings else [],
            arguments=[]
            if declarations is None
            else _arguments(tool, declared_for(declarations, server.name, name)),
        )
        for name, tool in by_name.items()
    ]


def _arguments(tool: Json, declared: Sequence[DeclaredArgument]) -> list[ArgumentView]:
    views = []
    with suppress(SchemaTooComplex):
        nested = Shape(tool.get("inputSchema")).nested(_MAX_DEPTH)
        for path, shape, is_required in islice(nested, _MAX_ARGUMENTS):
            name = ".".join(path)
            view = ArgumentView(
                name=name,
                type=_type_of(shape),
                required=is_required,
                default=shape.default,
                description=revealed(str(next(iter(shape.values_of("description")), ""))),
                kinds=list(dict.fromkeys(one.written_as for one in declared if one.name == name)),
            )
            views.append(view)
    return views


def _type_of(shape: Shape) -> str:
    names = sorted(shape.types or ["any"])
    if "array" in names and (inner := shape.item().types):
        names[names.index("array")] = f"array of {'/'.join(sorted(inner))}"
    return " or ".join(names)
