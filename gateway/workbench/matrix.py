"""The access matrix: what each profile may do with each tool."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from gateway.freezes import Freeze
from gateway.gate.views import action_on
from gateway.grants import TeamGrant
from gateway.policy import vocabulary
from gateway.policy.engine.partial import ResidualRule
from gateway.policy.engine.policy import Policy
from gateway.registry.catalog import Item
from gateway.reporting import spreadsheet
from gateway.text import cell_text, profile_heading
from gateway.workbench.cells import Cell, cell_of, for_any_sandbox, results_text
from gateway.workbench.inventory import Inventory, is_built_in, profile_obstacle
from gateway.workbench.normalized import Level


@dataclass(frozen=True)
class Column:
    """One profile of the matrix."""

    profile: str
    mode: str
    enforcement: str
    approver: str = "client"


@dataclass(frozen=True)
class Row:
    """One tool of the matrix, with a cell for each profile."""

    tool: str  # `SERVER/TOOL`, or a built-in tool's name.
    cells: dict[str, Cell]  # By profile.


@dataclass(frozen=True)
class Member:
    """A sandbox, whose profile says which column is its own."""

    name: str
    profile: str
    user: str | None
    teams: tuple[str, ...]  # Its own, without those that were granted.
    servers: tuple[str, ...]


@dataclass(frozen=True)
class Matrix:
    """What each profile may do with each tool under one revision."""

    revision: str
    profiles: list[Column]
    rows: list[Row]
    # The rest is only for a past moment.
    at: str | None = None
    sandboxes: list[Member] = field(default_factory=list)
    grants: list[TeamGrant] = field(default_factory=list)
    freezes: list[Freeze] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # What the audit log does not say.


def as_csv(matrix: Matrix) -> str:
    """Each row names its revision and time, so that it can be sorted or copied on its own."""
    headings = (profile_heading(vars(one)) for one in matrix.profiles)
    rows = (
        (
            row.tool,
            *(cell_text(vars(one), None) for one in row.cells.values()),
            matrix.revision,
            matrix.at,
        )
        for row in matrix.rows
    )
    return spreadsheet.BOM + spreadsheet.lines([("tool", *headings, "revision", "at"), *rows])


class Grid:
    """Computes the cells of the matrix for one policy."""

    def __init__(self, policy: Policy, inventory: Inventory) -> None:
        self._policy = for_any_sandbox(policy)
        self._inventory = inventory
        self.originals = dict(zip(self._policy.rules, policy.rules, strict=True))

    def matrix(self, labels: Iterable[str] | None = None) -> Matrix:
        """The rows of these tools, or of all."""
        profiles, tools = self._policy.profiles, self._inventory.tools
        columns = [
            Column(name, one.mode, one.enforcement, one.approver) for name, one in profiles.items()
        ]
        rows = [
            Row(label, {name: self._cell(name, tools[label]) for name in profiles})
            for label in (tools if labels is None else labels)
        ]
        return Matrix(self._policy.revision, columns, rows)

    def _cell(self, name: str, item: Item) -> Cell:
        """A cell that names no rule is decided by the profile or the server, even in audit mode."""
        cell = self.at(name, item)[0]
        restricts = cell.results or (cell.rules and cell.strictest > Level.ALLOW)
        is_relaxed = self._policy.profiles[name].enforcement == "audit"
        return replace(cell, enforced=False) if is_relaxed and restricts else cell

    def at(self, name: str, item: Item) -> tuple[Cell, list[ResidualRule]]:
        profile, server = self._policy.profiles.get(name), self._inventory.servers.get(item.server)
        problem = profile_obstacle(profile, item.server, item.name if is_built_in(item) else "")
        if problem or profile is None or (server and not server.enabled):
            return Cell("denied", note=problem or "the server is disabled"), []
        action = action_on("tools", item)
        principal = vocabulary.sandbox("", name, profile.mode)
        residuals = self._policy.residual_rules(principal, action, item.entity)
        cell = cell_of(residuals, action, profile)
        if server and server.definition.repos and cell.verdict != "denied":
            cell = replace(
                cell,
                verdict="depends",
                depends_on=tuple(sorted({*cell.depends_on, "sandbox"})),
                note="the server is for some repositories only",
                strictest=Level.DENY,
            )
        if cell.verdict != "denied" and (on_results := self.on_results(name, item)):
            cell = replace(cell, results=results_text(on_results))
        return cell, residuals

    def on_results(self, name: str, item: Item) -> list[ResidualRule]:
        """The rules that can apply to what a tool's call gets back."""
        profile = self._policy.profiles.get(name)
        if not (self._policy.judges_results and profile) or is_built_in(item):
            return []
        principal = vocabulary.sandbox("", name, profile.mode)
        return self._policy.residual_rules(principal, vocabulary.RECEIVE_RESULT, item.entity)
