"""Makes the tables of a new database, and migrates those of an older one."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import (
    Column,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    inspect,
    text,
)

from gateway.errors import Unavailable
from gateway.store import tables

if TYPE_CHECKING:  # Alembic is slow to import, and only data of another release needs it.
    from alembic.config import Config

_MIGRATIONS = Path(__file__).with_name("migrations")


def is_current(connection: Connection) -> bool:
    return _schema_revision(connection) == tables.SCHEMA_REVISION


def make_current(connection: Connection) -> None:
    if not inspect(connection).get_table_names():
        _create_tables(connection)
    elif not is_current(connection):  # Another process may have been first.
        upgrade(connection)


def is_known(revision: str) -> bool:
    """Whether this release, or an earlier one, has that schema revision."""
    if revision == tables.SCHEMA_REVISION:
        return True
    from alembic.script import ScriptDirectory

    migrations = ScriptDirectory.from_config(_alembic_config()).walk_revisions()
    return any(migration.revision == revision for migration in migrations)


def recreate_at(connection: Connection, revision: str) -> None:
    """Drop the current tables with their rows, and make those of an earlier revision."""
    tables.metadata.drop_all(connection, checkfirst=False)
    connection.execute(text("DROP TABLE alembic_version"))
    upgrade(connection, revision)


def upgrade(connection: Connection, revision: str = "head") -> None:
    from alembic import command, util

    settings = _alembic_config()
    settings.attributes["connection"] = connection
    try:
        command.upgrade(settings, revision)
    except util.CommandError:
        raise Unavailable(
            f"the database has format {_schema_revision(connection)}, which a newer "
            "Cedargate wrote; upgrade Cedargate to open it"
        ) from None


def _alembic_config() -> "Config":
    from alembic.config import Config

    settings = Config()
    settings.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return settings


def _create_tables(connection: Connection) -> None:
    """Create the current tables directly. A test checks that the migrations give the same."""
    tables.metadata.create_all(connection, checkfirst=False)
    connection.execute(tables.generation.insert().values(value=0))
    version = Table(
        "alembic_version",
        MetaData(),
        Column("version_num", String(32), nullable=False),
        PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
    )
    version.create(connection)
    connection.execute(version.insert().values(version_num=tables.SCHEMA_REVISION))


def _schema_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision
