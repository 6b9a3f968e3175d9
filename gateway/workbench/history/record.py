"""Reads one record of the audit log back into the request that it decided."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import Connection

from gateway.audit.records import FROZEN, RESULT, details_of
from gateway.errors import GatewayError
from gateway.gate.symlinks import resolver_for
from gateway.policy.content.payload import Payload
from gateway.policy.decide import Request
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import with_recorded
from gateway.policy.trackers.tally import Figures
from gateway.policy.vocabulary import PRIMORDIAL, TOOL, Entity
from gateway.protocol import Json
from gateway.reporting.details import record_details
from gateway.revisions.history import stored_files
from gateway.text import join_tool
from gateway.workbench.evaluator import recorded_arguments
from gateway.workbench.history.moment import Today
from gateway.workbench.history.servers import inventory_at
from gateway.workbench.history.timeline import Timeline
from gateway.workbench.jobs import load_policy
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.residuals import Reducer


@dataclass(frozen=True)
class Arguments:
    """A call's arguments, as far as its record has them."""

    known: Json
    missing: list[str] | None  # The keys whose values were left out or masked. None for any.


class DecisionRecord:
    """A record, with the revision that decided it. It needs no sandbox or server to exist."""

    def __init__(self, connection: Connection, today: Today, reference: str) -> None:
        """Of an outcome or an operator's answer, it is the call's record. Raises NotFound."""
        self._connection = connection
        self._today = today
        found = record_details(connection, reference)
        self.record, self.rules = found.call.record, found.rules
        self.details = details_of(self.record)
        self.is_result = self.record["action_type"] == RESULT
        self._call = self.details
        if self.is_result and found.parents:
            self._call = details_of(found.parents[-1])

    @property
    def why_undecided(self) -> str | None:
        """Why no rule decided it, or None if the rules did."""
        record = self.record
        if record.get("policy_denial_code") == FROZEN:
            return "a freeze stopped it, so the rules were not asked"
        if "policy_rule" in record and "principal" in self.details:
            return None
        if "deny_reason" in record:
            return f"it was refused before the rules were asked ({record['deny_reason'][0]})"
        return f"a record of the type {record['action_type']} is not a decision on a call"

    @property
    def has_values(self) -> bool:
        """Whether its profile had arguments recorded. Secrets in them are masked all the same."""
        return "arguments" in self._call

    @cached_property
    def arguments(self) -> Arguments:
        if "argument_keys" not in self._call:
            return Arguments({}, None if "tool" in self.details else [])
        known, missing = recorded_arguments(self._call)
        return Arguments(known, None if missing is None else sorted(missing))

    # The rest is only for a record that the rules decided.

    @cached_property
    def files(self) -> dict[str, str]:
        return dict(stored_files(self._connection, self.record["policy_id"]))

    @cached_property
    def policy(self) -> Policy:
        revision, today = self.record["policy_id"], self._today.policy
        return today if revision == today.revision else load_policy(revision, self.files)

    @cached_property
    def request(self) -> Request:
        details, time = self.details, datetime.fromisoformat(self.record["timestamp"])
        principal, resource = (
            Entity.from_record(details[key]) for key in ("principal", "resource")
        )
        figures = details.get("past", {})
        return Request(
            principal,
            details["action"],
            resource,
            self.arguments.known,
            self._schema(resource, time),
            time,
            resolver_for(self._today.inventory.servers.get(details.get("server", ""))),
            {
                name: with_recorded(Figures(), figures.get(name, {}))
                for name in self.policy.trackers
            },
            Payload(None, details.get("found")),
        )

    @cached_property
    def missing_and_read(self) -> list[str]:
        """The arguments that the rules read, and whose values the record lacks."""
        request, revision = self.request, NormalizedRevision(self.policy, self.files)
        reducer = Reducer(revision, request.principal, request.action, request.resource, b"")
        return [key for key in self.arguments.missing or () if reducer.needs(frozenset([key]))]

    def _schema(self, resource: Entity, time: datetime) -> Any:
        """The tool's input schema as it was, or else as it is."""
        if resource.uid.type not in (TOOL, PRIMORDIAL):
            return None
        server, name = self.details.get("server"), resource.uid.id
        inventory, versions = self._today.inventory, []
        if server:
            with suppress(GatewayError):
                timeline = Timeline(self._connection, time, self.record["seq"])
                then = inventory_at(timeline, inventory.servers, server)
                versions = then.versions.get(server, {}).get(name, [])
        attributes = dict(resource.attributes)
        versions = sorted(versions, key=lambda one: dict(one.entity.attributes) != attributes)
        todays = inventory.tools.get(join_tool(server or None, name))
        schemas = (one.definition.get("inputSchema") for one in (*versions, todays) if one)
        return next(filter(None, schemas), None)
