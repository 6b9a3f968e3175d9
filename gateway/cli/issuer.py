"""`cedargate issuer`: whose JWTs the gateway takes."""

from gateway.cli.client import connect
from gateway.cli.commands import Report, group, reports
from gateway.cli.output import table

app = group("Show the issuers of jobs' JWTs. They are set in entities/issuers.yaml.")


@app.command()
@reports
def ls() -> Report:
    """List the entries in force, in the order in which they are tried."""
    with connect() as api:
        found = api.get("/issuers")
    rows = (
        (
            one["name"],
            one["issuer"],
            " ".join(f"{claim}={'|'.join(values)}" for claim, values in one["match"].items()),
            one["profile"],
            str(one["sandboxes"]),
        )
        for one in found["issuers"]
    )
    return Report(found, table(("NAME", "ISSUER", "MATCH", "PROFILE", "SANDBOXES"), rows))
