"""What needs an operator's attention. The home page polls this, so nothing here may be costly."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from gateway import clock
from gateway.audit.integrity import LogIntegrity
from gateway.freezes import Freeze
from gateway.gate.approvals.queue import ApprovalQueue
from gateway.grants import Grants
from gateway.operators.permissions import Operator
from gateway.operators.tokens import OperatorTokens
from gateway.registry.service import Registry
from gateway.registry.status import Statuses
from gateway.revisions.service import Revisions
from gateway.rows.checks import RowChecks
from gateway.sandboxes.service import Sandboxes
from gateway.text import count_of
from gateway.webhooks.service import Webhooks

_MAX_OF_A_KIND = 5
# How long before its end each is listed.
_GRANT_NOTICE = timedelta(hours=1)
_SANDBOX_NOTICE = timedelta(days=1)
_OPERATOR_TOKEN_NOTICE = timedelta(days=7)


@dataclass(frozen=True)
class Concern:
    """One line of the list: `subject` links to `path`, and `detail` follows it."""

    badge: str
    tone: str
    subject: str
    path: str | None
    detail: str
    may_act: bool  # Otherwise this operator can only look, or tell someone.
    command: str = ""  # For what the console cannot do.


@dataclass(frozen=True)
class Attention:
    """Lists the concerns that an operator may see, the gravest first."""

    registry: Registry
    statuses: Statuses
    sandboxes: Sandboxes
    revisions: Revisions
    queue: ApprovalQueue
    rows: RowChecks | None = None
    webhooks: Webhooks | None = None
    log_integrity: LogIntegrity | None = None
    grants: Grants | None = None
    tokens: OperatorTokens | None = None
    failing_issuers: Callable[[], Iterable[str]] = tuple

    async def of(self, operator: Operator, freezes: Iterable[Freeze]) -> list[Concern]:
        """`freezes` are those that the operator may see."""
        return [
            *await self._damage(operator),
            *self._refused_rows(operator),
            *await self._approvals(operator),
            *await self._rejected_revision(operator),
            *_first(self._servers(operator), "server", "/servers"),
            *self._issuers(operator),
            *_first(await self._webhooks(operator), "webhook", "/webhooks"),
            *_first(_freezes(operator, freezes), "freeze", _freezes_path(operator)),
            *_first(self._grants(operator), "grant", "/policy/grants"),
            *_first(self._sandbox_tokens(operator), "sandbox", "/sandboxes"),
            *_first(self._operator_tokens(operator), "token", None),
            *_first(self._audit_mode(operator), "profile", "/policy/matrix"),
        ]

    async def _damage(self, operator: Operator) -> list[Concern]:
        if not (self.log_integrity and operator.may("audit.read")):
            return []
        found = await self.log_integrity.last_verification()
        if found is None or found.ok:
            return []
        return [Concern("damaged", "bad", "The audit log", "/audit", found.message, True)]

    def _refused_rows(self, operator: Operator) -> Iterator[Concern]:
        if self.rows and operator.may("audit.read") and (refused := self.rows.known):
            subject = f"{count_of(len(refused), 'row')} changed outside the gateway"
            named = (f"{row.table} {row.key} ({row.reason})" for row in refused[:_MAX_OF_A_KIND])
            path, may_act = "/audit?type=row_change", operator.may("gateway.manage")
            command = "cedargate database check"
            yield Concern("refused", "bad", subject, path, ", ".join(named), may_act, command)

    async def _approvals(self, operator: Operator) -> list[Concern]:
        listed = await self.queue.pending() if operator.may("approvals.decide") else []
        if not (waiting := [one for one in listed if one.state == "pending"]):
            return []
        subject = f"{count_of(len(waiting), 'call')} waiting for an operator"
        detail = f"the first lapses at {_moment(min(one.expires_at for one in waiting))}"
        return [Concern("approval", "warn", subject, "/approvals", detail, True)]

    async def _rejected_revision(self, operator: Operator) -> list[Concern]:
        latest = await self.revisions.history(1) if operator.may("policies.read") else []
        may_act, subject = operator.may("policies.manage"), "The last policy revision"
        return [
            Concern("rejected", "bad", subject, "/policy", finding, may_act)
            for event in latest
            if event.status == "rejected"
            for finding in list(map(str, event.findings[:1])) or [""]
        ]

    def _servers(self, operator: Operator) -> Iterator[Concern]:
        may_act = operator.may("mcp_servers.manage")
        for name, server in self.registry.servers.items():
            state, detail, _ = self.statuses.of(server)
            if state not in ("ready", "disabled"):
                tone = "bad" if state == "failed" else "warn"
                yield Concern(
                    state, tone, f"The server {name}", f"/servers/{name}", detail, may_act
                )

    def _issuers(self, operator: Operator) -> Iterator[Concern]:
        detail = "its keys could not be fetched at the last try; the gateway's log says why"
        may_act = operator.may("sandboxes.assign") and operator.may("policies.manage")
        for issuer in self.failing_issuers() if operator.may("policies.read") else ():
            yield Concern(
                "failed", "bad", f"The issuer {issuer}", "/policy/issuers", detail, may_act
            )

    async def _webhooks(self, operator: Operator) -> list[Concern]:
        if not (self.webhooks and operator.may("gateway.manage")):
            return []
        return [
            Concern("failed", "bad", f"The webhook {one.name}", "/webhooks", one.failure, True)
            for one in await self.webhooks.statuses()
            if one.failure
        ]

    def _grants(self, operator: Operator) -> Iterator[Concern]:
        may_act = operator.may("policies.manage")
        for grant in self.grants.all if self.grants and operator.may("policies.read") else ():
            if ending := _ending(grant.expires_at, _GRANT_NOTICE):
                subject = f"The grant of {grant.team} to {grant.user}"
                yield Concern("ends soon", "warn", subject, "/policy/grants", ending, may_act)

    def _sandbox_tokens(self, operator: Operator) -> Iterator[Concern]:
        for one in self.sandboxes.all.values():
            # A job, a person's client and the holder of a lease all renew their own access.
            is_kept_by_hand = one.origin == "operator" and not one.lease and operator.may_see(one)
            if is_kept_by_hand and (ending := _ending(one.expires_at, _SANDBOX_NOTICE)):
                subject, path = f"The token of the sandbox {one.name}", f"/sandboxes/{one.name}"
                yield Concern("ends soon", "warn", subject, path, ending, operator.may_manage(one))

    def _operator_tokens(self, operator: Operator) -> Iterator[Concern]:
        may_act = operator.may("gateway.manage")
        for token in self.tokens.all.values() if self.tokens else ():
            is_shown = may_act or token.name == operator.name
            if is_shown and (ending := _ending(token.expires_at, _OPERATOR_TOKEN_NOTICE)):
                subject = f"The operator's token {token.name}"
                command = "cedargate token create" if may_act else ""
                yield Concern("ends soon", "warn", subject, None, ending, may_act, command)

    def _audit_mode(self, operator: Operator) -> Iterator[Concern]:
        if not (self.revisions.has_policy and operator.may("policies.read")):
            return
        may_act = operator.may("policies.manage")
        path = "/policy/edit" if may_act else "/policy/matrix"
        detail = "it is in audit mode, so calls that the policy denies still run"
        for name, profile in self.revisions.policy.profiles.items():
            if profile.enforcement == "audit":
                yield Concern("not enforced", "info", f"The profile {name}", path, detail, may_act)


def _freezes(operator: Operator, freezes: Iterable[Freeze]) -> Iterator[Concern]:
    path, may_act = _freezes_path(operator), operator.may("freezes.manage")
    for freeze in freezes:
        yield Concern(
            "frozen", "bad", f"The freeze of {freeze.target}", path, freeze.reason, may_act
        )


def _freezes_path(operator: Operator) -> str:
    return "/freezes" if operator.may("policies.read") else "/sandboxes"


def _first(concerns: Iterable[Concern], noun: str, path: str | None) -> list[Concern]:
    """A few of one kind, with a line that counts the rest."""
    ordered = sorted(concerns, key=lambda one: (not one.may_act, one.tone != "bad"))
    shown, rest = ordered[:_MAX_OF_A_KIND], ordered[_MAX_OF_A_KIND:]
    if len(rest) < 2:
        return ordered
    subject = f"And {count_of(len(rest), f'more {noun}')}"
    return [*shown, replace(rest[0], subject=subject, path=path, detail="", command="")]


def _ending(expires_at: str | None, notice: timedelta) -> str | None:
    now = clock.now()
    if expires_at and clock.timestamp(now) < expires_at <= clock.timestamp(now + notice):
        return f"it lapses at {_moment(expires_at)}"
    return None


def _moment(timestamp: str) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"
