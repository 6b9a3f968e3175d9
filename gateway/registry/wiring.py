"""Puts the registry's parts together."""

from gateway.audit.log import AuditLog
from gateway.audit.refusals import RefusalAggregator
from gateway.grants import Grants, TeamGrant
from gateway.home import Home
from gateway.keys import Keys
from gateway.registry.confinement.service import Confinements
from gateway.registry.credentials import Credentials
from gateway.registry.listings import ListingRefresher
from gateway.registry.npx.cache import NpxCache
from gateway.registry.oauth.documents import ClientDocuments
from gateway.registry.oauth.service import OAuth
from gateway.registry.oauth.store import Storage
from gateway.registry.registration import Registrations
from gateway.registry.server import Server
from gateway.registry.service import Registry
from gateway.registry.sources.service import Sources
from gateway.registry.status import ServerStatusRecorder, Statuses
from gateway.registry.targets import Targets
from gateway.revisions.service import Revisions
from gateway.secrets.keyring import Keyring
from gateway.secrets.vault import Secret, Vault
from gateway.settings import Settings
from gateway.store import tables
from gateway.store.database import Database
from gateway.store.documents import Documents
from gateway.store.snapshot import Snapshot
from gateway.upstream.process.supervisor import Processes


class RegistryParts:
    """The registry's services, built in the order that they depend on each other."""

    def __init__(
        self,
        *,
        settings: Settings,
        home: Home,
        keys: Keys,
        database: Database,
        snapshot: Snapshot,
        log: AuditLog,
        revisions: Revisions,
        processes: Processes,
        refusals: RefusalAggregator | None = None,
    ) -> None:
        self.stored = servers = Documents(tables.servers, Server, snapshot)
        keyring = Keyring(keys.folder / "master.key")
        self.vault = Vault(Documents(tables.secrets, Secret, snapshot), keyring)
        documents = ClientDocuments(settings.public_url, home.serving_url)
        self.oauth = OAuth(Storage(self.vault, servers, database, log), documents=documents)
        self.npx = NpxCache(home.path / "npx", processes, settings)
        self.sources = Sources(settings)
        confinements = Confinements(settings, refusals)
        self.targets = Targets(self.vault, self.oauth, self.npx, confinements)
        self.statuses = Statuses(self.vault, self.oauth)
        self.refresher = ListingRefresher(
            servers, self.statuses, self.targets, processes, log, settings
        )
        self.credentials = Credentials(self.vault, servers, self.refresher, log)
        grants = Documents(tables.grants, TeamGrant, snapshot)
        self.grants = Grants(grants, log, self.vault.masker)
        self.registrations = Registrations(revisions, log, self.grants)
        self.status_recorder = ServerStatusRecorder(servers, log, settings)
        self.registry = Registry(
            servers,
            self.sources,
            self.oauth,
            self.registrations,
            self.credentials,
            self.refresher,
            log,
            confinements,
        )
