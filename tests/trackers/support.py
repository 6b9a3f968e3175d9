"""A bank whose payments have a budget."""

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.policy.support import forbid, track

PAY = tool("pay", inputSchema={"type": "object", "properties": {"amount": {"type": "number"}}})
SPENT = '@track("spent") @per("user") @within("24h") @value("amount")'


def budget(limit=1000, annotations=SPENT, counted='resource.name like "pay*"'):
    over = f"{counted} && context.past.spent.sum + context.args.amount > {limit}"
    rules = ['@id("count") ' + track(annotations, counted), '@id("budget") ' + forbid(over)]
    return ALLOW_ALL + "\n".join(rules) + "\n"


def pay(client, amount, name="pay", **more):
    return client.call(name, {"amount": amount, **more})


def paid(server):
    return [call["arguments"]["amount"] for call in server.calls() if "amount" in call["arguments"]]


def figures(gateway, tracker="spent", **whose):
    """Of one owner."""
    found = gateway.api("GET", "/trackers", **whose)["figures"]
    (row,) = (one for one in found if one["tracker"] == tracker)
    return row
