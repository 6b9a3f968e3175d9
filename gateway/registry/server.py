"""A registered server as it is stored, which includes no secret, and helpers to look it up."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.records import Record
from gateway.errors import Conflict, NotFound, did_you_mean
from gateway.policy import vocabulary
from gateway.policy.content.detectors import HIDDEN_TEXT
from gateway.policy.vocabulary import Entity
from gateway.protocol import Era, Json, canonical
from gateway.registry import placeholders
from gateway.registry.comparison import ToolSet, digest_of
from gateway.registry.mending import Mended, mend
from gateway.registry.scanning import has_hidden_text, warnings_for
from gateway.store.documents import Documents
from gateway.upstream.listing import KINDS, Listing
from gateway.upstream.target import RemoteTransport

NOTHING_LISTED = Listing()
_MAX_LINKS = 40  # As in Linux. The links of several edits could form a cycle.


class OAuthOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The OAuth flags that the operator gave. What is left out is discovered."""

    client_id: str | None = None
    authorization_server: str | None = None
    scopes: tuple[str, ...] | None = None  # Empty for `--no-scope`, None if not given.
    resource: str | None = None  # Empty for `--no-resource`, None if not given.
    callback_port: int | None = None
    callback_host: str | None = None
    client_registration: str | None = None
    params: dict[str, str] = {}  # For the authorization request. An empty value leaves one out.


class ConfinementOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a confined server may use. Paths were resolved when it was registered.

    They are stored, not found anew at each start, since a server could change what they lead to.
    """

    read: tuple[str, ...] = ()  # Each is a real path, or starts with `${tag:KEY}`.
    write: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    program: tuple[str, ...] = ()  # Its own program, interpreter and packages.
    links: dict[str, str] = {}  # The symbolic links that lead to any of those paths.

    @property
    def folders(self) -> tuple[str, ...]:
        return (*self.read, *self.write)

    def real_path(self, path: str) -> str:
        """Where a path led when the server was registered, by the links that were stored then."""
        real, parts, followed = PurePath(), list(PurePath(path).parts), 0
        while parts and followed <= _MAX_LINKS:
            step = real.parent if (part := parts.pop(0)) == ".." else real / part
            if str(step) in self.links:
                parts, followed = [*PurePath(self.links[str(step)]).parts, *parts], followed + 1
            else:
                real = step
        return str(real)


class Definition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to start or reach a server: the part that an operator adds and edits."""

    name: str
    identity_url: str
    description: str = ""
    repos: tuple[str, ...] = ()
    shared: bool = False
    timeout: float | None = None
    config_keys: dict[str, str] = {}  # Each key's default value.
    source: str | None = None  # The registry entry, manifest or image that it was resolved from.
    # The secrets that `${x}` names in `url` or `args`. Any other `${x}` in them is text.
    address_secrets: tuple[str, ...] = ()

    url: str | None = None
    transport: RemoteTransport = "streamable-http"
    http2: bool = True
    public_only: bool = False  # The URL came from a public server, so the SSRF check applies.
    skip_ssrf_check: bool = False
    headers: dict[str, str] = {}  # Templates. Their typed text is sealed in the vault.
    plain_headers: dict[str, str] = {}  # Templates, as typed. No name is also in `headers`.
    oauth: OAuthOptions | None = None
    lacks_oauth_metadata: bool = False  # It answered 401, and named no authorization server.

    command: str = ""
    executable: str = ""
    args: tuple[str, ...] = ()
    dir: str | None = None
    env: dict[str, str] = {}  # Templates, like `headers`.
    plain_env: dict[str, str] = {}  # Templates, as typed. No name is also in `env`.
    confinement: ConfinementOptions | None = None
    tag_roots: dict[str, str] = {}  # For each `${tag:KEY}`, the real folder that it must be in.

    image: str | None = None  # Registered without `--local`, so it cannot be run.

    @property
    def kind(self) -> str:
        if self.url:
            return "remote-no-dcr" if self.oauth and self.oauth.client_id else "remote-dcr"
        return "container-stdio" if self.image else "local-stdio"

    @property
    def destination(self) -> str:
        """What its secrets are bound to. Arguments and folder count: they decide what runs."""
        if remote := self.url or self.image:
            return remote
        line = canonical([self.executable, *self.args]).decode()
        return f"{line} in {self.dir}" if self.dir else line

    @property
    def all_headers(self) -> dict[str, str]:
        return self.headers | self.plain_headers

    @property
    def all_env(self) -> dict[str, str]:
        return self.env | self.plain_env

    @property
    def templates(self) -> dict[str, str]:
        """A remote server's headers, or a local one's variables, both sealed and plain."""
        return self.all_headers | self.all_env

    @property
    def typed_args(self) -> list[str]:
        """The arguments as an edit must give them to mean the same."""
        return [placeholders.escape_address(arg, self.address_secrets) for arg in self.args]

    def secret_name(self, short_name: str) -> str:
        return f"mcp:{self.name}:{short_name}"

    def secret_names(self) -> list[str]:
        templates = self.templates.values()
        found = (name for template in templates for name in placeholders.secrets_in(template))
        return list(map(self.secret_name, dict.fromkeys((*self.address_secrets, *found))))

    def typed_secrets(self) -> dict[str, str]:
        """The secrets that hold typed text, each with the name of its header or variable."""
        return {
            self.secret_name(short_name): name
            for label_of, templates in (
                (placeholders.header_label, self.headers),
                (placeholders.variable_label, self.env),
            )
            for name, template in templates.items()
            for short_name in placeholders.literals_in(label_of(name), template)
        }

    @property
    def wants_key(self) -> bool:
        """Whether it asks for credentials that OAuth cannot give, as far as is known."""
        return self.oauth is not None and self.lacks_oauth_metadata

    @property
    def has_credentials(self) -> bool:
        return self.oauth is not None or bool(self.secret_names())

    def filled_args(
        self,
        config: Mapping[str, str],
        secrets: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
    ) -> tuple[str, ...]:
        """Without `secrets`, their placeholders stay, as policies and records must see them."""
        value_of = (self.config_keys | dict(config)).__getitem__
        return tuple(placeholders.fill_argument(arg, value_of, secrets, tags) for arg in self.args)

    def entity(self, config: Mapping[str, str] = {}, tags: Mapping[str, str] = {}) -> Entity:
        """Without `tags` their placeholders stay, and `foldersWithin` goes by their roots."""
        confinement = None
        if options := self.confinement:
            confinement = vocabulary.confinement(
                [placeholders.fill_folder(one, tags) for one in options.read],
                [placeholders.fill_folder(one, tags) for one in options.write],
                options.hosts,
                [placeholders.fill_folder(one, tags or self.tag_roots) for one in options.folders],
            )
        return vocabulary.server(
            self.name,
            self.kind,
            self.identity_url,
            requires_oauth=self.oauth is not None,
            command=self.command,
            args=self.filled_args(config, tags=tags),
            confinement=confinement,
        )


class Failure(Struct, frozen=True):
    """Why the last attempt to start or reach a server failed."""

    message: str
    stderr: list[str] = []


class SandboxOverrides(Struct, frozen=True):
    """What a sandbox connects with that may change the tools that a server lists."""

    config: tuple[tuple[str, str], ...] = ()
    token_owner: str | None = None
    tags: tuple[tuple[str, str], ...] = ()


class Server(Struct, frozen=True, kw_only=True, eq=False, dict=True, weakref=True):
    """A registered server: its definition, its listings and its pinned tools."""

    id: str
    definition: Definition
    revision: int = 1
    credential_changes: int = 0
    edits_in_place: int = 0  # How many of its revisions kept its connections open.
    enabled: bool = True
    # What the server listed when last probed, in each protocol era that it supports.
    listings: dict[Era, Listing] = {}
    # Tool definitions by digest: those that were accepted, and others that have been seen since.
    # None until the first listing, which pins every tool in it that hides no text.
    pinned: dict[str, Json] | None = None
    unreviewed: dict[str, Json] = {}
    # For an unreviewed tool that was seen on a sandbox's connection, how to connect like that.
    seen_with: dict[str, SandboxOverrides] = {}
    # The digests that the last `mcp diff` showed, until the next `mcp accept`.
    shown: tuple[str, ...] = ()
    # By name, the last unreviewed definition that the server has stopped listing.
    withdrawn: dict[str, Json] = {}
    # By tool, JSON pointers to the fields that may differ from the pinned definition.
    exempt: dict[str, tuple[str, ...]] = {}
    failure: Failure | None = None
    stderr: list[str] = []

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def version(self) -> tuple[str, int, int]:
        """Changes with what it is connected with. A connection for another version is stale."""
        return self.id, self.revision - self.edits_in_place, self.credential_changes

    @cached_property
    def entity(self) -> Entity:
        return self.definition.entity()

    @cached_property
    def reviewed(self) -> ToolSet:
        return ToolSet(self.pinned or {}, self.exempt)

    @property
    def unreviewed_names(self) -> set[str]:
        return {tool["name"] for tool in self.unreviewed.values()}

    @cached_property
    def known(self) -> ToolSet:
        """The tools that are reviewed, or are waiting for review."""
        return ToolSet((self.pinned or {}) | self.unreviewed, self.exempt)

    @cached_property
    def mending_notes(self) -> dict[tuple[str, str], Mended]:
        """By kind and name, what is left out of clients' lists, in whole or in part."""
        return {
            (kind, item[key]): mended
            for listing in self.listings.values()
            for kind, (_, _, key) in KINDS.items()
            for item in listing.of(kind)
            if (mended := mend(kind, item)).note
        }

    @cached_property
    def warnings(self) -> list[str]:
        """Hidden text and suspect wording, in what it lists and in what waits for review."""
        waiting = Listing(items={"tools": list(self.unreviewed.values())})
        return warnings_for([*self.listings.values(), waiting], self.name)

    def era_for(self, client_era: Era) -> Era:
        """The client's own era where the server speaks it, since then nothing is translated."""
        return client_era if client_era in self.listings else next(iter(self.listings), client_era)

    def listing_for(self, client_era: Era) -> Listing:
        return self.listings.get(self.era_for(client_era), NOTHING_LISTED)


def tools_by_digest(listings: Iterable[Listing]) -> dict[str, Json]:
    return {digest_of(tool): tool for listing in listings for tool in listing.of("tools")}


def no_such_server(name: str, known: Mapping[str, Server]) -> NotFound:
    advice = did_you_mean(name, known) or "; `cedargate mcp ls` lists them"
    return NotFound(f'there is no server "{name[:80]}"{advice}')


def stored_server(servers: Documents[Server], connection: Connection, name: str) -> Server:
    if (server := servers.get(connection, name)) is None:
        raise no_such_server(name, servers.current)
    return server


def require_unchanged(server: Server, id: str | None, revision: int | None = None) -> None:
    """Refuse a change that was based on another server of this name, or on another revision."""
    if id not in (None, server.id):
        raise Conflict(
            f'server "{server.name}" was replaced by another of that name, so nothing was changed'
        )
    if revision not in (None, server.revision):
        raise Conflict(
            f'server "{server.name}" was changed meanwhile, and is now at revision '
            f"{server.revision}; review it, and try again",
            field="revision",
        )


def names_in_record(names: Iterable[str]) -> list[str]:
    """Bounded, since a server chooses its tools' names and how many there are."""
    return sorted(name[:128] for name in names)[:100]


def hidden_in_record(definitions: Iterable[Any]) -> Json:
    """The details that say how many of these have hidden text, if any has."""
    count = sum(map(has_hidden_text, definitions))
    return {"found": {HIDDEN_TEXT: count}} if count else {}


def change_record(change: str, server: Server, username: str, **more: Any) -> Record:
    if change in ("added", "edited", "listed"):
        instructions = {listing.instructions for listing in server.listings.values()}
        more |= hidden_in_record([*instructions, *server.unreviewed.values()])
    return records.management(
        "server_change",
        username,
        server.name,
        change=change,
        server=server.name,
        revision=server.revision,
        identity_url=server.definition.identity_url,
        **more,
    )
