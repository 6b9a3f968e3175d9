"""Clients that keep calling, and note what became of each call."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random

import httpx2

from tests.faults.rig import PAYING_TOOLS, SERVERS
from tests.harness.client import ERAS
from tests.relay.support import call_message

# Six callers at this pace stay under their sandbox's limit on requests.
_PAUSE_SECONDS = (0.015, 0.03)


@dataclass
class Call:
    sandbox: str
    server: str
    tool: str
    arguments: dict
    is_allowed: bool | None  # None for a payment, since that depends on the others.
    request_id: int = 0
    began: float = field(default_factory=time.monotonic)
    ended: float | None = None
    answer: dict | None = None
    trouble: str = ""  # Why there is no answer.

    @property
    def marker(self):
        return self.arguments["marker"]

    @property
    def result(self):
        return (self.answer or {}).get("result", {})

    @property
    def denial(self):
        return self.result.get("_meta", {}).get("cedargate/decision")

    @property
    def has_succeeded(self):
        return bool(self.result) and not self.result.get("isError")

    @property
    def was_served(self):
        """It got what it would get with no fault."""
        if self.is_allowed is None:
            return self.has_succeeded or bool(self.denial)
        return self.has_succeeded if self.is_allowed else bool(self.denial)

    @property
    def reply(self):
        return self.trouble or json.dumps(self.answer)[:400]


class Traffic:
    def __init__(self, rig):
        self.calls = []
        self.spent_budgets = set()  # The tools whose budget has refused a payment.
        self._rig = rig
        self._numbers = itertools.count(1)
        self._last_served = {}  # For each steady caller, when its last successful call began.

    def prepare(self, sandbox, client, server, tool="echo", is_allowed=True, **arguments):
        """A call with a marker of its own, and the message that makes it."""
        arguments["marker"] = f"call-{next(self._numbers)}"
        message = call_message(client, f"{server}__{tool}", arguments)
        call = Call(sandbox.name, server, tool, arguments, is_allowed, message["id"])
        self.calls.append(call)
        return call, message

    def draw(self, sandbox, client, server, random):
        # The stale edition is one that the policy before this one allowed.
        allowed = {"edition": 1_000_000, "padding": "x" * random.randrange(500)}
        by_tool = {"is_allowed": False, "tool": "erase"}
        by_argument = {"is_allowed": False, "edition": self._rig.edition - 1}
        [kind] = random.choices([allowed, by_tool, by_argument], [4, 1, 1])
        return self.prepare(sandbox, client, server, **kind)

    def send(self, client, call, message):
        try:
            call.answer = client.send(message).message
        except httpx2.TransportError as error:
            call.trouble = repr(error)
        call.ended = time.monotonic()
        return call

    def send_batch(self, client, prepared):
        answers = client.post(json.dumps([message for _, message in prepared]).encode()).message
        for call, _ in prepared:
            if isinstance(answers, list):
                [call.answer] = [each for each in answers if each["id"] == call.request_id]
            else:
                call.trouble = json.dumps(answers)
            call.ended = time.monotonic()

    def waiting_since(self, moment):
        """The steady callers with no successful call that began after this moment."""
        return [caller for caller, began in self._last_served.items() if began < moment]

    def failed_with(self, text, since):
        return any(call.began > since and text in call.reply for call in self.calls[::-1][:200])

    def steady(self, random):
        """One caller for each calm sandbox, era and server, and payers, while the block runs."""
        callers = itertools.product(self._rig.bystanders, ERAS, SERVERS)
        payers = itertools.product(self._rig.payers, ERAS)
        steps = [self._caller(*each, Random(random.random())) for each in callers]
        return repeating(steps + [self._payer(*each, Random(random.random())) for each in payers])

    def _payer(self, sandbox, era, random):
        client = sandbox.client(era)

        def step():
            left = (one for one in PAYING_TOOLS if one not in self.spent_budgets)
            tool, amount = next(left, PAYING_TOOLS[-1]), random.randint(1, 200)
            payment = self.prepare(
                sandbox, client, random.choice(SERVERS), tool, None, amount=amount
            )
            if (self.send(client, *payment).denial or {}).get("rule") == f"budget-{tool}":
                self.spent_budgets.add(tool)
            time.sleep(random.uniform(*_PAUSE_SECONDS) * 2)

        return step

    def _caller(self, sandbox, era, server, random):
        client, name = sandbox.client(era), f"{sandbox.name} to {server} in {era}"
        self._last_served[name] = 0

        def step():
            call = self.send(client, *self.draw(sandbox, client, server, random))
            if call.has_succeeded:
                self._last_served[name] = call.began
            time.sleep(random.uniform(*_PAUSE_SECONDS))

        return step


@contextmanager
def repeating(steps):
    """Repeats each step in a thread of its own while the block runs."""
    done = threading.Event()

    def repeat(step):
        while not done.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as threads:
        running = [threads.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            done.set()
            for each in running:
                each.result()
