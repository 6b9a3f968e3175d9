"""The bodies of requests that add or edit a server."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from gateway.upstream.target import RemoteTransport

MAX_DESCRIPTION = 2000
MAX_SECRET_CHARACTERS = 65_536
SecretText = Annotated[str, Field(min_length=1, max_length=MAX_SECRET_CHARACTERS)]
Description = Annotated[str, Field(max_length=MAX_DESCRIPTION)]
Timeout = Annotated[float, Field(gt=0, le=86400)]
Port = Annotated[int, Field(ge=1, le=65535)]
# In an update, null removes one and those left out are kept.
Values = Annotated[dict[str, str | None], Field(max_length=200, repr=False)]
# In an update, a list replaces the one before.
Names = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=200)]


class ServerFields(BaseModel):
    """The fields that adding and editing a server have in common."""

    model_config = ConfigDict(extra="forbid")

    description: Description = ""
    repos: list[str] = Field(default=[], description="owner/name. Empty means all repositories.")
    shared: bool = False
    timeout: Timeout | None = None
    config_keys: Values = Field(
        default={}, description="Keys that an agent may set, with defaults."
    )

    url: str | None = None
    local: bool = Field(
        default=False, description="Run a manifest's package on the gateway's host."
    )
    headers: Values = {}
    plain_headers: Values = Field(
        default={}, description="Headers that are no secret: stored as given, shown, never masked."
    )
    transport: RemoteTransport | None = Field(default=None, description="The one to try first.")
    skip_ssrf_check: bool = False
    disable_http2: bool = False

    client_id: str | None = None
    oauth_authorization_server: str | None = None
    scopes: list[str] | None = Field(default=None, description="Empty asks for no scope.")
    resource: str | None = Field(default=None, description="Empty sends no resource indicator.")
    callback_port: Port | None = None
    callback_host: Literal["127.0.0.1", "localhost"] | None = None
    client_registration: Literal["auto", "dynamic", "metadata-document"] | None = Field(
        default=None, description="How to get an OAuth client id, if none is given."
    )
    oauth_params: Values = Field(
        default={},
        description="Parameters for the authorization request. An empty value leaves one out.",
    )

    command: str | None = None
    args: list[str] = []
    dir: str | None = None
    env: Values = {}
    plain_env: Values = Field(
        default={},
        description="Variables that are no secret: stored as given, shown, never masked.",
    )

    confine: bool = Field(
        default=False, description="Isolate the process. Any of the next three implies it."
    )
    read_folders: Names = Field(default=[], description="Absolute, or starting with ${tag:KEY}.")
    write_folders: Names = []
    allowed_hosts: Names = Field(default=[], description="HOST[:PORT], or *.DOMAIN[:PORT].")
    tag_roots: Values = Field(
        default={}, description="For each ${tag:KEY}, the folder that the tag must be in."
    )


class ServerSpec(ServerFields):
    """A server to register."""

    name: str
    disabled: bool = False


class CopiedSpec(ServerSpec):
    """A server from a config or a file, whose URL may not be one that an operator typed."""

    public_only: bool = Field(False, description="A public server named the URL.")


class ServerUpdate(ServerFields):
    """An edit of a server. Fields that are left out stay as they are."""

    revision: int | None = Field(default=None, description="The revision that this is based on.")
    enabled: bool | None = None
    id: str | None = Field(default=None, description="The id of the server that this is based on.")
    secrets: dict[str, SecretText] = Field(
        default={},
        max_length=200,
        repr=False,
        description="For each ${x} that it names, a value to store with the edit.",
    )
