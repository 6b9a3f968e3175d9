"""The access matrix of a past moment. It runs in a child process."""

from dataclasses import replace
from datetime import datetime

from gateway.freezes import Freeze
from gateway.policy.checks.locations import listed
from gateway.sandboxes.sandbox import Sandbox
from gateway.store.database import Database
from gateway.workbench import jobs
from gateway.workbench.cells import Cell
from gateway.workbench.history.moment import Moment, Today
from gateway.workbench.history.sandboxes import PastSandbox, sandboxes_at
from gateway.workbench.history.servers import inventory_at
from gateway.workbench.history.timeline import NotRecorded, Timeline
from gateway.workbench.inventory import is_built_in
from gateway.workbench.matrix import Matrix, Member, Row
from gateway.workbench.normalized import Level

_MAX_NOTES = 20


def matrix_at(
    database: Database, today: Today, time: datetime, part: str = "", limit: int | None = None
) -> tuple[Matrix, int]:
    """The first rows whose tool has `part` in its label, and how many have."""
    with database.reading() as connection:
        timeline = Timeline(connection, time)
        moment = Moment(timeline, today)
        inventory = inventory_at(timeline, today.inventory.servers)
        found = sandboxes_at(timeline, today.inventory.sandboxes, moment.policy).values()
        notes = timeline.warnings()
    sandboxes = [one.sandbox for one in found if isinstance(one, PastSandbox) and not one.ended]
    matrix, total = jobs.matrix(moment.policy, inventory, part, limit)
    whole, partly = _frozen_profiles(moment, sandboxes)
    for row in matrix.rows:
        item = inventory.tools[row.tool]
        on_server = moment.freeze_on(None, None if is_built_in(item) else item.server)
        for name, cell in row.cells.items():
            row.cells[name] = _frozen(cell, on_server or whole[name], partly.get(name))
    unknown = dict.fromkeys(moment.policy.profiles, Cell("unknown", note="not in the audit log"))
    gaps = [*map(timeline.lacks, inventory.unknown.values())]
    gaps += [one for one in found if isinstance(one, NotRecorded)]
    gaps += [
        timeline.lacks(
            f'whether sandbox "{one.sandbox.name}" had {listed(sorted(one.unsure_servers))}'
        )
        for one in found
        if isinstance(one, PastSandbox) and one.unsure_servers
    ]
    notes += [gap.message for gap in gaps[:_MAX_NOTES]]
    if more := gaps[_MAX_NOTES:]:
        notes.append(f"nor does it describe {len(more):,} more servers and sandboxes")
    matrix = replace(
        matrix,
        rows=[*(Row(f"{name}/*", unknown) for name in inventory.unknown), *matrix.rows],
        at=timeline.at,
        sandboxes=[
            Member(one.name, one.profile, one.user, one.teams, one.servers) for one in sandboxes
        ],
        grants=moment.grants,
        freezes=list(moment.freezes.values()),
        notes=notes,
    )
    return matrix, total


def _frozen_profiles(
    moment: Moment, sandboxes: list[Sandbox]
) -> tuple[dict[str, Freeze | None], dict[str, Freeze]]:
    """By profile, a freeze on any sandbox that it could have, and one on some sandbox it had."""
    whole = {}
    for name in moment.policy.profiles:
        anyone = Sandbox(id="", name="", token_hash="", created_at="", created_by="", profile=name)
        whole[name] = moment.freeze_on(anyone)
    return whole, {one.profile: freeze for one in sandboxes if (freeze := moment.freeze_on(one))}


def _frozen(cell: Cell, on_all: Freeze | None, on_some: Freeze | None) -> Cell:
    if cell.verdict == "denied":
        return cell
    if on_all:
        return Cell("denied", note=f"a freeze on {on_all.target}")
    if on_some is None:
        return cell
    return replace(
        cell,
        verdict="depends",
        depends_on=tuple(sorted({*cell.depends_on, "sandbox"})),
        note="; ".join(filter(None, (cell.note, f"a freeze on {on_some.target}"))),
        strictest=Level.DENY,
    )
