"""`cedargate webhook`: where the gateway sends what people should hear of."""

import sys
from typing import Annotated, Any, Literal

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, comma_separated, confirm, group, reports
from gateway.cli.output import labelled, say, say_json, table
from gateway.text import check_name

app = group("Send approvals, freezes and other events to Slack or to your own receiver.")

Name = Annotated[str, Argument(metavar="NAME", help="The webhook's name.")]
_EVENTS = "approval, freeze, grant, tool, policy, log, call, or a type such as approval.requested"
_HEADER = ("NAME", "HOST", "FORMAT", "EVENTS", "WAITING", "LAST DELIVERED", "STATUS")


@app.command()
def add(
    name: Name,
    url: Annotated[
        str, Option(metavar="URL", help="Where to post. With -, it is read from stdin.")
    ],
    events: Annotated[
        list[str] | None, Option(metavar="A,B", help=f"{_EVENTS}. Default: all.")
    ] = None,
    format: Annotated[
        Literal["standard", "slack"], Option(case_sensitive=False, help="Of the messages.")
    ] = "standard",
    as_json: Annotated[bool, Option("--json", help="Print only JSON.")] = False,
) -> None:
    """Add a webhook, and print the secret that its messages are signed with."""
    if url == "-":
        url = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    body = {"name": name, "url": url, "events": comma_separated(events or ["all"])}
    with connect() as api:
        added = api.post("/webhooks", body | {"format": format})
    if as_json:
        return say_json(added)
    return say(
        f'Webhook "{name}" added. Its secret is shown only this once.',
        *labelled({"Events": ", ".join(added["events"]), "Secret": added["secret"]}),
        f"Try it with `cedargate webhook test {name}`.",
    )


@app.command()
@reports
def ls() -> Report:
    """List the webhooks, and how their deliveries go."""
    with connect() as api:
        found = api.get("/webhooks")
    rows = (
        (
            one["name"],
            one["host"],
            one["format"],
            ",".join(one["events"]),
            str(one["waiting"]),
            one["last_delivered_at"],
            _status(one),
        )
        for one in found["webhooks"]
    )
    return Report(found, table(_HEADER, rows))


@app.command()
@reports
def test(name: Name) -> Report:
    """Send a test message now."""
    with connect() as api:
        api.post(f"{_path(name)}/test")
    return Report({"name": name, "delivered": True}, ["The receiver took the test message."])


@app.command()
@reports
def rm(name: Name, force: Force = False) -> Report:
    """Remove a webhook, with the messages that still wait for it."""
    confirm(f'Remove the webhook "{name}"?', force)
    with connect() as api:
        api.delete(_path(name))
    return Report({"name": name, "removed": True}, [f'Webhook "{name}" removed.'])


def _path(name: str) -> str:
    return f"/webhooks/{check_name('webhook', name)}"


def _status(webhook: Any) -> str:
    status = "ok" if webhook["last_delivered_at"] else "nothing sent yet"
    status = f"failing: {webhook['failure']}" if webhook["failure"] else status
    return f"{status}; {webhook['given_up']} given up" if webhook["given_up"] else status
