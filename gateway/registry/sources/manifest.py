"""The parts of the MCP registry's `server.json` that say how to reach or run a server."""

from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field

from gateway.errors import InvalidInput
from gateway.protocol import as_object
from gateway.registry.sources.documents import ForeignModel, validated

_REGISTRY_META = "io.modelcontextprotocol.registry/official"
_Few = Field(max_length=200)
_OrEmpty = BeforeValidator(lambda given: given or [])


class Input(ForeignModel):
    """A header, variable or argument that a manifest declares."""

    name: str = ""
    type: str = ""  # Of an argument: "positional" or "named".
    value_hint: str = ""
    value: str | None = None
    default: str | None = None
    is_required: bool = False
    is_secret: bool = False
    variables: dict[str, "Input"] = Field(default={})


Inputs = Annotated[list[Input], _Few, _OrEmpty]


class ManifestTransport(ForeignModel):
    """A remote endpoint, or the transport of a package."""

    type: str = Field("", validation_alias=AliasChoices("type", "transport_type"))
    url: str = ""
    headers: Inputs = Field(default=[])
    variables: dict[str, Input] = Field(default={})


class Package(ForeignModel):
    """An OCI, npm or PyPI package that runs the server."""

    registry_type: Annotated[str, AfterValidator(str.lower)]
    identifier: str
    registry_base_url: str = ""
    version: str = ""
    transport: ManifestTransport = ManifestTransport(type="stdio")
    runtime_arguments: Inputs = Field(default=[])
    package_arguments: Inputs = Field(default=[])
    environment_variables: Inputs = Field(default=[])


class Manifest(ForeignModel):
    """A `server.json`: the remotes and packages that a server is offered as."""

    description: str = ""
    status: str = ""
    remotes: Annotated[list[ManifestTransport], _Few, _OrEmpty] = Field(default=[])
    packages: Annotated[list[Package], _Few, _OrEmpty] = Field(default=[])

    def remote(self) -> ManifestTransport | None:
        kinds = ("streamable-http", "sse")
        return next((one for kind in kinds for one in self.remotes if one.type == kind), None)

    def package(self, *kinds: str) -> Package | None:
        over_stdio = [one for one in self.packages if one.transport.type == "stdio"]
        found = (one for kind in kinds for one in over_stdio if one.registry_type == kind)
        return next(found, None)


def is_manifest(document: Any) -> bool:
    """An endpoint may describe itself in JSON too, so a name and a version are not enough."""
    server = _server_in(document)
    lists = any(isinstance(server.get(key), list) for key in ("packages", "remotes"))
    return "name" in server and (lists or "server.schema.json" in str(server.get("$schema")))


def read_manifest(document: Any) -> Manifest:
    """From a `server.json`, or from a registry's entry, which holds one."""
    manifest = validated(Manifest, _server_in(document), "the manifest")
    listed = as_object(as_object(as_object(document).get("_meta")).get(_REGISTRY_META))
    manifest.status = str(listed.get("status", manifest.status))
    if manifest.status == "deleted":
        raise InvalidInput("the registry has deleted this server", field="url")
    return manifest


def _server_in(document: Any) -> dict[str, Any]:
    return as_object(as_object(document).get("server")) or as_object(document)
