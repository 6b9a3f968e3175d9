"""The one path from a sandbox to a server. `Gate._run` is the whole of it, in order:

    1. resolve    Which server, item and arguments does the request mean?
    2. authorize  Is it frozen? If not, what does Cedar say?
    3. approve    If a rule asks for it, does a person agree? The call may be held until then.
    4. connect    Is the server running, and does it still list what was judged?
    5. commit     The decision's record is written to disk, and trackers count the call.
    6. forward    The request is sent, what comes back is judged, and the outcome is recorded.
    7. finish     The result is translated for the client, or another round begins.

None of a call is sent before step 5 has succeeded. Comments that begin with "Refused" mark every
place where it can end unsent. Before a request comes here, the endpoint has checked its host,
token, session, headers, size and rate, and it cancels a call whose token is revoked. A freeze can
end it at any step: see `end_frozen`. Requests from a server to the client are decided in
notifications/server_requests.py.

The era "stateless" is MCP 2026-07-28. "handshake" is the earlier versions, which have sessions.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn, Protocol

from msgspec import Struct, field, structs

from gateway import protocol, sdk
from gateway.audit import records
from gateway.audit.log import AuditLog, Write
from gateway.audit.records import Record
from gateway.errors import GatewayError, LimitExceeded, Unavailable
from gateway.freezes import Freeze, Freezes
from gateway.gate.approvals.flow import (
    QUESTION_KEY,
    ApprovalFlow,
    ApprovalState,
    AskClient,
    AskOperator,
    InputRequired,
    Refuse,
)
from gateway.gate.approvals.held import HeldCalls
from gateway.gate.authorize import Authorization, Authorizer, Denied
from gateway.gate.compat import translation
from gateway.gate.compat.request_state import RequestState, RequestStateSealer
from gateway.gate.compat.suspended import SuspendedCall, SuspendedCalls
from gateway.gate.context import RequestContext
from gateway.gate.forward import AuthorizedCall, Forwarder, Reply, ServerConnection
from gateway.gate.methods import CALL_TOOL, METHODS, SUBSCRIBE, Method
from gateway.gate.notifications.subscribers import Subscriber
from gateway.gate.notifications.subscriptions import Subscriptions, require_room
from gateway.gate.outcome_recorder import OutcomeRecorder
from gateway.gate.resolve import ResolvedRequest, ResourceRoutes, resolve
from gateway.gate.results.filter import ResultFilters
from gateway.gate.results.streams import FilteredStream
from gateway.gate.views import NAMED_KINDS, View, Views
from gateway.policy.decision import Outcome
from gateway.policy.trackers.call import TrackedDecision
from gateway.protocol import Json, RpcError, asks_for_input
from gateway.registry.server import Server
from gateway.settings import Settings
from gateway.tasks import Interruptible
from gateway.text import quotable
from gateway.trackers.counter import (
    MAX_RECOUNTS,
    CallCounter,
    Count,
    Counted,
    FiguresChanged,
    TrackerFailed,
)
from gateway.upstream.failures import ServerFailure, SessionLost

_MAX_ROUNDS = 32
_MAX_CONNECTS = 3  # In one round.


class BuiltIns(Protocol):
    """Runs the built-in tools. Each call that one of them makes comes back to `Gate.call`."""

    async def run(
        self, context: RequestContext, name: str, arguments: Json, continued: Json
    ) -> Json:
        """`continued` holds the `requestState` and `inputResponses` of a later round."""


class _Call(Struct, eq=False):
    """A call in progress. Only this file sees it: the steps are handed values.

    A call has more than one round if its server asks for input before it gives a result.
    """

    context: RequestContext
    method: Method
    params: Json
    subscriber: Subscriber | None  # Who gets the updates, if this is `resources/subscribe`.
    state: RequestState = field(default_factory=RequestState)  # What the last round left.
    responses: Json = field(default_factory=dict)  # The client's answers to the last round.
    approval: ApprovalState = field(default_factory=ApprovalState)
    suspended: SuspendedCall[ServerConnection] | None = None  # It waits at an older server.
    opened: ServerConnection | None = None  # The connection that was opened for this round.
    counted: Counted = field(default_factory=dict)  # The trackers that have counted it.
    running: Interruptible = field(default_factory=Interruptible)
    freeze: Freeze | None = None  # What interrupted it.
    request: ResolvedRequest | None = None  # Once it is resolved.
    waiting: Authorization | None = None  # Its record names the approval that it waits for.
    held_until: float | None = None
    may_have_run: bool = False
    connects: int = 0
    recounts: int = 0
    rounds: int = 1
    may_resend: bool = True
    was_sent: bool = False  # This is a later round, or it is sent again.

    @property
    def server_name(self) -> str | None:
        return self.request.server.name if self.request and self.request.server else None


class Gate:
    """Decides and records all that a sandbox asks for, and forwards what is allowed."""

    def __init__(
        self,
        *,
        views: Views,
        routes: ResourceRoutes,
        authorizer: Authorizer,
        approvals: ApprovalFlow,
        held: HeldCalls,
        freezes: Freezes,
        log: AuditLog,
        counter: CallCounter,
        forwarder: Forwarder,
        filters: ResultFilters,
        make_built_ins: Callable[["Gate"], BuiltIns],
        states: RequestStateSealer,
        suspended: SuspendedCalls[ServerConnection],
        subscriptions: Subscriptions,
        settings: Settings,
    ) -> None:
        self._views = views
        self._routes = routes
        self._authorizer = authorizer
        self._approvals = approvals
        self._held = held
        self._freezes = freezes
        self._log = log
        self._counter = counter
        self._forwarder = forwarder
        self._filters = filters
        self._states = states
        self._suspended = suspended
        self._subscriptions = subscriptions
        self._settings = settings
        self._in_flight: dict[str, set[_Call]] = {}  # By sandbox id.
        self._built_ins = make_built_ins(self)

    async def method(self, context: RequestContext, name: str) -> Method:
        """The row of the method table. The endpoint picks its handler by that row."""
        method = METHODS.get(name)
        if method is None or context.era not in method.eras:
            # Refused: the gateway does not know the method.
            problem = f"Method not found: {quotable(name, 80)}"
            await self.refuse(context.record_fields(), name, {}, problem)
            raise RpcError(protocol.METHOD_NOT_FOUND, problem)
        return method

    async def call(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        subscriber: Subscriber | None = None,
    ) -> Json:
        """Call a tool, get a prompt, read or subscribe to a resource, or complete an argument."""
        call = _Call(context, method, params, subscriber)
        self._count_in(call)
        try:
            await self._resume(call)
            result = await self._run_unless_frozen(call)
            if not asks_for_input(result):
                return result
            state = structs.replace(call.state, grant=call.approval.receipt, counted=call.counted)
        except InputRequired as approval:
            result = {"resultType": "input_required", "inputRequests": approval.questions}
            state = RequestState(asked=approval.asked, counted=call.counted)
        except Denied as denial:
            if method is CALL_TOOL:
                return denial.as_tool_result()
            raise
        finally:
            self._count_out(call)
            if call.suspended:
                self._suspended.cancel_unless_waiting(call.suspended)
        if state == RequestState():
            return result
        return result | {"requestState": self._states.seal(context, method.name, params, state)}

    def end_frozen(self) -> None:
        """Interrupt the calls that a freeze now binds, whichever step they are at."""
        for calls in self._in_flight.values() if self._freezes.all else ():
            for call in calls:
                if freeze := self._freezes.on(call.context.sandbox, call.server_name):
                    call.freeze = freeze
                    call.running.interrupt()

    async def _run_unless_frozen(self, call: _Call) -> Json:
        with call.running:
            return await self._run(call)
        assert call.freeze
        raise await self._record_stop(call, call.freeze)  # Refused: it was frozen on its way.

    async def _run(self, call: _Call) -> Json:
        """Each `continue` decides the call again, since what it was decided on may have changed.

        Nothing waits between the last look at the view and the start of the commit.
        """
        if call.method.kind not in NAMED_KINDS:  # Step 1 may have to match a URI.
            await sdk.load("mcp.shared.uri_template")
        while True:
            # The sandbox's policy, servers and tools as they are now.
            # Refused, with no record: the sandbox is gone, or this replica is out of date.
            view = await self._view(call.context)
            call.context = call.context.with_sandbox(view.sandbox)

            # 1. Resolve. A built-in tool has no server.
            request = call.request = await self._resolve(call, view)

            # 2. Authorize.
            context = call.context
            authorization = await self._authorizer.authorize(view, context, request, call.counted)
            if view is not await self._view(call.context):
                continue  # The policy, the sandbox or a server changed in the meantime.
            if call.was_sent:
                authorization.note_continued()
            await self._enforce(call, view, request, authorization)

            # 3. Approve. A call `proceeds` if it is allowed, is approved, or is in audit mode.
            authorization = self._approvals.apply_receipt(
                call.context, request, authorization, call.approval.receipt
            )
            if not authorization.proceeds:
                call.approval = await self._approve(call, view, request, authorization)
                continue  # A person may have taken minutes.

            # 4. Connect. This comes after the decision, so that a denied call starts no process.
            connection = None
            if request.server and not (connection := self._connection(call, request.server)):
                await self._connect(call, request.server, authorization)
                continue  # The new connection may list the tool differently.

            try:
                with self._forwarder.lease(connection):
                    # 5. Commit.
                    authorized = await self._commit_call(call, request, authorization, connection)

                    # 6. Forward.
                    with OutcomeRecorder(self._log, authorization.entry) as outcome:
                        reply = await self._forward_filtered(call, view, authorized, outcome)
            except FiguresChanged:
                if (recounts := call.recounts + 1) > MAX_RECOUNTS:
                    raise  # Refused, with no record: the figures never settle.
                call.recounts = recounts
                continue  # Other calls were counted first. Nothing of this one was written.
            except TrackerFailed as failure:
                # Refused: a tracker that it needs cannot be read or written, or is full.
                refused = authorization.refused(view, failure)
                await self._deny(refused, Denied(refused))
            except SessionLost:
                if not call.may_resend:
                    raise  # Refused: it is sent again only once, and never if it was resumed.
                call.may_resend, call.was_sent, call.connects = False, True, 0
                continue  # The server refused its session, and ran nothing. An approval holds.

            # 7. Finish.
            if (tracked := authorization.tracked) and _is_success(reply.result):
                await self._count_success(call, tracked)
            # Refused a further round: the server asks for what it may not have, or cannot get.
            reply = await self._forwarder.finish(authorized, reply)
            call.state = reply.state
            if reply.is_for_client:
                return reply.result
            self._begin_next_round(call)  # The gateway has the answers that the server wanted.

    def _count_in(self, call: _Call) -> None:
        sandbox_id = call.context.sandbox.id
        in_flight = len(self._in_flight.get(sandbox_id, ())) - self._held.count(sandbox_id)
        # A suspended call counts too, but must not keep out the request that resumes it.
        resumes = call.context.era == "stateless" and call.params.get("requestState") is not None
        suspended = 0 if resumes else self._suspended.count(sandbox_id)
        if in_flight + suspended >= self._settings.max_calls_in_flight:
            # Refused: too many calls. The endpoint records these as a count.
            raise self._settings.exceeded("max_calls_in_flight", "too many calls are in flight")
        self._in_flight.setdefault(sandbox_id, set()).add(call)

    def _count_out(self, call: _Call) -> None:
        calls = self._in_flight.get(call.context.sandbox.id, set())
        calls.discard(call)
        if not calls:
            self._in_flight.pop(call.context.sandbox.id, None)

    async def _resume(self, call: _Call) -> None:
        """A 2026-07-28 client answers a question by sending its call again, with a sealed state."""
        if call.context.era != "stateless":
            return
        try:
            given = call.params.get("inputResponses")
            if given is not None and not isinstance(given, dict):
                raise RpcError(protocol.INVALID_PARAMS, '"inputResponses" must be an object')
            state = await self._states.open(call.context, call.method.name, call.params)
            call.suspended = self._suspended.take(state.parked) if state.parked else None
        except RpcError as error:
            if freeze := self._freezes.on(call.context.sandbox):
                # Refused: the freeze ended it between two rounds.
                call.may_have_run = True
                raise await self._record_stop(call, freeze) from None
            # Refused: the state is forged, expired or another call's, or is single-use and spent.
            await self._reject(call, error)
        call.state, call.responses, call.counted = state, dict(given or {}), state.counted
        call.may_resend = call.suspended is None
        answer = call.responses.pop(QUESTION_KEY, None) if state.asked else None
        is_under_way = bool(call.suspended or state.server_state)
        call.was_sent = is_under_way or bool(call.responses or state.counted)
        # `grant` and `parked` are the sealed state's keys for the receipt and the suspended call.
        call.approval = ApprovalState(state.grant, state.asked, answer, is_under_way)

    async def _resolve(self, call: _Call, view: View) -> ResolvedRequest:
        try:
            return resolve(view, self._routes, call.method, call.params)
        except RpcError as error:
            # Refused: it is malformed or ambiguous, or names nothing that the sandbox has.
            await self._reject(call, error, view)

    async def _enforce(
        self, call: _Call, view: View, request: ResolvedRequest, authorization: Authorization
    ) -> None:
        """Returns only if the call may proceed, or may once it is approved.

        In a profile's audit mode every call proceeds, and its record says what Cedar decided.
        """
        needs_approval = authorization.decision.outcome is Outcome.APPROVAL
        if not (authorization.proceeds or (needs_approval and call.method.can_be_approved)):
            # Refused: it is frozen, a rule forbids it, none permits it, or a rule has an error.
            await self._deny(authorization, Denied(authorization))
        if call.context.check_headers and call.method is CALL_TOOL:
            try:
                call.context.check_headers(request.input_schema, request.arguments)
            except RpcError as error:
                # Refused: its Mcp-Param headers differ from the arguments that were judged.
                await self._reject(call, error, view)

    async def _approve(
        self, call: _Call, view: View, request: ResolvedRequest, authorization: Authorization
    ) -> ApprovalState:
        """Returns with a receipt for exactly this call, or with none if it was held for a while."""
        step = await self._approvals.next_step(call.context, request, authorization, call.approval)
        if isinstance(step, AskClient):
            await self._commit(step.authorization.entry)
            if call.context.era == "stateless":
                # Refused for now: the client sends the call again with the person's answer.
                raise InputRequired(step.asked, step.question)
            step = await self._approvals.ask_client(call.context, request, step)
        if isinstance(step, AskOperator):
            return await self._wait_for_operator(call, view, step)
        if isinstance(step, Refuse):
            # Refused: the answer is no; the arguments are too large to show; or a server already
            # has the call, which needed no approval then.
            await self._deny(step.authorization, step.error)
        return ApprovalState(step)

    async def _wait_for_operator(self, call: _Call, view: View, step: AskOperator) -> ApprovalState:
        """Returns if the call was held, and there is an answer or its view has changed."""
        waiting, cause = step.authorization, step.cause
        if call.waiting and not step.enqueue and waiting.approval_id == call.waiting.approval_id:
            waiting = call.waiting  # It goes on waiting for the same, which is on record.
        else:
            try:
                waiting.entry = await self._commit(waiting.entry, step.enqueue)
            except LimitExceeded as limit:
                # Refused: the sandbox has too many approvals pending.
                reason = f"it needs approval, but {limit.message}"
                await self._deny(waiting, Denied(waiting, reason))
        call.waiting = waiting
        call.held_until = call.held_until or time.monotonic() + waiting.approval_wait
        try:
            if await self._held.wait(call.context, view, waiting.approval_id, call.held_until):
                return ApprovalState(is_held=True)
        except LimitExceeded as limit:
            cause = limit.message
        # Refused for now: the agent makes the same call again once an operator has approved.
        raise Denied(waiting, cause, approval_id=waiting.approval_id)

    def _connection(self, call: _Call, server: Server) -> ServerConnection | None:
        if call.suspended:
            return call.suspended.connection
        return self._forwarder.ready_connection(call.context, server, call.opened)

    async def _connect(self, call: _Call, server: Server, authorization: Authorization) -> None:
        """Starts or reaches the server, and waits for its list. None of the call is sent."""
        call.connects += 1
        try:
            if call.connects > _MAX_CONNECTS:
                raise ServerFailure(server.name, "does not stay connected")
            if self._log.failing:
                await self._log.require_writable()
            call.opened = await self._forwarder.connect(call.context, server)
        except SessionLost:
            return  # It was edited while it started. The next attempt has the new definition.
        except asyncio.CancelledError as cancellation:
            self._log.append_nowait(authorization.entry)
            OutcomeRecorder(self._log, authorization.entry).record(cancellation)
            raise
        except GatewayError as failure:
            # Refused: the server cannot be reached, or the log cannot be written.
            await self._commit(authorization.entry)
            OutcomeRecorder(self._log, authorization.entry).record(failure)
            raise

    async def _commit_call(
        self,
        call: _Call,
        request: ResolvedRequest,
        authorization: Authorization,
        connection: ServerConnection | None,
    ) -> AuthorizedCall:
        """The only place that makes an AuthorizedCall, and the forwarder sends nothing else."""
        if authorization.tracked:
            await self._commit_counting(call, authorization.entry, authorization.tracked)
        else:
            try:
                await self._commit(authorization.entry)
            except asyncio.CancelledError as cancellation:  # The record is written all the same.
                OutcomeRecorder(self._log, authorization.entry).record(cancellation)
                raise
        context = call.context.within(authorization.id)
        if "trace_id" not in authorization.entry:  # It had none, or one that is a stored secret.
            context.trace = {}
        return AuthorizedCall(
            context, request, connection, call.state, call.responses, call.suspended
        )

    async def _commit_counting(self, call: _Call, entry: Record, tracked: TrackedDecision) -> None:
        """One transaction reads the figures again, counts the call and appends its record."""
        count = Count(tracked, call.context.sandbox.who, entry, call.counted)
        try:
            # Refused: the log cannot be written.
            call.counted = await self._counter.commit(count)
        except asyncio.CancelledError as cancellation:
            outcome = OutcomeRecorder(self._log, entry)
            self._counter.cancel(count, if_written=partial(outcome.record, cancellation))
            raise

    async def _count_success(self, call: _Call, tracked: TrackedDecision) -> None:
        """It shares the transaction of the outcome's record, and the result waits for it."""
        try:
            await self._counter.count_success(tracked, call.context.sandbox.who)
        except Unavailable as failure:
            problem = f"the call did run, but its result is withheld: {failure.message}"
            raise Unavailable(problem) from None

    async def _forward(self, call: _Call, authorized: AuthorizedCall) -> Reply:
        # Refused: another replica committed a freeze just ahead of the record.
        await self._log.catch_up()
        call.may_have_run = True
        if authorized.request.server:
            # Refused, with the outcome recorded: the state is from another server of this name,
            # or the client's answers hold a sample that the policy does not let the server have.
            return await self._forwarder.send(authorized, call.subscriber)
        # A built-in tool. The state of a call that it makes is wrapped like a server's.
        # Refused, as the tool's error: bad arguments, nesting too deep, a server that the sandbox
        # may not have, or the `register` decision on a config value.
        continued = {"inputResponses": call.responses, "requestState": call.state.server_state}
        name, arguments = authorized.request.name, authorized.request.arguments
        if name == "mcp-exec":  # The call that it makes is what is counted, held or stopped.
            self._count_out(call)
        result = await self._built_ins.run(authorized.context, name, arguments, continued)
        return Reply(result, RequestState(server_state=result.pop("requestState", None)))

    async def _forward_filtered(
        self, call: _Call, view: View, authorized: AuthorizedCall, outcome: OutcomeRecorder
    ) -> Reply:
        """Applies any rules on what comes back. Raises Withheld, though the call has run."""
        result_filter = self._filters.of(view, authorized.context, authorized.request, call.counted)
        if result_filter is None:
            reply = await self._forward(call, authorized)
            outcome.returned(reply.result)
            return reply
        context, unfiltered, parked = authorized.context, authorized.context.stream, None
        stream = context.stream = FilteredStream(unfiltered, result_filter, self._filters.tasks)
        try:
            try:
                reply = await self._forward(call, authorized)
            except (RpcError, GatewayError) as error:
                outcome.ended(error)
                await stream.queue.drain()
                if isinstance(error, Denied | GatewayError):  # Those are the gateway's own.
                    raise
                raise await result_filter.error(error) from None
            outcome.returned(reply.result)
            parked = reply.state.parked
            await stream.queue.drain()
            reply.result = await result_filter.result(reply.result)
            return reply
        except BaseException:
            if parked:  # Its questions will never be answered.
                self._suspended.abandon(parked)
            raise
        finally:
            stream.queue.drop()
            call.counted = result_filter.counted
            context.stream = unfiltered  # The questions in the result have been judged with it.

    def _begin_next_round(self, call: _Call) -> None:
        if call.rounds == _MAX_ROUNDS:
            # Refused: the server never stops asking.
            problem = f"the server asked for input more than {_MAX_ROUNDS} times in one call"
            raise RpcError(protocol.INTERNAL_ERROR, problem)
        call.rounds, call.connects, call.opened, call.responses = call.rounds + 1, 0, None, {}
        call.approval = ApprovalState(call.approval.receipt, is_under_way=True)
        call.was_sent = True

    # Records. Every refusal that has a record of its own is recorded before it is raised.

    async def _commit(self, entry: Record, write: Write | None = None) -> Record:
        """Commits the record of any decision that counts no call, `write` in its transaction."""
        # Refused: the log cannot be written. It counts such requests, and records the gap later.
        if write:
            return await self._log.commit_with(entry, write)
        await self._log.commit(entry)
        return entry

    async def _deny(self, authorization: Authorization, error: RpcError) -> NoReturn:
        await self._commit(authorization.entry)
        raise error

    async def _record_stop(self, call: _Call, freeze: Freeze) -> Denied:
        context, method, params = call.context, call.method, call.params
        stopped = self._authorizer.stopped(context, method, params, call.request, freeze)
        if call.may_have_run:
            stopped.subject += ", which may have taken effect"
        await self._commit(stopped.entry)
        return Denied(stopped)

    async def _reject(self, call: _Call, error: RpcError, view: View | None = None) -> NoReturn:
        who = call.context.record_fields()
        await self.refuse(who, call.method.name, call.params, error.message, view)
        raise error

    async def refuse(
        self, who: Json, method: str, params: Json, reason: str, view: View | None = None
    ) -> None:
        """Record a request that was refused for a cause other than the policy."""
        await self._commit(self._authorizer.refusal_record(who, method, params, reason, view))

    # What a sandbox can ask for besides calls.

    async def list(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        subscriber: Subscriber | None = None,
    ) -> Json:
        """Answer with the items that the policy shows. Only a lapsed list is fetched anew."""
        if params.get("cursor"):
            raise RpcError(protocol.INVALID_PARAMS, "lists come in one page; send no cursor")
        servers = (await self._view(context)).servers.values()
        await self._forwarder.refresh_lapsed(context, servers, method.kind)
        view = await self._view(context)
        page = await view.page(method.kind)
        details = {
            "method": method.name,
            "shown": page.shown,
            "hidden": page.hidden,
            "digest": page.digest,
        }
        fields = self._authorizer.caller_fields(context) | {
            "decision": "AUDIT_DECISION_ALLOW",
            "policy_id": view.policy.revision,
            "enforcement_mode": view.profile.enforcement,
        }
        await self._commit(records.record("EVALUATION", method.action_type, details, fields))
        if subscriber:
            subscriber.saw_list(method.kind, page.digest)
        result: Json = {method.kind: page.items}
        return result | translation.UNCACHEABLE if context.era == "stateless" else result

    async def instructions(self, context: RequestContext) -> str:
        return await (await self._view(context)).instructions()

    async def subscribe(
        self, context: RequestContext, subscriber: Subscriber, params: Json
    ) -> None:
        # Refused, with no record: the client has too many subscriptions.
        require_room(len(subscriber.subscriptions) + 1)
        await self.call(context, SUBSCRIBE, params, subscriber)

    async def unsubscribe(self, subscriber: Subscriber, uri: str) -> None:
        await self._subscriptions.unsubscribe(subscriber, uri)

    def dismiss(self, subscriber: Subscriber) -> None:
        """End all the subscriptions of a client that has left."""
        self._subscriptions.dismiss(subscriber)

    async def reconnect(self, context: RequestContext, server_name: str) -> None:
        """Connect now, if the server is attached, so that a failure shows and its list is fresh."""
        view = await self._view(context)
        if server := view.servers.get(server_name):
            await self._forwarder.connect_if_authorized(context.with_sandbox(view.sandbox), server)

    async def roots_changed(self, context: RequestContext) -> None:
        """Tell the servers that may ask for the new roots. Their asking is what gets recorded."""
        view = await self._view(context)
        for server in view.servers.values():
            if view.permits("listRoots", server.entity):
                await self._forwarder.tell_roots_changed(context.with_sandbox(view.sandbox), server)

    def _view(self, context: RequestContext) -> Awaitable[View]:
        return self._views.of(context.sandbox.id, context.era)


def _is_success(result: Json) -> bool:
    return not asks_for_input(result) and protocol.field(result, "isError") in (None, False)
