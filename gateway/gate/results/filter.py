"""Judges each message that a server sends back: it is delivered, masked or withheld."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Literal

import msgspec

from gateway import protocol
from gateway.audit.log import AuditLog
from gateway.errors import Unavailable
from gateway.gate.authorize import Authorization, Authorizer, Denied, Verdict
from gateway.gate.context import RequestContext
from gateway.gate.methods import CALL_TOOL, SUBSCRIBE
from gateway.gate.resolve import ResolvedRequest
from gateway.gate.results.validity import check_masked
from gateway.gate.views import View
from gateway.policy import vocabulary
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.content.scanner import Unscannable
from gateway.policy.decide import FAILURES
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json, RpcError, asks_for_input
from gateway.registry.server import Server
from gateway.tasks import Tasks
from gateway.trackers.counter import (
    MAX_RECOUNTS,
    NOT_COUNTED,
    CallCounter,
    Count,
    Counted,
    FiguresChanged,
    TrackerFailed,
)

Part = Literal["result", "error", "request", "notification"]


class Withheld(Denied):
    """A message that the agent may not have. It must not take this to mean that nothing ran."""

    def __init__(self, authorization: Authorization, part: Part) -> None:
        super().__init__(authorization)
        what, why = f"the {part} of {authorization.subject}", authorization.decision.reason
        ran = "" if part == "request" else "; the call did run"
        self.message = self.body["message"] = f"policy withheld {what}: {why}{ran}"


class ResultFilters:
    """Makes the filter for each request whose answers a rule reads."""

    def __init__(self, authorizer: Authorizer, log: AuditLog, counter: CallCounter) -> None:
        self.authorizer = authorizer
        self.log = log
        self.counter = counter
        self.tasks = Tasks()

    def of(
        self,
        view: View,
        context: RequestContext,
        request: ResolvedRequest,
        counted: Counted = NOT_COUNTED,
    ) -> "ResultFilter | None":
        """None if no rule can apply. Then what comes back is relayed as it is."""
        if not (view.policy.judges_results and request.server):
            return None
        try:
            slices = view.policy.result_slices(view.sandbox.entity, request.entity)
        except FAILURES:  # Each decision will fail in the same way, and withhold.
            return ResultFilter(self, view, context, request, counted, ignores_clean=False)
        ignores_clean = all(one.ignores_clean for one in slices)
        return (
            ResultFilter(self, view, context, request, counted, ignores_clean) if slices else None
        )

    def outside_calls(
        self, view: View, context: RequestContext, server: Server, resource: Entity | None = None
    ) -> "ResultFilter | None":
        """Without a `resource`, a message counts as from a tool with no name and no hints."""
        entity = resource or vocabulary.tool(server.entity, {"name": ""}, reviewed=False)
        method = SUBSCRIBE if resource else CALL_TOOL
        return self.of(
            view, context, ResolvedRequest(method, server, entity.uid.id, entity, (), {})
        )

    async def close(self) -> None:
        await self.tasks.cancel()


class ResultFilter:
    """Judges what comes back for one request, under the revision that allowed the request."""

    def __init__(
        self,
        filters: ResultFilters,
        view: View,
        context: RequestContext,
        request: ResolvedRequest,
        counted: Counted,
        ignores_clean: bool,
    ) -> None:
        """With `ignores_clean`, the rules are known to do nothing where nothing is found."""
        self._ignores_clean = ignores_clean
        self.counted = counted  # A tracker counts a call once, however many of its messages match.
        self._filters = filters
        self._view = view
        self._context = context
        self._request = request
        self._one_at_a_time = asyncio.Lock()

    async def apply(self, part: Part, message: Json, unscanned: str | None = None) -> Json:
        """The message as the agent may have it. Raises Withheld or Unavailable.

        `unscanned` is a key whose value does not reach the agent as the server wrote it.
        """
        scanned = dict(message)
        kept = {unscanned: scanned.pop(unscanned)} if unscanned in scanned else {}
        payload = Payload(scanned)
        if self._ignores_clean and not payload.is_large:
            with suppress(Unscannable):
                if not payload.scan(self._view.policy.scanner):
                    return message
        async with self._one_at_a_time:
            try:
                authorization, masked = await self._judge(part, payload)
            except (Unavailable, FiguresChanged) as failure:
                problem = f"the call did run, but its {part} is withheld: {failure.message}"
                raise Unavailable(problem) from None
        if authorization is None or authorization.proceeds:
            return message
        if masked is None or authorization.decision.outcome is not Outcome.MASK:
            raise Withheld(authorization, part)
        return masked | kept

    async def result(self, result: Json) -> Json:
        """The state that a server leaves for its next round is sealed."""
        return await self.apply(
            "result", result, "requestState" if asks_for_input(result) else None
        )

    async def error(self, error: RpcError) -> RpcError:
        """The server's error as the agent may have it. Raises Withheld or Unavailable."""
        body = await self.apply("error", error.body)
        return error if body is error.body else RpcError.received(body)

    async def _judge(
        self, part: Part, payload: Payload
    ) -> tuple[Authorization | None, Json | None]:
        """Gives no authorization, and writes no record, for a message in which all is well."""
        authorizer, view, request = self._filters.authorizer, self._view, self._request
        for _ in range(MAX_RECOUNTS):
            verdict = await authorizer.decide_result(view, request, payload, self.counted)
            trackers = verdict.tracked.counted_by if verdict.tracked else ()
            is_counted = any(tracker.id not in self.counted for tracker in trackers)
            if verdict.decision.outcome is Outcome.ALLOW and not (payload.found or is_counted):
                return None, None
            mask = partial(self._mask, verdict, payload)
            masked = await authorizer.batcher.run(view.sandbox.entity, mask, payload.is_large)
            authorization = authorizer.authorize_result(
                view, self._context, request, verdict, part, payload.found
            )
            with suppress(FiguresChanged):
                return await self._record(authorization, part, is_counted=is_counted), masked
        raise FiguresChanged("the figures of its trackers keep changing")

    def _mask(self, verdict: Verdict, payload: Payload) -> Json | None:
        """The masked message, if the verdict is to mask. If that fails, the verdict is a denial."""
        original, masked = payload.value, dict[str, object]()

        def take(raw: bytes) -> None:
            fields = protocol.decode_fields(raw)
            # What was relayed as bytes stays so.
            decoded = (key for key in fields if not isinstance(original.get(key), msgspec.Raw))
            masked.update(fields, **{key: protocol.decode(fields[key]) for key in decoded})
            check_masked(original, masked, self._request.output_schema)

        verdict.decision = apply_masks(verdict.decision, payload, take)
        return masked or None

    async def _record(
        self, authorization: Authorization, part: Part, *, is_counted: bool
    ) -> Authorization:
        entry, tracked, log = authorization.entry, authorization.tracked, self._filters.log
        if tracked and is_counted:
            try:
                count = Count(tracked, self._view.sandbox.who, entry, self.counted)
                self.counted = await self._filters.counter.commit(count)
            except TrackerFailed as failure:
                authorization = authorization.refused(self._view, failure)
                await log.commit(authorization.entry)
        elif part == "notification":  # A server may send thousands, and each would wait for a sync.
            log.append_nowait(entry)
        else:
            await log.commit(entry)
        return authorization
