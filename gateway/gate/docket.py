"""Decides together the calls that arrive in one turn of the event loop."""

import asyncio

from gateway.policy.decide import Question, Request, answer, pose
from gateway.policy.decision import Decision
from gateway.policy.selection import Policy, Selection

_Waiting = list[tuple[Question, asyncio.Future[Decision]]]


class Docket:
    def __init__(self) -> None:
        self._waiting: dict[Selection, _Waiting] = {}

    async def decide(self, policy: Policy, request: Request) -> Decision:
        """What `gateway.policy.decide.decide` gives, by the same two steps."""
        posed = pose(policy, request)
        if isinstance(posed, Decision):
            return posed
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get(posed.selection)) is None:
            waiting = self._waiting[posed.selection] = []
            loop.call_soon(self._answer, posed.selection)
        decided: asyncio.Future[Decision] = loop.create_future()
        waiting.append((posed, decided))
        return await decided

    def _answer(self, selection: Selection) -> None:
        waiting = [one for one in self._waiting.pop(selection) if not one[1].cancelled()]
        try:
            decisions = answer([question for question, _ in waiting]) if waiting else []
        except Exception as error:
            for _, decided in waiting:
                decided.set_exception(error)
            return
        for (_, decided), decision in zip(waiting, decisions, strict=True):
            decided.set_result(decision)
