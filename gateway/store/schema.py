"""Makes the tables of a new database, and migrates those of an older one."""

from pathlib import Path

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


def is_current(connection: Connection) -> bool:
    return _schema_revision(connection) == tables.SCHEMA_REVISION


def make_current(connection: Connection) -> None:
    if not inspect(connection).get_table_names():
        _create_tables(connection)
    elif not is_current(connection):  # Another process may have been first.
        upgrade(connection)


def upgrade(connection: Connection) -> None:
    # Alembic is slow to import, and only a database of another release needs it.
    from alembic import command, config, util

    settings = config.Config()
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    settings.attributes["connection"] = connection
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise Unavailable(
            f"the database has format {_schema_revision(connection)}, which a newer "
            "Cedargate wrote; upgrade Cedargate to open it"
        ) from None


def _create_tables(connection: Connection) -> None:
    """What the migrations make of an empty database. A test holds the two equal."""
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
