"""`cedargate console`."""

from gateway.cli.client import connect
from gateway.cli.commands import Report, reports
from gateway.cli.output import note
from gateway.errors import Unreachable


@reports
def console() -> Report:
    """Print a link that signs you in to the web console. It works once, within 5 minutes."""
    from gateway.home import Home
    from gateway.settings import load_settings

    settings = load_settings()
    if not settings.url and not Home(settings.home).serving_url():
        raise Unreachable("no gateway is running; start one with `cedargate serve`")
    with connect(settings) as api:
        link = api.post("/console-links")
    note("Open this link. It works once, within 5 minutes.")
    return Report(link, [link["url"]])
