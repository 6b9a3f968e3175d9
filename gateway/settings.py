"""Settings, read from CEDARGATE_* environment variables. docs/settings.md describes each."""

from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from gateway.errors import InvalidInput, LimitExceeded
from gateway.home import Home

MIB = 1 << 20
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_AnyCase = BeforeValidator(lambda text: text.strip().lower())


def _check_public_url(text: str) -> str:
    parts = urlsplit(url := text.strip().rstrip("/"))
    is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    if not is_web or any(mark in url for mark in "@?# ") or parts.path.lower().endswith("/mcp"):
        raise ValueError("it must be like https://HOST, with no user name, query or /mcp")
    return url


def _normalize_networks(text: str) -> str:
    parts = (part.strip() for part in text.split(","))
    return ",".join(str(ip_network(part)) for part in parts if part)


class Settings(BaseSettings):
    """The gateway's configuration, with one field for each CEDARGATE_* variable."""

    model_config = SettingsConfigDict(env_prefix="CEDARGATE_", env_ignore_empty=True, frozen=True)

    home: Folder = Field(default_factory=lambda: user_data_path("cedargate"))
    config: Folder | None = None
    keys_dir: Folder | None = None
    audit_dir: Folder | None = None
    audit_file_bytes: PositiveInt = 64 * MIB
    disk_reserve_bytes: NonNegativeInt = 32 * MIB
    database_url: SecretStr | None = None
    trust_rows: str | None = None
    url: str | None = None
    token: SecretStr | None = None
    public_url: Annotated[str, AfterValidator(_check_public_url)] | None = None
    allowed_hosts: str = ""
    trusted_proxies: Annotated[str, AfterValidator(_normalize_networks)] = ""
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    log_format: Annotated[Literal["text", "json"], _AnyCase] = "text"
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = "info"
    dhi_registry_url: str = "https://dhi.io"

    oidc_issuer: str | None = None
    oidc_audience: str | None = None
    oidc_jwks_url: str | None = None
    oidc_roles: str = ""
    oidc_teams: str = ""
    oidc_profiles: str = ""
    oidc_username_claim: str = "sub"
    oidc_groups_claim: str = "groups"
    oidc_scopes: str = "openid profile email"
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    client_documents: bool = True

    max_request_bytes: PositiveInt = 8 * MIB
    max_json_depth: PositiveInt = 128
    max_json_brackets: PositiveInt = 1_000_000
    max_json_keys: PositiveInt = 250_000
    max_server_message_bytes: PositiveInt = 32 * MIB
    max_server_tools: PositiveInt = 10_000
    max_calls_in_flight: PositiveInt = 256
    max_bytes_in_flight: PositiveInt = 16 * MIB
    max_requests_per_second: PositiveInt = 5000
    loop_share: Annotated[float, Field(gt=0, le=1)] = 0.2
    max_open_streams: PositiveInt = 64
    max_unread_bytes: PositiveInt = 64 * MIB
    max_pending_approvals: PositiveInt = 100
    max_held_calls: PositiveInt = 32
    max_script_tools: PositiveInt = 64
    max_processes: PositiveInt = 512
    max_sandbox_processes: PositiveInt | None = None
    max_source_bytes: PositiveInt = MIB
    max_npx_installs: PositiveInt = 64
    max_revision_bytes: PositiveInt = 10 * MIB
    max_revision_rules: PositiveInt = 10_000
    max_admin_values: PositiveInt = 100_000
    max_pattern_characters: PositiveInt = 500_000
    max_analyses: PositiveInt = 4
    max_analysis_memory_bytes: PositiveInt = 1024 * MIB
    max_script_memory_bytes: PositiveInt = 256 * MIB
    max_script_calls: PositiveInt = 200
    max_script_output_bytes: PositiveInt = MIB
    max_sandbox_scripts: PositiveInt = 4
    max_script_workers: PositiveInt = 16
    max_trackers: PositiveInt = 100
    max_tracker_values: PositiveInt = 10_000
    max_job_sandboxes: PositiveInt = 2000

    call_timeout: PositiveFloat = 300
    approval_timeout: PositiveFloat = 600
    stream_after: PositiveFloat = 3
    keep_alive_interval: PositiveFloat = 10
    idle_timeout: PositiveFloat = 600
    start_timeout: PositiveFloat = 30
    install_timeout: PositiveFloat = 300
    hold_timeout: PositiveFloat = 30
    stall_timeout: PositiveFloat = 30
    shutdown_timeout: PositiveFloat = 30
    database_timeout: PositiveFloat = 3
    analysis_timeout: PositiveFloat = 600
    compile_timeout: PositiveFloat = 600
    script_timeout: PositiveFloat = 30
    script_idle_timeout: PositiveFloat = 60
    webhook_timeout: PositiveFloat = 15
    webhook_window: PositiveFloat = 60
    access_token_lifetime: PositiveInt = 900
    sign_in_lifetime: Annotated[int, Field(gt=0, le=366 * 86400)] = 12 * 3600

    @property
    def database_location(self) -> Path | str:
        """The database's URL if one is set, or else the path of the SQLite file."""
        return (
            self.database_url.get_secret_value() if self.database_url else Home(self.home).database
        )

    @property
    def keys_folder(self) -> Path:
        return self.keys_dir or Home(self.home).keys

    @property
    def owner_token_file(self) -> Path:
        """In `keys_dir` if that is set, since replicas share their keys but not their homes."""
        in_home = Home(self.home).owner_token
        return self.keys_dir / in_home.name if self.keys_dir else in_home

    @property
    def process_share(self) -> int:
        """How many processes one sandbox may have. By default it can never have them all."""
        return self.max_sandbox_processes or max(1, min(64, self.max_processes // 2))

    @property
    def own_hosts(self) -> list[str]:
        return [self.public_url or "", *self.allowed_hosts.split(",")]

    def exceeded(self, setting: str, what: str) -> LimitExceeded:
        """The error to raise when the limit in `setting` is reached."""
        return LimitExceeded(what, setting, getattr(self, setting))


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"CEDARGATE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
        raise InvalidInput("; ".join(problems)) from None
