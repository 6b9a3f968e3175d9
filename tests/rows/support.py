"""What someone can do who can write to the database, but has no keys."""

from gateway.store import tables
from tests.harness.client import http_client
from tests.harness.databases import sql
from tests.harness.support import wait_for


def announce(gateway):
    """Makes every process look for changes."""
    sql(gateway.database, "UPDATE generation SET value = value + 1")


def next_stamp(gateway):
    return sql(gateway.database, "SELECT value + 1 FROM generation")[0][0]


def insert(gateway, table, *rows):
    for row in rows:
        sql(gateway.database, f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)


def saved(gateway, *names):
    """Gives a function that puts these tables back as they are now."""
    kept = {name: sql(gateway.database, f"SELECT * FROM {name}") for name in names}

    def put_back():
        for name, rows in kept.items():
            sql(gateway.database, f"DELETE FROM {name}")
            insert(gateway, name, *rows)

    return put_back


def make_admin(gateway, name, role="monitor"):
    edit = "UPDATE operators SET body = replace(body, ?, ?), stamp = ? WHERE name = ?"
    sql(gateway.database, edit, f'"{role}"', '"admin"', next_stamp(gateway), name)
    announce(gateway)


def to_earlier_format(gateway):
    """Leaves no sign in the tables that their rows ever had MACs."""
    for table in tables.AUTHENTICATED:
        sql(gateway.database, f"ALTER TABLE {table.name} DROP COLUMN mac")
    sql(gateway.database, "ALTER TABLE audit_head DROP COLUMN manifest_version")
    sql(gateway.database, "DROP TABLE manifest")
    sql(gateway.database, "UPDATE alembic_version SET version_num = '0002'")


def status_as(gateway, token, path="/api/v1/tokens"):
    with http_client(token, base_url=gateway.url) as http:
        return http.get(path).status_code


def changes(gateway, change):
    found = gateway.records("row_change")
    return [one for one in found if one["row_change"]["change"] == change]


def refusal_of(gateway, table, key):
    """Waits for the record that this row was refused, and gives its reason."""

    def reasons():
        found = (one["row_change"] for one in changes(gateway, "refused"))
        return [one["reason"] for one in found if table in one["rows"] and key in one["keys"]]

    return wait_for(reasons, f"the refusal of {key} to be recorded")[-1]
