"""What someone can do who can write to the database, but has no keys."""

import re
from pathlib import Path

from gateway.store import tables
from tests.harness.client import http_client
from tests.harness.databases import sql, transaction
from tests.harness.support import wait_for
from tests.released import stored

DATA = Path(__file__).parents[1] / "released/ab610c3/data"
AUDITOR = stored.read_facts(DATA)["operators"]["auditor"]


def announce(gateway):
    """Makes every process look for changes."""
    sql(gateway.database, "UPDATE generation SET value = value + 1")


def next_stamp(gateway):
    return sql(gateway.database, "SELECT value + 1 FROM generation")[0][0]


def insert(gateway, table, *rows):
    for row in rows:
        sql(gateway.database, _insertion(table, row), *row)


def _insertion(table, row):
    return f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"


def saved(gateway, *names):
    """Gives a function that puts these tables back as they are now."""
    kept = {name: sql(gateway.database, f"SELECT * FROM {name}") for name in names}

    def put_back(into=gateway):
        with transaction(into.database) as run:
            for name, rows in kept.items():
                run(f"DELETE FROM {name}")
                for row in rows:
                    run(_insertion(name, row), *row)

    return put_back


def make_admin(gateway, name, role="monitor"):
    edit = "UPDATE operators SET body = replace(body, ?, ?), stamp = ? WHERE name = ?"
    sql(gateway.database, edit, f'"{role}"', '"admin"', next_stamp(gateway), name)
    announce(gateway)


def to_earlier_format(gateway):
    """Leaves no sign in the tables that their rows ever had MACs."""
    for table in tables.AUTHENTICATED:
        sql(gateway.database, f"ALTER TABLE {table.name} DROP COLUMN mac")
    sql(gateway.database, "ALTER TABLE audit_head DROP COLUMN manifest_mac")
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


def auditors_name(gateway):
    query = "SELECT name FROM operators WHERE body LIKE ?"
    return sql(gateway.database, query, '%"role":"auditor"%')[0][0]


def refused_start(gateway, cold=None):
    return gateway.cli("serve", "--port", 0, status=1, cold=cold).stderr


def code_in(message):
    return re.search(r"CEDARGATE_TRUST_ROWS=(\w+)", message)[1]


def causes(gateway):
    return [one["row_change"]["cause"] for one in changes(gateway, "trusted")]
